"""The service's life: its start and end, its socket, its log, and servers that fail."""

import json
import os
import resource
import signal
import socket
import stat
import subprocess
import sys
import sysconfig
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

import vhs
from tests.support.children import USER, in_child
from tests.support.mounts import children_of, in_own_namespace, keeper_of
from tests.support.needs import need_program
from tests.support.services import WAIT_SECONDS, ask, eventually, install, server_after
from tests.support.trees import noise, write_tree
from vhs.catalog.roots import key_of_name
from vhs.host import log
from vhs.mount.service import launch, wire
from vhs.mount.service.client import Service
from vhs.mount.service.orders import Defaults

THOROUGH = bool(os.environ.get("VHS_TEST_THOROUGH"))
# A server that takes whatever it is given. Its argument is code to run first.
STAND_IN = """
import json, os, socket, sys
channel = socket.socket(fileno=0)
exec(sys.argv[1])
channel.send(b'{"do": "ready", "version": "stand-in"}')
while (request := json.loads(channel.recv(65536)))["do"] != "exit":
    channel.send(json.dumps(request | {"do": "held"}).encode())
"""


def stand_in(first=""):
    return [sys.executable, "-S", "-c", STAND_IN, first]


def state():
    return Path(os.environ["VHS_STATE_DIR"])


@pytest.fixture
def saved(repo, source):
    return repo.pack(write_tree(source, {"file": "data"}))


def assert_served(shown):
    assert not (shown / os.urandom(8).hex()).exists()  # Which the kernel cannot have cached.
    assert (shown / "file").read_text() == "data"


@contextmanager
def connected():
    folder = os.open(state(), os.O_PATH)
    with socket.socket(socket.AF_UNIX) as channel:
        channel.connect(launch.socket_path(folder))
        os.close(folder)
        channel.settimeout(WAIT_SECONDS)
        yield channel


@contextmanager
def in_foreground(cli, **settings):
    """Run `vhs host run` as systemd does, until it says that it is ready."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0{(name := f'vhs-test-{os.urandom(8).hex()}')}")
        systemd.settimeout(WAIT_SECONDS)
        with cli.start("host", "run", env={"NOTIFY_SOCKET": f"@{name}"}, **settings) as keeper:
            try:
                assert systemd.recv(100) == b"READY=1"
                yield keeper
            finally:
                keeper.terminate()


def test_many_first_mounts_start_one_service(mounts, repo, saved):
    together = threading.Barrier(8)

    def mount(place):
        together.wait()
        return repo.mount(saved, place).pid

    places = [mounts.new_path() for _ in range(together.parties)]
    with ThreadPoolExecutor(together.parties) as pool:
        servers = set(pool.map(mount, places))
    status = repo.host_status()
    assert (servers, status.mounts, status.restarts) == ({status.pid}, len(places), 0)
    for place in places:
        assert_served(place)


def test_it_ends_when_idle_and_not_before(mounts, repo, saved, cli, tmp_path):
    hasty = install(tmp_path / "new", "99.0", {"host/keeper.py": "IDLE_SECONDS = _TICK_SECONDS = 0.05"})
    mounts.watch(server := cli.json("mount", saved.id, shown := mounts.new_path(), **hasty)["pid"])
    keeper = keeper_of(server)
    assert not mounts.has_ended(keeper, seconds=0.3)
    repo.unmount(shown)
    assert mounts.has_ended(keeper) and mounts.has_ended(server)
    assert not (state() / wire.SOCKET).exists()
    assert "not running" in cli("host", "status", status=3).stderr


def test_a_mount_that_meets_an_ending_service_starts_another(mounts, repo, saved):
    repo.unmount(mounts(saved))
    keeper = keeper_of(mounts.last.pid)
    os.kill(keeper, signal.SIGSTOP)
    with ThreadPoolExecutor(1) as pool:
        before = len(sockets_of(os.getpid()))
        mounting = pool.submit(mounts, saved)
        eventually(lambda: len(sockets_of(os.getpid())) > before)
        os.kill(keeper, signal.SIGTERM)  # It ends as when it is idle, with a caller at the door.
        os.kill(keeper, signal.SIGCONT)
        assert_served(mounting.result())
    assert repo.host_status().keeper_pid != keeper


def test_the_first_caller_leaves_the_service_nothing_of_its_own(mounts, repo, saved, tmp_path):
    """Neither its limits, umask, variables and working directory, nor its closed standard streams."""
    (first := mounts.new_path()).mkdir()
    code = f"""
