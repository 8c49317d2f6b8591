"""`vhs mounts`: each mount of a state folder, whatever has become of it, and without any repository."""

import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import vhs
from tests.support.mounts import bound, in_own_namespace, mounts_under
from tests.support.trees import noise, write_tree
from vhs.mount.state.folder import state_at


@pytest.fixture
def tree(repo, source):
    return repo.pack(write_tree(source, {"file": noise(8192)}), name="tree")


@pytest.fixture
def image(repo, source, tree):
    return repo.pack(source / "file", name="image")


def states(repo):
    return [(mount.directory, mount.state, mount.unsaved) for mount in repo.mounts()]


def test_without_a_state_folder_there_is_nothing_and_nothing_is_made(cli, tmp_path):
    env = {"VHS_STATE_DIR": str(tmp_path / "state"), "VHS_REPO": ""}
    assert cli("mounts", env=env).stdout == ""
    assert cli.json("mounts", env=env)["items"] == []
    assert not os.listdir(tmp_path)


def test_the_table_and_the_json_need_no_repository(chosen_backend, mounts, cli, repo, tree, source, tmp_path):
    odd = mounts("tree", tmp_path / os.fsdecode(b"a,b: c\n\x1b\\\xff"), writable=True, quota="2M")
    (odd / "new").write_bytes(noise(100_000))
    with vhs.Repository.open(tmp_path / "other", create=True) as other:
        elsewhere = other.pack(source)
        plain = mounts(elsewhere, repo=other)
    shutil.rmtree(tmp_path / "other")
    env = {"VHS_REPO": str(tmp_path / "missing")}

    first, second = cli.json("mounts", env=env)["items"]
    assert all(100_000 <= first.pop(field) < 200_000 for field in ("bytes_used", "bytes_unsaved"))
    assert first == {
        "directory": str(odd),
        "name": "tree",
        "id": tree.id,
        "repository": repo.location,
        "writable": True,
        "backend": "erofs",
        "state": "running",
        "unsaved": True,
        "quota": 2 << 20,
        "save_error": None,
    }
    assert (second["repository"], second["name"], second["quota"]) == (str(tmp_path / "other"), None, None)
    heading, one, two = cli("mounts", env=env).stdout.splitlines()
    assert heading.split()[0] == "SNAPSHOT" and one.isprintable()
    assert one.split()[1:5] == ["tree", "erofs", "running", "yes"]
    assert two.split()[1:7] == ["-", "fuse", "running", "-", "-", "-"] and str(plain) in two
    assert not (tmp_path / "missing").exists()


def test_running_paused_saved_and_stopped(mounts, repo, tree, image):
    places = [mounts(tree), *(mounts(ref, writable=True) for ref in (tree, tree, image, image))]
    for shown in places[1:]:
        (shown / "file").write_text("written")
    for shown in places[2:4]:
        repo.pack(shown)

    def all_in(state):
        unsaved = (False, True, False, False, True)
        return [(str(place), state, flag) for place, flag in zip(places, unsaved, strict=True)]

    assert states(repo) == all_in("running")
    mounts.kill(mounts.last.pid)
    assert states(repo) == all_in("running")
    mounts.stop_service()
    assert states(repo) == all_in("stopped")
    mounts.reboot()
    assert states(repo) == all_in("stopped")


def test_a_mount_is_listed_where_unmount_finds_it(mounts, repo, tree, tmp_path):
    shown = mounts(tree, tmp_path / "old/place", writable=True)
    with bound(shown, tmp_path / "bound"):
        assert states(repo) == [(str(shown), "running", False)]
    (tmp_path / "old").rename(tmp_path / "new")
    shown.mkdir(parents=True)
    assert states(repo) == [(str(tmp_path / "new/place"), "running", False)]
    repo.unmount(tmp_path / "new/place")
    assert not states(repo)


def test_a_mount_that_lives_on_in_a_bind_mount_is_listed_there(mounts, repo, tree, tmp_path):
    shown = mounts(tree, writable=True)
    with bound(shown, tmp_path / "bound") as place:
        subprocess.run(["umount", shown], check=True)
        (place / "new").touch()
        assert states(repo) == [(str(place), "running", True)]
    assert states(repo) == [(str(shown), "stopped", True)]


def test_a_mount_in_another_namespace_is_listed(mounts, repo, tree, tmp_path):
    mounts(tree, here := tmp_path / "here")
    script = '"$1" -m vhs mount tree "$2" --writable --quiet >/dev/null && touch "$2/new" && echo up && cat'
    with subprocess.Popen(
        [*in_own_namespace(script), "sh", sys.executable, tmp_path / "there"],
        env={**os.environ, "VHS_REPO": repo.location},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as container:
        assert container.stdout.readline() == b"up\n"
        assert states(repo) == [(str(here), "running", False), (str(tmp_path / "there"), "running", True)]


def test_damage_to_one_mount_hides_no_other(mounts, repo, tree, image, caplog):
    good, no_record, no_map = mounts(tree), mounts(tree), mounts(image, writable=True)
    record = Path(state_at(str(no_record)).folder, "record")
    record.write_text("damaged")
    next(Path(state_at(str(no_map)).folder).glob("*.map")).unlink()
    (record.parents[1] / "stray").touch()

    assert states(repo) == [(str(good), "running", False), (str(no_map), "running", True)]
    assert str(record.parent) in caplog.text and f"what was written to {no_map}" in caplog.text


def test_it_does_not_wait_for_a_save(mounts, repo, tree):
    shown, seen = mounts(tree, writable=True, quota="1M"), []
    (shown / "new").touch()
    repo.pack(shown, on_source_read=lambda: seen.extend(states(repo)))
    assert seen == [(str(shown), "running", True)]


def test_it_neither_fails_nor_hinders_unmounts(mounts, repo, tree, image, tmp_path, caplog):
    places = [mounts(ref, writable=True, quota=quota) for ref in (tree, image) for quota in (None, "1M") * 2]
    done = threading.Event()

    def keep_listing():
        while not done.is_set():
            assert not any(mount.unsaved for mount in repo.mounts())

    with ThreadPoolExecutor() as pool:
        listing = pool.submit(keep_listing)
        try:
            for shown in places:
                repo.unmount(shown)
        finally:
            done.set()
    listing.result()
    assert not (repo.mounts() or mounts_under(tmp_path) or "WARNING" in caplog.text)
