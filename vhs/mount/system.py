"""The system calls that mounts need and Python lacks, and helpers around them."""

from __future__ import annotations

import ctypes
import errno
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from vhs.errors import TargetError, UnsupportedError, VhsError
from vhs.runtime.messages import printable
from vhs.runtime.mount_table import mount_table, mounts_at, mounts_below, visible_mount

PUNCH_HOLE, KEEP_SIZE, ZERO_RANGE = 2, 1, 16

_READ_ONLY, _NO_SUID, _NO_DEVICES, _NO_ATIME = 1, 2, 4, 1024
_DETACH, _NO_FOLLOW = 2, 8
_AT_CWD, _AT_NO_FOLLOW = -100, 0x100
_TIME_NOW, _TIME_OMIT = (1 << 30) - 1, (1 << 30) - 2
_LONGEST_PATH = 4095 - 256  # Which leaves room for one more name.
_LIFTED_DEPTH = 100
_BUSY_SECONDS = 0.2
_DIRTY_PERCENT = 50  # The rest is for the disk that the server writes them to.
_NEW_MOUNT_NAMESPACE = 0x20000
_OWN_FILE_SYSTEM_CONTEXT = 0x200  # CLONE_FS
_DEVICE = "/dev/fuse"
_HELPER = "fusermount3"

_libc = ctypes.CDLL(None, use_errno=True)


def _checked(result: int) -> None:
    if result:
        raise OSError(code := ctypes.get_errno(), os.strerror(code))


def mount(
    source: str, directory: str, kind: str, options: str, read_only: bool = False, suid: bool = False
) -> None:
    """Mount a file system, whose devices and by default setuid bits have no effect, as it is untrusted."""
    flags = _NO_DEVICES | _NO_ATIME | _READ_ONLY * read_only | _NO_SUID * (not suid)
    names = map(os.fsencode, (source, directory, kind))
    _checked(_libc.mount(*names, ctypes.c_ulong(flags), os.fsencode(options)))


def mount_fuse(source: str, directory: str, options: list[str], read_only: bool, suid: bool = False) -> int:
    """Mount a FUSE file system, and return the descriptor on which the kernel will send its requests."""
    try:
        device = os.open(_DEVICE, os.O_RDWR)
    except OSError as error:
        raise UnsupportedError(
            f"cannot open {_DEVICE}: {error.strerror}; load the fuse module and give this user access to it "
            f"(in a container: --device {_DEVICE} --cap-add SYS_ADMIN), or use `vhs restore`"
        ) from None
    own = [f"fd={device}", "rootmode=40000", f"user_id={os.geteuid()}", f"group_id={os.getegid()}"]
    try:
        mount(source, directory, "fuse.vhs", ",".join([*own, *options]), read_only, suid)
    except OSError as error:
        os.close(device)
        if error.errno != errno.EPERM:
            hint = "; `vhs host check` says if AppArmor denies it" if error.errno == errno.EACCES else ""
            raise TargetError(f"cannot mount on {printable(directory)}: {error.strerror}{hint}") from None
        access = "ro" if read_only else "rw"  # Not noatime, which some AppArmor profiles deny the helper.
        return _mount_through_helper(directory, [access, "subtype=vhs", f"fsname={source}", *options])
    return device


def allow_dirty_pages(directory: str) -> None:
    """Let a FUSE mount hold dirty pages as a disk does, if this user may. At first it gets 1% of those."""
    if mount := visible_mount(os.fsencode(directory)):
        for setting, value in (("strict_limit", 0), ("max_ratio", _DIRTY_PERCENT)):
            with suppress(OSError), open(f"/sys/class/bdi/{mount.device.decode()}/{setting}", "w") as file:
                file.write(str(value))


def kernel_older_than(major: int, minor: int) -> str | None:
    """Say so, if it is."""
    release = os.uname().release
    is_older = tuple(map(int, re.findall(r"\d+", release)[:2])) < (major, minor)
    return f"Linux {release} is older than {major}.{minor}" if is_older else None


