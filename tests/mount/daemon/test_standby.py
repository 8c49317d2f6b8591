"""The idle daemon that a `Repository` keeps for its next mount."""

import errno
import gc
import os
import select
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import vhs
from tests.support.mounts import pidfd_of
from tests.support.trees import write_tree
from vhs.mount.daemon import standby


@pytest.fixture
def started(monkeypatch):
    """The session of each daemon that is started, which is the ID of the process that forked it."""
    sessions = []

    class Launch(standby.Launch):
        def __init__(self, access):
            super().__init__(access)
            sessions.append(self._child)

    monkeypatch.setattr(standby, "Launch", Launch)
    return sessions


@pytest.fixture
def saved(repo, source):
    return repo.pack(write_tree(source, {"file": "text"}))


def members_of(session):
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            state, _, _, own_session = stat.read_text().rpartition(")")[2].split()[:4]
        except OSError:
            continue
        if int(own_session) == session and state != "Z":
            found.append(int(stat.parent.name))
    return found


def await_end(session):
    for pid in members_of(session):
        try:
            process = pidfd_of(pid)
        except ProcessLookupError:
            continue
        assert select.select([process], [], [], 20)[0]
        os.close(process)
        await_end(session)


def test_the_next_mount_is_served_by_the_daemon_that_waited(mounts, saved, started):
    mounts(saved)
    waiting = started[-1]
    assert (mounts(saved) / "file").read_text() == "text"
    assert os.getsid(mounts.last.pid) == waiting


def test_it_starts_on_a_python_whose_posix_spawn_has_no_setsid(mounts, saved, monkeypatch):
    monkeypatch.delattr(os, "posix_spawn")
    assert (mounts(saved) / "file").read_text() == "text"
    assert os.getsid(mounts.last.pid) != os.getsid(0)


def test_forks_that_share_a_daemon_start_no_others(mounts, saved, started):
    for _ in range(4):
        mounts(saved, writable=True)
    assert len(started) == 2


def test_one_that_was_killed_is_replaced(mounts, saved, started):
    mounts(saved)
    os.killpg(started[-1], signal.SIGKILL)
    await_end(started[-1])
    assert (mounts(saved) / "file").read_text() == "text"


def test_one_with_an_old_environment_is_replaced(mounts, saved, started, monkeypatch):
    mounts(saved)
    stale = started[-1]
    monkeypatch.setenv("A_CREDENTIAL", "renewed")
    mounts(saved)
    assert b"A_CREDENTIAL=renewed" in Path(f"/proc/{mounts.last.pid}/environ").read_bytes()
    await_end(stale)


def test_closing_ends_it_and_leaves_the_mount(mounts, repo, saved, started):
    place = mounts(saved)
    assert members_of(started[-1])
    repo.close()
    await_end(started[-1])
    assert (place / "file").read_text() == "text"


def test_it_ends_with_a_caller_that_is_killed(mounts, repo, saved):
    program = (
        "import os, sys, vhs; repo = vhs.Repository.open(sys.argv[1]); mount = repo.mount(*sys.argv[2:]);"
        "print(mount.pid, repo._daemons._waiting[0]._child, flush=True); os.kill(os.getpid(), 9)"
    )
    command = [sys.executable, "-c", program, repo.location, saved.id, mounts.new_path()]
    serving, waiting = map(int, subprocess.run(command, capture_output=True).stdout.split())
    mounts.watch(serving)
    await_end(waiting)


def test_it_ends_with_a_repository_that_is_dropped_unclosed(mounts, repo, saved, started):
    dropped = vhs.Repository.open(repo.location)
    mounts.watch(dropped.mount(saved, mounts.new_path()).pid)
    assert members_of(started[-1])
    del dropped
    gc.collect()
    await_end(started[-1])


def test_a_mount_succeeds_though_no_pipes_are_left_for_the_next(mounts, saved, started, monkeypatch):
    real_pipe, spare = os.pipe, []

    def pipe():
        if not started:
            return real_pipe()
        if spare:
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
        spare.extend(ends := real_pipe())
        return ends

    with monkeypatch.context() as patch:
        patch.setattr(os, "pipe", pipe)
        place = mounts(saved)
    assert (place / "file").read_text() == "text"
    assert spare
    assert not any(os.path.realpath(f"/proc/self/fd/{end}").count("pipe:") for end in spare)


def test_none_keeps_a_mount_busy_that_the_caller_has_left(mounts, repo, saved, started, monkeypatch):
    left = mounts(saved)
    with monkeypatch.context() as patch:
        patch.chdir(left)
        mounts(saved)
    assert len(started) == 2
    repo.unmount(left)
