"""`vhs host check`: each check can fail, names its remedy, and leaves nothing behind."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.file_systems import fill_blocks, mounted, overlay, tmpfs
from tests.support.mounts import in_own_namespace, mounts_under, need_mounts
from tests.support.needs import need_program
from vhs.mount import checks, system


@pytest.fixture(autouse=True)
def state(tmp_path, monkeypatch):
    need_mounts()
    need_program("mkfs.ext4")
    monkeypatch.setenv("VHS_STATE_DIR", str(tmp_path / "state, with: oddities"))
    monkeypatch.setattr(checks, "_APPARMOR_LABELS", [tmp_path / "label"])
    monkeypatch.setattr(checks, "_HELPER_PROFILE", tmp_path / "profile")
    monkeypatch.setattr(checks, "_DISABLED_HELPER_PROFILE", tmp_path / "disabled")
    monkeypatch.setattr(checks, "_REDIRECT_MAX", tmp_path / "redirect_max")
    have_kernel(monkeypatch, "6.12.0-1-generic")
    yield Path(os.environ["VHS_STATE_DIR"])
    assert not (mounts_under(tmp_path) or list(tmp_path.rglob(".vhs-check*")))


def have_kernel(monkeypatch, release):
    uname = SimpleNamespace(uname=lambda: SimpleNamespace(release=release))
    monkeypatch.setattr(system, "os", SimpleNamespace(**vars(os) | vars(uname)))


def failed(repo):
    return {check.name: check for check in repo.host_check() if not check.ok}


def run_restricted(restriction, status):
    """Run the command behind a prefix, and give the checks that failed."""
    need_program(restriction[0])
    command = [*restriction, sys.executable, "-m", "vhs", "host", "check", "--json"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (status, "")
    return {check["name"]: check for check in json.loads(done.stdout)["items"] if not check["ok"]}


def test_a_good_host_passes_and_gets_no_state_folder(repo, state):
    found = list(repo.host_check())
    assert len(found) == 10 and all(check.ok and not (check.problem or check.remedy) for check in found)
    assert not state.exists()


def test_without_dev_fuse():
    found = run_restricted([*in_own_namespace('mount -t tmpfs none /dev && exec "$@"'), "sh"], status=1)
    assert "/dev/fuse" in found["fuse"]["problem"] and "--device /dev/fuse" in found["fuse"]["remedy"]
    assert "/dev/loop-control" in found["quota"]["problem"] and "overlayfs" not in found


def test_without_cap_sys_admin():
    found = run_restricted(["setpriv", "--bounding-set=-sys_admin"], status=1)
    assert "SYS_ADMIN" in found["fuse"]["remedy"] and "SYS_ADMIN" in found["overlayfs"]["remedy"]
    assert "not permitted" in found["quota"]["problem"]


def test_without_mkfs_only_an_optional_check_fails():
    script = 'mount --bind /dev/null "$(command -v mkfs.ext4)" && exec "$@"'
    found = run_restricted([*in_own_namespace(script), "sh"], status=0)
    assert "mkfs.ext4" in found["quota"]["problem"] and "e2fsprogs" in found["quota"]["remedy"]


def test_the_table_gives_the_problem_and_the_remedy(cli, state):
    state.touch()
    shown = cli("host", "check", status=1).stdout
    assert shown.split()[:2] == ["FAIL", "state-folder"]
    assert "Not a directory" in shown and "remedy: free some space, or set VHS_STATE_DIR" in shown


@pytest.mark.parametrize("disk", [overlay, lambda folder: mounted(folder, "-t", "ramfs", "none")])
def test_a_state_folder_that_cannot_be_an_upper_layer(repo, tmp_path, monkeypatch, disk):
    with disk(tmp_path / "disk") as folder:
        monkeypatch.setenv("VHS_STATE_DIR", str(folder))
        found = failed(repo)["overlayfs"]
        assert not os.listdir(folder)
    assert not found.required and "ext4" in found.remedy


def test_a_full_disk_has_no_room_for_a_quota(repo, state):
    with tmpfs(state, "1m"):
        fill_blocks(state / "filler")
        assert "no room" in failed(repo)["quota"].problem
        assert os.listdir(state) == ["filler"]


def test_a_later_releases_state_folder(repo, state):
    state.mkdir()
    (state / "version").write_text("99\n")
    assert "newer vhs" in failed(repo)["state-folder"].problem


@pytest.mark.parametrize(
    ("release", "required"),
    [
        ("4.19.0-27-amd64", {"kernel": True, "resend": False, "passthrough": False}),
        ("6.8.0", {"resend": False, "passthrough": False}),
        ("6.10-rc1", {}),
    ],
)
def test_an_old_kernel(repo, monkeypatch, release, required):
    have_kernel(monkeypatch, release)
    found = failed(repo)
    assert {name: check.required for name, check in found.items()} == required
    assert all(release in check.problem and "upgrade" in check.remedy for check in found.values())


def test_redirect_max(repo, tmp_path):
    (tmp_path / "redirect_max").write_text("256\n")
    found = failed(repo)["redirect_max"]
    assert not found.required and "256" in found.problem and "overlay.redirect_max=4096" in found.remedy
    (tmp_path / "redirect_max").write_text("4096\n")
    assert not failed(repo)


def test_a_containers_apparmor_profile_is_blamed_only_if_mounting_fails(repo, tmp_path, monkeypatch):
    (tmp_path / "label").write_text("docker-default (enforce)\n")
    assert not failed(repo)
    monkeypatch.setattr(checks, "_fuse_problem", lambda folder: "Permission denied")
    found = failed(repo)["apparmor"]
    assert found.required and "docker-default" in found.problem and "apparmor=unconfined" in found.remedy


def test_the_profile_of_fusermount_limits_only_ordinary_users(repo, tmp_path, monkeypatch):
    (tmp_path / "label").write_text("unconfined\n")
    (tmp_path / "profile").touch()
    assert not failed(repo)
    monkeypatch.setattr(checks, "os", SimpleNamespace(**vars(os) | {"geteuid": lambda: 1000}))
    found = failed(repo)["apparmor"]
    assert not found.required and "/etc/apparmor.d/local/fusermount3" in found.remedy
    (tmp_path / "disabled").symlink_to("profile")
    assert not failed(repo)