def _mount_through_helper(directory: str, options: list[str]) -> int:
    import socket

    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            failure = _run_helper(["-o", ",".join(options), "--", directory], theirs.fileno())
        if failure is not None:
            raise UnsupportedError(
                f"cannot mount on {printable(directory)}: {failure}; mounting needs {_HELPER} (the package "
                "fuse3) or root, and in a container --cap-add SYS_ADMIN; `vhs restore` needs neither"
            )
        return socket.recv_fds(ours, 1, 1)[1][0]


def _run_helper(arguments: list[str], channel: int | None = None) -> str | None:
    """Run fusermount3, and return its error message if it fails."""
    import subprocess

    try:
        done = subprocess.run(
            [_HELPER, *arguments],
            env={**os.environ, "_FUSE_COMMFD": str(channel)},
            pass_fds=[] if channel is None else [channel],
            capture_output=True,
        )
    except OSError as error:
        return f"cannot run {_HELPER}: {error.strerror}"
    return " ".join(done.stderr.decode(errors="replace").split()) if done.returncode else None


def unmount(directory: str, even_if_busy: bool = False) -> None:
    """Unmount, waiting out a passing use such as that by `vhs mounts`."""
    deadline = time.monotonic() + _BUSY_SECONDS
    while (failure := _try_to_unmount(directory, even_if_busy)) is not None:
        if time.monotonic() > deadline:
            raise VhsError(
                f"cannot unmount {printable(directory)}: {failure}; "
                "stop the processes, loop devices and mounts that use it"
            )
        time.sleep(_BUSY_SECONDS / 20)


def _try_to_unmount(directory: str, even_if_busy: bool) -> str | None:
    """Unmount, and return the reason if that fails."""
    try:
        _checked(_libc.umount2(os.fsencode(directory), _NO_FOLLOW | (_DETACH if even_if_busy else 0)))
    except OSError as error:
        if error.errno != errno.EPERM:
            return error.strerror
        return _run_helper(["-uz" if even_if_busy else "-u", "--", directory])
    return None


def is_mount_point(directory: str) -> bool:
    """Say whether another file system is on a directory. That one is asked, so it must not be FUSE."""
    status = status_of(directory)
    return status is not None and status.st_dev != os.lstat(os.path.dirname(directory)).st_dev


def take_off(directory: str) -> None:
    """Unmount all from a directory of vhs's own, and remove that. It lives on under any overlay."""
    while is_mount_point(directory):
        unmount(directory, even_if_busy=True)
    with suppress(FileNotFoundError):
        os.rmdir(directory)


def umask() -> int:
    """Give this thread's umask. `os.umask` would have to change it for a moment."""
    with open("/proc/thread-self/status", "rb") as status:
        return next(int(line.split()[1], 8) for line in status if line.startswith(b"Umask:"))


def set_thread_umask(mask: int) -> None:
    """Give this thread, and those that it starts, a umask of their own, unless seccomp forbids it."""
    if _libc.unshare(_OWN_FILE_SYSTEM_CONTEXT) == 0:
        os.umask(mask)


def mount_namespace() -> int:
    return os.stat("/proc/thread-self/ns/mnt").st_ino


def open_mount_namespace(wanted: int) -> int | None:
    """Open a namespace through a process that is in it. To keep it open would keep its mounts for ever."""
    for process in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            if os.fstat(namespace := os.open(f"/proc/{process}/ns/mnt", os.O_RDONLY)).st_ino == wanted:
                return namespace
            os.close(namespace)
    return None


def can_reach_namespace(wanted: int) -> bool:
    if (namespace := open_mount_namespace(wanted)) is not None:
        os.close(namespace)
    return namespace is not None


def enter_mount_namespace(wanted: int) -> None:
    """Move a process that has one thread into a namespace, unless all of its own processes have ended."""
    if wanted != mount_namespace() and (namespace := open_mount_namespace(wanted)) is not None:
        try:
            _checked(_libc.setns(namespace, _NEW_MOUNT_NAMESPACE))
        finally:
            os.close(namespace)


