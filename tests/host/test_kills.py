"""A kill of the server, or an upgrade, is only a pause. VHS_TEST_THOROUGH=1 makes 100 kills."""

import errno
import mmap
import os
import random
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest

import vhs
from tests.support import mounts as support
from tests.support.file_systems import fill_blocks, tmpfs
from tests.support.services import ask, eventually, install, server_after
from tests.support.trees import noise, write_tree

THOROUGH = bool(os.environ.get("VHS_TEST_THOROUGH"))
KILLS, KILLS_A_SAVE = (100, 10) if THOROUGH else (15, 8)
SIZE = 1 << 20
WITHOUT_RESEND = {"mount/fuse/protocol.py": "RESEND = 99"}  # Which this kernel refuses as an old one does 7.


class Workers:
    def __init__(self, stack, folder):
        self._stack, self._folder = stack, folder
        self._all, self._writers = [], []

    def read(self, top, source):
        self._start("reader", top, source)

    def change(self, role, top, name, source):
        model = Path(shutil.copy(source / name, self._folder / f"model-{len(self._all)}"))
        self._writers.append((self._start(role, top / name, model), top, name, model))

    def _start(self, *words):
        command = [sys.executable, "-S", Path(__file__).with_name("workload.py"), *words]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        self._all.append(process)
        return process

    def _tell(self, processes, line):
        for process in processes:
            process.stdin.write(line)
        for process in processes:
            assert process.stdout.readline() == b"ok\n", process.args

    def assert_progress(self):
        self._tell(self._all, b"go\n")

    @contextmanager
    def held(self):
        """Stop the writers, and give what each of their files should contain."""
        self._tell([process for process, *_ in self._writers], b"hold\n")
        yield {(top, name): model.read_bytes() for _, top, name, model in self._writers}
        self.assert_progress()


@pytest.fixture
def workers(mounts, tmp_path):
    with ExitStack() as stack:
        yield Workers(stack, tmp_path)


@pytest.fixture
def sandboxes(mounts, workers, repo, source, tmp_path):
    """Start workers on a writable tree, a read-only one and images."""
    files = {f"fixed/{n % 3}/{n}": noise(1 + n * 40_000, n) for n in range(12)}
    write_tree(source, files | {"written": noise(SIZE, 20), "mapped": noise(SIZE, 21)})
    for n in range(4):
        os.link(source / f"fixed/{n % 3}/{n}", source / f"fixed/link-{n}")
    os.link(source / "written", source / "written too")
    images = write_tree(tmp_path / "images", {"written": noise(SIZE + 9, 22), "mapped": noise(SIZE + 9, 23)})

    tree = mounts(repo.pack(source), writable=True)
    workers.read(tree / "fixed", source / "fixed")
    workers.read(mounts(repo.pack(source / "fixed")), source / "fixed")
    for role, name in (("writer", "written"), ("mapper", "mapped")):
        workers.change(role, tree, name, source)
        workers.change(role, mounts(repo.pack(images / name), writable=True), name, images)
    workers.assert_progress()


def assert_saves(repo, expected):
    saved = {top: repo.pack(top) for top in {top for top, _ in expected}}
    for (top, name), data in expected.items():
        assert repo.cat(saved[top], name) == data, (top, name)


@pytest.fixture
def time_for_all_kills(monkeypatch):
    monkeypatch.setattr(support, "TIME_LIMIT_SECONDS", 120 + 4 * KILLS)


@pytest.mark.timeout(900)
def test_workers_outlive_kills_and_upgrades(
    time_for_all_kills, sandboxes, workers, mounts, repo, cli, tmp_path
):
    installs = [("99.0", install(tmp_path / "new", "99.0")), (vhs.__version__, {})]
    version, killed = vhs.__version__, None
    for kill in range(1, KILLS + 1):
        server = server_after(killed)
        if random.random() < 0.7:  # Or else it is still taking the mounts over.
            workers.assert_progress()
        time.sleep(random.random() / 20)
        mounts.kill(killed := server)
        if random.random() < 0.2:  # The next one too, as it starts.
            for starting in support.children_of(ask("status")["keeper_pid"]):
                with suppress(ProcessLookupError):
                    mounts.kill(killed := starting)
        if kill % KILLS_A_SAVE == 0 or kill == KILLS:
            with workers.held() as expected:
                mounts.kill(killed := server_after(killed))
                assert_saves(repo, expected)
            server_after(killed)
            assert repo.host_status().version == version
            version, settings = installs[0]
            installs.reverse()
            cli("host", "restart", **settings)
            assert cli.json("host", "status")["version"] == version
    workers.assert_progress()
    assert repo.host_status().mounts == 4


def test_no_request_fails_as_a_new_server_is_killed_over_its_first(mounts, workers, repo, source):
    image = repo.pack(write_tree(source, {"written": noise(SIZE)}) / "written")
    for _ in range(6):
        workers.change("writer", mounts(image, writable=True), "written", source)
    workers.assert_progress()
    killed = None
    for _ in range(40 if THOROUGH else 5):
        killed = server_after(killed)
        time.sleep(random.random() / 30)
        mounts.kill(killed)
    workers.assert_progress()


