"""The service that a mount starts takes nothing from its caller, and needs nothing more of it."""

import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import vhs
from tests.support.mounts import children_of, keeper_of
from tests.support.trees import write_tree

# Each mounts at its arguments, and prints the server's process ID.
KILLED = """
print(repo.mount(ref, places[0]).pid, flush=True)
os.killpg(0, 9)
"""
FORKED = """
repo.mount(ref, places[0])
if not os.fork():
    repo.mount(ref, places[1])
    repo.close()
    os._exit(0)
assert os.wait()[1] == 0
print(repo.mount(ref, places[2]).pid)
"""


@pytest.fixture
def saved(repo, source):
    return repo.pack(write_tree(source, {"file": "text"}))


def run_caller(program, mounts, repo, saved, places):
    """Reading its output to the end shows that the service has kept neither pipe."""
    start = "import os, sys, vhs; _, where, ref, *places = sys.argv; repo = vhs.Repository.open(where)"
    command = [sys.executable, "-c", start + program, repo.location, saved.id, *places]
    done = subprocess.run(command, capture_output=True, text=True, start_new_session=True, timeout=100)
    assert not done.stderr
    mounts.watch(int(done.stdout))
    return done.returncode


def service_of(mount):
    return keeper_of(mount.pid), mount.pid


def test_a_mount_outlives_a_caller_that_is_killed_with_its_group(mounts, repo, saved):
    assert run_caller(KILLED, mounts, repo, saved, [place := mounts.new_path()]) == -signal.SIGKILL
    assert (place / "file").read_text() == "text"


def test_a_forked_caller_and_its_parent_both_mount(mounts, repo, saved):
    assert run_caller(FORKED, mounts, repo, saved, places := [mounts.new_path() for _ in range(3)]) == 0
    assert [(place / "file").read_text() for place in places] == ["text"] * 3
    assert repo.host_status().mounts == 3


def test_a_mount_outlives_its_repository_object(mounts, repo, saved):
    with vhs.Repository.open(repo.location) as other:
        place = mounts(saved, repo=other)
    assert (place / "file").read_text() == "text"


def test_the_caller_is_left_no_child_and_no_descriptor(mounts, repo, saved, monkeypatch):
    monkeypatch.delattr(os, "posix_spawn")  # That of some builds of Python cannot start a session.
    before = set(children_of(os.getpid()))
    for writable in (False, True):
        assert (mounts(saved, writable=writable) / "file").read_text() == "text"
    assert set(children_of(os.getpid())) <= before
    assert os.getsid(0) not in map(os.getsid, service_of(mounts.last))
    opened = [os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()]
    assert not [path for path in opened if path.startswith(("/dev/fuse", os.environ["VHS_STATE_DIR"]))]


def test_the_service_keeps_nothing_busy_that_the_caller_has_left(mounts, repo, saved, tmp_path, monkeypatch):
    left = mounts(saved)
    with monkeypatch.context() as patch, (left / "file").open() as file:
        patch.setenv("VHS_STATE_DIR", str(tmp_path / "another state"))
        patch.chdir(left)
        os.set_inheritable(file.fileno(), True)
        other = mounts(saved)
    repo.unmount(left)
    assert (other / "file").read_text() == "text"


def test_no_secret_is_in_the_services_command_lines_or_environments(mounts, source, tmp_path, monkeypatch):
    secrets = {name: f"secret of {name}" for name in ("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")}
    for name, value in secrets.items():
        monkeypatch.setenv(name, value)
    with vhs.Repository.open(tmp_path / "sealed", create=True, key=(key := b"k" * 32)) as sealed:
        place = mounts(sealed.pack(write_tree(source, {"file": "text"})), repo=sealed)
    assert (place / "file").read_text() == "text"
    for pid in service_of(mounts.last):
        shown = b"".join(Path(f"/proc/{pid}/{name}").read_bytes() for name in ("cmdline", "environ"))
        assert b"vhs.host" in shown
        assert not [word for word in (key, key.hex().encode(), b"secret of") if word in shown]


def test_a_caller_that_cannot_start_a_process_is_told_and_may_try_again(mounts, repo, saved, monkeypatch):
    def refuse(*arguments, **options):
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))

    with monkeypatch.context() as patch, pytest.raises(vhs.VhsError, match="Too many open files"):
        patch.setattr(subprocess, "Popen", refuse)
        repo.mount(saved, mounts.new_path())
    assert not (repo.pin_list() or repo.mounts())
    assert (mounts(saved) / "file").read_text() == "text"