def source_at(directory: str) -> str | None:
    """Say what shows on a real path, if that is a mount point."""
    mount = visible_mount(os.fsencode(directory))
    return os.fsdecode(mount.source) if mount else None


def sources_at(directory: str) -> list[str]:
    """List what is mounted on a real path, the visible one last. This reads the whole mount table."""
    return [os.fsdecode(mount.source) for mount in mounts_at(os.fsencode(directory))]


def mounts_inside(directory: str) -> list[str]:
    """List the paths, relative to a mount's real one, on which something else is mounted."""
    top = os.fsencode(directory)
    return sorted({os.fsdecode(mount.point[len(top) + 1 :]) for mount in mounts_below(top)})


def mount_points(prefix: str) -> dict[str, list[str]]:
    """List, for each source with a prefix, the real paths on which the whole of it is mounted."""
    points: dict[str, list[str]] = {}
    for mount in mount_table(wanted := os.fsencode(prefix)):
        if mount.root == b"/" and mount.source.startswith(wanted):
            points.setdefault(os.fsdecode(mount.source), []).append(os.fsdecode(mount.point))
    return points


def mount_points_of(source: str) -> list[str]:
    return mount_points(source).get(source, [])


def remove_tree(folder: str) -> None:
    """Delete what can be deleted of a folder of any depth, following no symlink that a sandbox swaps in."""
    import shutil

    lifted = True
    while lifted:
        lifted = False
        with suppress(RecursionError):
            shutil.rmtree(folder, ignore_errors=True)
        # That takes a stack frame and a descriptor for each level, so what lies too deep moves to the top.
        with suppress(OSError):
            for path, folders, _, directory in os.fwalk(folder):
                while folders and path.count("/", len(folder)) == _LIFTED_DEPTH:
                    os.rename(folders.pop(), f"{folder}/{os.urandom(8).hex()}", src_dir_fd=directory)
                    lifted = True


@contextmanager
def short_path(path: bytes) -> Iterator[bytes]:
    """Give a path to the same place that is short enough for a system call."""
    with ExitStack() as stack:
        while len(path) > _LONGEST_PATH:
            cut = path.rindex(b"/", 0, _LONGEST_PATH)
            folder = os.open(path[:cut], os.O_PATH | os.O_DIRECTORY)
            stack.callback(os.close, folder)
            path = b"/proc/self/fd/%d%b" % (folder, path[cut:])
        yield path


def punch_hole(file: int, offset: int, length: int) -> None:
    # In musl offsets always have 64 bits, and there is no second name.
    allocate = getattr(_libc, "fallocate64", None) or _libc.fallocate
    _checked(allocate(file, PUNCH_HOLE | KEEP_SIZE, ctypes.c_int64(offset), ctypes.c_int64(length)))


def write_all(file: int, data: bytes | bytearray | memoryview, offset: int) -> None:
    view = memoryview(data)
    while view:
        count = os.pwrite(file, view, offset)
        view, offset = view[count:], offset + count


def status_of(path: str | bytes) -> os.stat_result | None:
    """Give a path's `lstat`, or None if it is missing. Unlike `os.path.exists`, this hides no other error."""
    try:
        return os.lstat(path)
    except FileNotFoundError:
        return None


def wait_while(condition: Callable[[], bool], seconds: float, interval: float) -> bool:
    """Poll until a condition is false, and say whether that came in time."""
    deadline = time.monotonic() + seconds
    while (holds := condition()) and time.monotonic() <= deadline:
        time.sleep(interval)
    return not holds


def touch_access_time(path: bytes) -> None:
    """Set a path's atime, which no snapshot holds, following no symlink at its end."""
    times = (ctypes.c_long * 4)(0, _TIME_NOW, 0, _TIME_OMIT)
    _checked(_libc.utimensat(_AT_CWD, path, times, _AT_NO_FOLLOW))