import os, resource, vhs
os.umask(0o077); resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, -1)); os.close(0); os.close(1)
vhs.Repository.open({repo.location!r}).mount({saved.id!r}, {str(first)!r})
"""
    settings = {"BACKEND_PASSWORD": "hunter2", "PYTHONPATH": str(Path(vhs.__path__[0]).parent)}
    subprocess.run([sys.executable, "-c", code], cwd=first, env=os.environ | settings, check=True)
    status = repo.host_status()
    mounts.watch(status.pid)
    assert launch.is_running() and (state() / "host.log").read_text()
    assert b"hunter2" not in Path(f"/proc/{status.keeper_pid}/environ").read_bytes()
    assert os.fsencode(first) not in Path(f"/proc/{status.pid}/cmdline").read_bytes()
    assert resource.prlimit(status.pid, resource.RLIMIT_FSIZE)[0] == resource.RLIM_INFINITY

    before = os.umask(0o002)
    try:
        shown = mounts("work", writable=True, exclusive=True, create=True, save_every="100ms")
    finally:
        os.umask(before)
    (shown / "file").write_text("new")
    eventually(lambda: not any(mount.unsaved for mount in repo.mounts()))
    with repo._call() as call:
        name = Path(repo.location, key_of_name(call.repo, "work"))
    written = name.stat().st_mtime_ns
    assert name.stat().st_mode & 0o777 == 0o664
    repo.host_restart()  # The new server renews the lease at once.
    eventually(lambda: name.stat().st_mtime_ns != written)
    assert name.stat().st_mode & 0o777 == 0o664
    repo.unmount(first)


def test_the_service_imports_nothing_from_a_mount(mounts, saved, monkeypatch):
    monkeypatch.syspath_prepend(library := mounts(saved) / "lib")
    assert str(library) not in launch.command("server", "")


def sockets_of(pid):
    return [entry for entry in Path(f"/proc/{pid}/fd").iterdir() if entry.is_socket()]


def test_in_the_foreground(mounts, repo, saved, cli, tmp_path):
    repo.unmount(mounts(saved))  # An idle service gives way.
    with in_foreground(cli) as keeper:
        assert repo.host_status().keeper_pid == keeper.pid
        assert "running already" in cli("host", "run", status=4).stderr
        shown = mounts(repo.pack(tmp_path / "source/file"), writable=True)
        (shown / "file").write_text("unsaved")
        assert str(shown) in cli("host", "stop", status=4).stderr
        keeper.terminate()
        assert keeper.wait() == 0 and mounts.has_ended(mounts.last.pid)
        assert "stopped, with 1 mounts" in keeper.stderr.read()
    mounts(mounts.last.id, shown, writable=True)
    assert mounts.last.recovered and (shown / "file").read_text() == "unsaved"


def test_stop_ends_a_service_that_a_program_runs(mounts, repo):
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(repo.host_run)
        eventually((state() / wire.SOCKET).exists)
        eventually(lambda: b"serves" in read_log())
        assert repo.host_stop().version == vhs.__version__
        assert running.result() is None
    with pytest.raises(vhs.NotFoundError):
        repo.host_status()


def read_log():
    return (state() / log.NAME).read_bytes() if (state() / log.NAME).exists() else b""


@pytest.mark.parametrize(
    ("file", "code", "same_process"),
    [
        ("host/served_view.py", "raise ImportError('a broken install')", True),
        (
            "host/served_view.py",
            "import os; ServedView = lambda *_: (os.write(2, b'a broken install'), os._exit(1))",
            False,
        ),
        ("host/served_view.py", "def ServedView(*_): raise TypeError('a broken install')", False),
    ],
    ids=["it does not start", "it dies over a mount", "it refuses a mount"],
)
def test_a_restart_onto_a_broken_install_is_undone(mounts, saved, cli, tmp_path, file, code, same_process):
    shown = mounts(saved)
    broken = install(tmp_path / "new", "99.0", {file: code})
    assert "a broken install" in cli("host", "restart", status=1, **broken).stderr
    eventually(lambda: ask("status")["version"] == vhs.__version__)
    assert_served(shown)
    server = server_after(None)
    assert (server == mounts.last.pid) == same_process
    mounts.kill(server)
    assert_served(shown)


def test_restarts_at_once_each_get_their_own_answer(mounts, repo, saved):
    shown = mounts(saved)
    with ThreadPoolExecutor(3) as pool:
        good = [pool.submit(repo.host_restart) for _ in range(2)]
        with pytest.raises(vhs.VhsError, match="No such file"):
            ask("restart", command=["/no/such/python"])
        assert len({mounts.last.pid, *(each.result().pid for each in good)}) == 3
    assert_served(shown)


def test_a_kill_during_a_restart(mounts, repo, saved, tmp_path):
    shown = mounts(saved)
    os.mkfifo(gate := tmp_path / "gate")
    command = [
        "/bin/sh",
        "-c",
        'read _ < "$0"; exec "$@"',
        str(gate),
        *launch.command("server", str(state())),
    ]
    with ThreadPoolExecutor(1) as pool:
        restart = pool.submit(ask, "restart", command=command)
        with gate.open("w"):
            mounts.kill(mounts.last.pid)
        assert restart.result()["pid"] != mounts.last.pid
    assert_served(shown)


def test_a_mount_that_kills_each_server_fails_alone(mounts, repo, saved, cli, tmp_path):
    code = """
