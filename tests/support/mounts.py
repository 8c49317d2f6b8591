"""Mounting in tests, such that a stuck server cannot hang them and nothing outlives them."""

import ctypes
import itertools
import os
import re
import select
import signal
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tests.support.needs import need, need_root
from tests.support.trees import assert_same_tree
from vhs.arguments.host_paths import state_folder
from vhs.mount.service import wire
from vhs.mount.service.launch import socket_path

TIME_LIMIT_SECONDS = 120

_QUOTA_DISK = r"/mounts/[0-9a-f-]+/disk$"
_PIDFD_SEND_SIGNAL, _PIDFD_OPEN = 424, 434  # Some builds of Python have neither call.
_REMOUNT, _NO_SUID_DEVICES_OR_ATIME = 32, 2 | 4 | 1024


def _system_call(*arguments):
    if (result := ctypes.CDLL(None, use_errno=True).syscall(*map(ctypes.c_long, arguments))) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def pidfd_of(pid):
    return _system_call(_PIDFD_OPEN, pid, 0)


def kill_by_pidfd(process):
    with suppress(ProcessLookupError):
        _system_call(_PIDFD_SEND_SIGNAL, process, signal.SIGKILL, 0, 0)


def keeper_of(server):
    parent = int(Path(f"/proc/{server}/stat").read_text().rpartition(") ")[2].split()[1])
    return parent if parent and b"vhs.host.keeper" in Path(f"/proc/{parent}/cmdline").read_bytes() else None


def children_of(pid):
    children = []
    with suppress(FileNotFoundError, ProcessLookupError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with suppress(FileNotFoundError, ProcessLookupError):
                children += map(int, Path(f"/proc/{pid}/task/{thread}/children").read_text().split())
    return children


def open_files(pid):
    """Map a process's links in /proc to what it has open, less those that it closes meanwhile."""
    files = {}
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            files[link] = os.readlink(link)
    return files


def comes_true(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()) and time.monotonic() < deadline:
        time.sleep(0.01)
    return result


def _listening_keeper():
    """Find the state folder's keeper, unless it has gone or does not answer."""
    with suppress(OSError, EOFError, ValueError), ExitStack() as stack:
        stack.callback(os.close, folder := os.open(state_folder(), os.O_PATH))
        channel = stack.enter_context(socket.socket(socket.AF_UNIX))
        channel.settimeout(20)
        channel.connect(socket_path(folder))
        wire.send(channel, {"do": "status"})
        return wire.receive(channel)[0].get("keeper_pid")
    return None


def need_mounts():
    need_root()
    need(os.path.exists("/dev/fuse"), "FUSE")
    need("overlay" in Path("/proc/filesystems").read_text(), "overlayfs")


def evict_inodes(folder):
    """Have the kernel forget the entries of the mounts in a folder, as it does when memory is short."""
    for wanted in ("overlay", "erofs", "fuse.vhs"):  # The first hold the others'.
        for point in (point for point, kind in mounts_under(folder) if kind == wanted):
            flags = _REMOUNT | _NO_SUID_DEVICES_OR_ATIME | _is_read_only(point)
            assert ctypes.CDLL(None).mount(None, os.fsencode(point), None, ctypes.c_ulong(flags), None) == 0


def _is_read_only(point):
    with suppress(OSError):  # Its service is dead, so it makes no difference.
        return bool(os.statvfs(point).f_flag & os.ST_RDONLY)
    return False


def in_own_namespace(script):
    """Give the command for a script in a new mount namespace that keeps no other test's mount in use."""
    let_go = "grep -o '^vhs:[^ ]*' /proc/mounts | xargs -rn1 umount --lazy 2>/dev/null"
    return ["unshare", "--mount", "sh", "-c", f"{let_go}\n{script}"]


@contextmanager
def bound(directory, place):
    """Keep a mount alive in another place, as a container does."""
    place.mkdir(exist_ok=True)
    subprocess.run(["mount", "--no-canonicalize", "--bind", directory, place], check=True)
    try:
        yield place
    finally:
        subprocess.run(["umount", "--no-canonicalize", place], check=True)


def mounts_under(folder):
    """Their mount points and types, newest first."""
    lines = [line.split(b" ") for line in Path("/proc/self/mountinfo").read_bytes().splitlines()]
    found = [(os.fsdecode(f[4].decode("unicode_escape").encode("latin-1")), f[-3].decode()) for f in lines]
    return [(point, kind) for point, kind in reversed(found) if point.startswith(f"{folder}/")]


class Mounts:
    def __init__(self, repo, folder):
        self._repo = repo
        self._folder = folder
        self._numbers = itertools.count()
        self._processes = {}  # A pidfd for each keeper and server, so that no other can get the signal.
        self._watchdog = threading.Timer(TIME_LIMIT_SECONDS, self._kill_services)

    def __enter__(self):
        self._watchdog.start()
        return self

    def __exit__(self, *error):
        self._watchdog.cancel()
        for point, _ in mounts_under(self._folder):
            subprocess.run(["umount", "--lazy", "--no-canonicalize", point], check=False)
        self.reboot()

    def reboot(self):
        """End the service and every mount of vhs's, and leave the disks as they are."""
        self.stop_service()
        for point, kind in mounts_under(self._folder):
            if kind in ("overlay", "erofs", "fuse.vhs") or re.search(_QUOTA_DISK, point):
                subprocess.run(["umount", "--lazy", "--no-canonicalize", point], check=False)

    def __call__(self, ref, directory=None, repo=None, **options):
        """Return the directory. `last` has what the call returned."""
        directory = directory or self.new_path()
        self.last = (repo or self._repo).mount(ref, directory, **options)
        self.watch(self.last.pid)
        return directory

    def new_path(self):
        return self._folder / f"place {next(self._numbers)}"

    def watch(self, pid):
        """Take a server, with its keeper, for one to end when the test does."""
        with suppress(FileNotFoundError, ProcessLookupError):
            for each in filter(None, [keeper_of(pid), pid]):
                if each not in self._processes:
                    self._processes[each] = pidfd_of(each)

    def has_ended(self, pid, seconds=20):
        return bool(select.select([self._processes[pid]], [], [], seconds)[0])

    def kill(self, pid):
        """Kill one process. If it is a server, its keeper starts another."""
        self.watch(pid)
        kill_by_pidfd(self._processes[pid])
        assert self.has_ended(pid)

    def stop_service(self):
        """Kill each keeper and then its server, so that all mounts stop."""
        if keeper := _listening_keeper():  # One that a command has started, or a failed mount.
            self.watch(keeper)
        self._kill_services()
        for pid in self._processes:
            assert self.has_ended(pid)
        while self._processes:
            os.close(self._processes.popitem()[1])

    def restored(self, ref):
        target = self.new_path()
        self._repo.restore(ref, target)
        return target

    def save_and_compare(self, directory, **options):
        saved = self._repo.pack(directory, **options)
        assert_same_tree(directory, self.restored(saved))
        return saved

    def _kill_services(self):
        stopped = set()
        while pids := self._processes.keys() - stopped:
            stopped.add(pid := min(pids))
            with suppress(ProcessLookupError):  # There may be servers and savers that no test has seen.
                _system_call(_PIDFD_SEND_SIGNAL, self._processes[pid], signal.SIGSTOP, 0, 0)
                for child in children_of(pid):
                    self.watch(child)
        for process in list(self._processes.values()):
            kill_by_pidfd(process)