def test_a_kill_amid_writes_that_find_no_room(mounts, repo, source, tmp_path, monkeypatch):
    """The dead server then has a thread that cannot end until the next has answered a request."""
    image = repo.pack(write_tree(source, {"memory": noise(SIZE)}) / "memory")
    with tmpfs(tmp_path / "disk", "16m") as disk:
        monkeypatch.setenv("VHS_STATE_DIR", str(disk / "state"))
        memory = mounts(image, writable=True) / "memory"
        fill_blocks(disk / "filler")
        errors, done = [], threading.Event()

        def write():
            with memory.open("r+b", buffering=0) as file:
                while not done.is_set():
                    with pytest.raises(OSError) as raised:
                        os.pwrite(file.fileno(), b"x" * 100, 5000)
                    errors.append(raised.value.errno)

        with ThreadPoolExecutor(1) as pool:
            writing = pool.submit(write)
            try:
                eventually(lambda: errors or writing.done())
                mounts.kill(mounts.last.pid)
                before = len(errors)
                eventually(lambda: len(errors) > before + 2 or writing.done())
            finally:
                done.set()
            writing.result()
        assert set(errors) == {errno.ENOSPC} and memory.read_bytes() == noise(SIZE)
        repo.unmount(memory.parent, discard=True)


def test_without_resend_a_restart_is_still_only_a_pause(mounts, workers, repo, cli, tmp_path, request):
    old_kernel = install(tmp_path / "old", "99.0", WITHOUT_RESEND)
    cli("mount", repo.pack(write_tree(tmp_path / "first", {"a": ""})).id, mounts.new_path(), **old_kernel)
    request.getfixturevalue("sandboxes")
    for _ in range(20 if THOROUGH else 2):
        cli("host", "restart", **old_kernel)
        workers.assert_progress()
    with workers.held() as expected:
        assert_saves(repo, expected)


def test_without_resend_a_kill_fails_only_the_requests_that_were_taken(mounts, repo, source, cli, tmp_path):
    stall = """
import os, time
_look_up = SnapshotView._look_up
def _stalling(self, number, request):
    if protocol.name_at(request, BODY) == b"stall":
        open(os.environ["VHS_STATE_DIR"] + "/stalled", "w").close()
        time.sleep(600)
    return _look_up(self, number, request)
SnapshotView._look_up = _stalling
"""
    changes = WITHOUT_RESEND | {"mount/views/snapshot_view.py": stall}
    shown = mounts(repo.pack(write_tree(source, {"file": "data"})))
    server = cli.json("host", "restart", **install(tmp_path / "old", "99.0", changes))["pid"]
    with subprocess.Popen(["cat", shown / "stall"], stderr=subprocess.PIPE, env={"LC_ALL": "C"}) as taken:
        eventually(Path(os.environ["VHS_STATE_DIR"], "stalled").exists)
        mounts.kill(server)
        assert b"connection abort" in taken.stderr.read()
    assert (shown / "file").read_text() == "data"


def test_a_mount_outlives_a_kill_as_it_begins(mounts, repo, source, cli, tmp_path):
    die_once = """
import os
_start = Connection.start
def _dying(self, *arguments):
    _start(self, *arguments)
    if not os.path.exists(mark := os.environ["VHS_STATE_DIR"] + "/died"):
        open(mark, "w").close()
        os.kill(os.getpid(), 9)
Connection.start = _dying
"""
    saved = repo.pack(write_tree(source, {"file": "data"}))
    settings = install(tmp_path / "new", "99.0", {"mount/fuse/connection.py": die_once})
    cli("mount", saved.id, shown := mounts.new_path(), **settings)
    assert (shown / "file").read_text() == "data"
    assert repo.host_status().restarts == 1


def test_mapped_pages_that_found_no_room_outlive_a_kill(mounts, repo, source, tmp_path, monkeypatch):
    image = repo.pack(write_tree(source, {"memory": noise(SIZE)}) / "memory")
    with tmpfs(tmp_path / "disk", "16m") as disk:
        monkeypatch.setenv("VHS_STATE_DIR", str(disk / "state"))
        shown = mounts(image, writable=True)
        fill_blocks(disk / "filler")
        with (shown / "memory").open("r+b") as file:
            with mmap.mmap(file.fileno(), 0) as mapped:
                mapped[:] = expected = noise(SIZE, 1)
                with pytest.raises(OSError, match="No space"):
                    mapped.flush()
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

        mounts.kill(mounts.last.pid)
        assert (shown / "memory").read_bytes() == expected
        repo.host_restart()
        assert repo.cat(repo.pack(shown), "memory") == expected
        repo.unmount(shown)


def test_a_changed_hard_link_stays_whole_through_a_kill(mounts, repo, source, tmp_path):
    write_tree(source, {"a/one": "old", "b/other": ""})
    os.link(source / "a/one", source / "b/one")
    shown = mounts(repo.pack(source), writable=True)
    (shown / "a/one").chmod(0o600)
    mounts.kill(mounts.last.pid)
    support.evict_inodes(tmp_path)

    (shown / "b/one").write_text("new")
    assert (shown / "a/one").read_text() == "new"
    mounts.save_and_compare(shown)