import os
_open_view = ServedView._open_view
ServedView._open_view = lambda self, files: os._exit(1) if self._orders.images else _open_view(self, files)
"""
    shown = mounts(saved)
    cli("host", "restart", **install(tmp_path / "new", "99.0", {"host/served_view.py": code}))
    with pytest.raises(vhs.VhsError, match="keeps dying"):
        mounts(repo.pack(tmp_path / "source/file"), writable=True)
    assert_served(shown)


def test_a_thousand_entries_pass_through_a_full_channel(mounts, repo):
    with Service(start=Defaults.at(repo.location, repo._host)) as service, open(os.devnull) as file:
        service.ask({"do": "restart", "command": stand_in()})
        for number in range(1000):
            service.ask({"do": "hold", "key": str(number)}, [file.fileno()] * 2)
        # It is answered once the new server has said that it has each of them.
        assert service.ask({"do": "restart", "command": stand_in()})["restarts"] >= 1


def test_a_server_that_closes_its_output_leaves_the_keeper_at_rest(mounts, repo):
    with Service(start=Defaults.at(repo.location, repo._host)) as service:
        keeper = service.ask({"do": "restart", "command": stand_in("os.close(1); os.close(2)")})["keeper_pid"]
        eventually(lambda: Path(f"/proc/{keeper}/stat").read_text().rpartition(") ")[2].startswith("S"))


def test_with_its_keeper_killed_a_server_serves_on_and_then_ends(mounts, repo, saved):
    first, server = mounts(saved), mounts.last.pid
    mounts.kill(keeper_of(server))
    assert_served(first)
    second = mounts(saved)
    assert mounts.last.pid != server
    repo.unmount(first)
    assert mounts.has_ended(server)
    assert_served(second)


def test_a_state_folder_with_a_long_path(mounts, repo, saved, tmp_path, monkeypatch):
    monkeypatch.setenv("VHS_STATE_DIR", str(tmp_path / ("long" * 50)))
    assert_served(mounts(saved))
    assert repo.host_status().socket == str(state() / wire.SOCKET)


def test_another_user_is_refused(mounts, saved):
    mounts(saved)
    assert stat.S_IMODE((state() / wire.SOCKET).stat().st_mode) == 0o600
    folder = os.open(state(), os.O_PATH)

    def ask_status():
        with socket.socket(socket.AF_UNIX) as channel:
            try:
                channel.connect(launch.socket_path(folder))
                wire.send(channel, {"do": "status"})
                return channel.makefile("rb").read()
            except PermissionError:
                return "denied"

    assert in_child(ask_status, USER) == "denied"
    state().chmod(0o755)
    (state() / wire.SOCKET).chmod(0o666)
    refusal = in_child(ask_status, USER)
    assert refusal.startswith(b"HTTP/1.1 403 ") and b"keeper_pid" not in refusal
    os.close(folder)


def test_garbage_gets_an_error_and_harms_nothing(mounts, repo, saved):
    shown = mounts(saved)
    requests = [{}, {"do": []}, {"do": "hold", "key": 1}, {"do": "hold", "key": "a"}, {"do": "drop"}]
    requests += [{"do": "restart", "command": words} for words in ([], [1], [""], ["a\0"], ["\ud800"], "a")]
    lines = [
        noise(1000),
        b"[" * 60_000,
        b"1" * 9000,
        b"[]",
        b"{",
        *(json.dumps(r).encode() for r in requests),
    ]
    with open(os.devnull) as file:
        for line in lines:
            with connected() as channel:
                socket.send_fds(channel, [line], [file.fileno()])
                assert wire.receive(channel)[0]["error"], line
    assert_served(shown)
    assert repo.host_status().restarts == 0


def test_the_log_stays_bounded_and_an_unread_output_stops_nothing(mounts, cli):
    with in_foreground(cli):
        noisy = "for n in range(4000): os.write(2, b'%d %s\\n' % (n, b'x' * 1000))"
        ask("restart", command=stand_in(noisy))
        eventually(lambda: b" 3999 x" in read_log())
        assert log.MAX_BYTES // 4 < len(read_log()) <= log.MAX_BYTES


def test_at_its_limit_on_open_files_it_refuses_only_the_new_mount(mounts, saved, cli):
    with in_foreground(cli, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))):
        served = []
        with pytest.raises(vhs.VhsError, match="open files"):
            while len(served) < 64:
                served.append(mounts(saved))
        mounts.kill(mounts.last.pid)
        for shown in served:
            assert_served(shown)


def test_a_caller_in_another_mount_namespace(mounts, repo, saved, tmp_path):
    need_program("unshare")
    mounts(saved)
    (tmp_path / "private").mkdir()
    script = """
        set -e; python=$0; vhs() { "$python" -m vhs "$@" --quiet; }
        mount -t tmpfs none private
        vhs mount "$1" private/shown --writable; cat private/shown/file; vhs unmount private/shown
        export VHS_REPO=private/repo; vhs mount "$(vhs pack source)" private/shown
    """
    done = subprocess.run(
        [*in_own_namespace(script), sys.executable, saved.id],
        cwd=tmp_path,
        env={**os.environ, "VHS_REPO": repo.location},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout) == (1, "data"), done.stderr
    assert "different mount namespaces" in done.stderr


ORDINARY_USER = """
    mount -t tmpfs none /mnt && mknod -m 666 /mnt/fuse c 10 229 && mount --bind /mnt/fuse /dev/fuse &&
    exec setpriv --reuid=65534 --regid=65534 --clear-groups env "$@"
"""
SESSION = """
import os, pathlib, vhs
pathlib.Path("file").write_text("old")
with vhs.Repository.open("repo", create=True) as repo:
    server = repo.mount(repo.pack("file"), "shown", writable=True).pid
    try:
        with open("shown/file", "ab", buffering=0) as file:
            os.kill(server, 9)
            file.write(b", killed")
            repo.host_restart()
            file.write(b", restarted")
        print(repo.cat(repo.pack("shown"), "file").decode())
    finally:
        repo.unmount("shown", discard=True)
"""


def test_an_ordinary_users_mount_outlives_a_kill(mounts):
    """In a mount namespace of its own, where /dev/fuse is open to all, as on most hosts."""
    need_program("fusermount3", "unshare", "setpriv")

    def as_user(python, program):
        words = [
            "timeout",
            "100",
            *in_own_namespace(ORDINARY_USER),
            "sh",
            "--chdir=/mnt",
            python,
            "-c",
            program,
        ]
        libraries = f"{Path(vhs.__file__).parents[1]}:{sysconfig.get_path('platlib')}"
        settings = {"HOME": "/mnt", "PATH": "/usr/bin:/usr/sbin:/bin:/sbin", "PYTHONPATH": libraries}
        return subprocess.run(words, cwd="/", env=settings, capture_output=True, text=True)

    pythons = (sys.executable, "python3")
    if not (
        python := next((p for p in pythons if not as_user(p, "from vhs import Repository").returncode), "")
    ):
        pytest.skip("other users cannot read this Python or this checkout")
    done = as_user(python, SESSION)
    assert (done.stdout, done.stderr) == ("old, killed, restarted\n", "")


def usage(pid):
    """Count a process's descriptors and threads, and give its own memory in KiB."""
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return len(os.listdir(f"/proc/{pid}/fd")), int(status["Threads"]), int(status["RssAnon"].split()[0])


def test_mounts_and_unmounts_leave_nothing_behind(mounts, repo, source):
    write_tree(source, {"file": noise(1 << 20)} | {f"small/{n}": str(n) for n in range(100)})
    tree, image = repo.pack(source), repo.pack(source / "file")
    mounts(repo.pack(source / "small"))
    processes = [mounts.last.pid, keeper_of(mounts.last.pid)]

    def cycle(times):
        for _ in range(times):
            for ref, writable in ((tree, False), (tree, True), (image, True)):
                shown = mounts(ref, writable=writable)
                assert (shown / "file").read_bytes() == (source / "file").read_bytes()
                repo.unmount(shown)

    cycle(3)
    before = list(map(usage, processes))
    cycle(200 if THOROUGH else 10)
    for pid, (files, threads, memory) in zip(processes, before, strict=True):
        eventually(lambda: usage(pid)[0] <= files and usage(pid)[1] <= threads)  # noqa: B023
        assert usage(pid)[2] < memory + (8 << 10)
    assert children_of(processes[0]) == []
