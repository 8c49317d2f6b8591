"""The upper layer of a writable tree: making it, telling whether it has changed, and completing it."""

from __future__ import annotations

import fcntl
import os
import stat
import time
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from xxhash import xxh3_128_intdigest

from vhs import _core
from vhs.catalog.refs import Located, read_through_moves
from vhs.content.browsing import manifest_of
from vhs.context import Context
from vhs.format.paths import names_of
from vhs.mount import system
from vhs.mount.nodes import LINKED, number_of
from vhs.mount.state import MountState
from vhs.runtime.job import Job

# Gives each key of some nodes of the mounted snapshot, with the node's number. It reads the whole manifest.
FindNodes = Callable[[Container[int]], Iterable[tuple[int, bytes]]]

_COARSE_CLOCK = 5  # CLOCK_REALTIME_COARSE, which files are stamped with.
_TICK_NS = 10**7
_HARMLESS_SIGNAL = 23  # SIGURG, for when somebody's open breaks a lease.
_FLUSHED_SINGLY = 1000
_PASSING_MARKS = {f"trusted.overlay.{name}" for name in ("impure", "origin", "uuid")}
_NODE_IN_HANDLE = slice(21, 29)  # After overlayfs's header comes FUSE's node number, as two 32-bit halves.


def find_nodes(
    context: Context, job: Job, located: Located, numbers: Container[int]
) -> list[tuple[int, bytes]]:
    def read(located: Located) -> list[tuple[int, bytes]]:
        table = manifest_of(context, job, located).load()
        return [
            (number, table.key(place))
            for place in range(len(table))
            if (number := number_of(table, place)) in numbers
        ]

    return read_through_moves(context, located, read)


def create(state: MountState, lower: str) -> None:
    """An overlay's top directory has the upper layer's attributes, so that takes the snapshot's."""
    draft = f"{state.upper}.new"
    os.mkdir(draft)
    os.mkdir(state.work)
    top = os.stat(lower)
    for inherited in ("system.posix_acl_access", "system.posix_acl_default"):
        with suppress(OSError):
            os.removexattr(draft, inherited)
    os.chown(draft, top.st_uid, top.st_gid)
    for name in os.listxattr(lower):
        os.setxattr(draft, name, os.getxattr(lower, name))
    os.chmod(draft, stat.S_IMODE(top.st_mode))
    os.utime(draft, ns=(top.st_atime_ns, top.st_mtime_ns))
    os.rename(draft, state.upper)


def _statuses(upper: str) -> Iterator[tuple[bytes, os.stat_result]]:
    folders = [os.fsencode(upper)]
    yield folders[0], os.lstat(upper)
    while folders:
        with system.within_reach(folder := folders.pop()) as near, os.scandir(near) as entries:
            for entry in entries:
                path, status = b"%b/%b" % (folder, entry.name), entry.stat(follow_symlinks=False)
                yield path, status
                if stat.S_ISDIR(status.st_mode):
                    folders.append(path)


def survey(upper: str, earlier: str | None = None) -> str | None:
    """A digest of all entries, then the newest file's ctime. None means that the layer would not hold still.

    Given an `earlier` one, it also makes sure that any write from now on will change the result.
    """
    digest = newest = 0
    since = int(earlier.partition("-")[2]) if earlier else 0
    recent = []
    try:
        for path, status in _statuses(upper):
            digest += xxh3_128_intdigest(repr(_signs_of_change(path, status)).encode())
            if not stat.S_ISDIR(status.st_mode):
                newest = max(newest, status.st_ctime_ns)
            if status.st_ctime_ns > since and stat.S_ISREG(status.st_mode):
                recent.append(path)
        if earlier is not None:
            _flush_mappings(os.fsencode(upper), recent)
    except OSError:
        return None
    while earlier is not None and 0 <= newest - time.clock_gettime_ns(_COARSE_CLOCK) < 2 * _TICK_NS:
        time.sleep(0.001)
    return f"{digest:x}-{newest}"


def _signs_of_change(path: bytes, status: os.stat_result) -> tuple[object, ...]:
    if not stat.S_ISDIR(status.st_mode):
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    # Not the ctime: overlayfs changes its marks on a directory that is merely listed or mounted.
    with system.within_reach(path) as near:
        names = (name for name in os.listxattr(near, follow_symlinks=False) if name not in _PASSING_MARKS)
        xattrs = sorted((name, os.getxattr(near, name, follow_symlinks=False)) for name in names)
    return path, status.st_ino, status.st_mode, status.st_uid, status.st_gid, status.st_mtime_ns, xattrs


def _flush_mappings(upper: bytes, paths: list[bytes]) -> None:
    """A write through a shared mapping moves the ctime only if the page was clean."""
    for path in paths if len(paths) <= _FLUSHED_SINGLY else [upper]:
        with system.within_reach(path) as near:
            file = os.open(near, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            if path == upper:
                _core.sync_file_system(file)
            elif _may_have_writer(file):
                os.fdatasync(file)
        finally:
            os.close(file)


def _may_have_writer(file: int) -> bool:
    try:
        fcntl.fcntl(file, fcntl.F_SETSIG, _HARMLESS_SIGNAL)
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except OSError:
        return True
    return False


@contextmanager
def originals_cached(state: MountState, lower: str, find: FindNodes) -> Iterator[None]:
    """Mount the overlay within this. It ties a hard link's names together through the file's original.

    It can only find one that the kernel has cached, and otherwise even deletes a copy that has no name yet.
    """
    copies = dict(_copied_links(state))
    for path, status in _statuses(state.upper):
        linked = status.st_nlink > 1 and not stat.S_ISDIR(status.st_mode)
        if linked and (origin := _mark(path, "origin")):
            copies[_node_in(origin)] = path
    with ExitStack() as stack:
        for number, key in dict(find(copies) if copies else ()).items():
            with (
                system.within_reach(b"/".join([os.fsencode(lower), *names_of(key)])) as original,
                system.within_reach(copies[number]) as copy,
            ):
                os.lstat(original)
                if os.lstat(copy).st_nlink == 1:
                    stack.callback(os.close, os.open(original, os.O_PATH | os.O_NOFOLLOW))
        yield


def link_up(state: MountState, find: FindNodes) -> None:
    """Bring every name of a changed hard link into the upper layer, so that it alone says what has changed.

    Overlayfs shows a change under all of a file's names, but only adds those that were themselves used.
    """
    # With all of its names in the upper layer, a file has one link fewer than there: that of the index.
    numbers = {number for number, copy in _copied_links(state) if _mark(copy, "nlink") != b"U-1"}
    if not numbers:
        return
    merged = os.fsencode(state.directory)
    device = os.stat(merged).st_dev
    shown_at = _where_lower_folders_show(os.fsencode(state.upper))
    for number, key in find(numbers):
        names = names_of(key)
        for depth in range(len(names)):
            if (folder := shown_at.get(tuple(names[:depth]))) is not None:
                path = b"/".join([merged, *folder, *names[depth:]])
                with suppress(FileNotFoundError, NotADirectoryError), system.within_reach(path) as near:
                    status = os.lstat(near)
                    if (status.st_dev, status.st_ino % (2 * LINKED)) == (device, number):
                        system.touch_access_time(near)


def _copied_links(state: MountState) -> Iterator[tuple[int, bytes]]:
    """The node number of each hard link that has been copied up, and the copy's path in overlayfs's index."""
    index = f"{state.work}/index"
    for name in os.listdir(index) if os.path.isdir(index) else ():
        if not name.startswith("#"):  # Those are temporary.
            yield _node_in(bytes.fromhex(name)), os.fsencode(f"{index}/{name}")


def _node_in(handle: bytes) -> int:
    high, low = memoryview(handle[_NODE_IN_HANDLE]).cast("I")
    return high << 32 | low


def _mark(path: bytes, name: str) -> bytes | None:
    try:
        with system.within_reach(path) as near:
            return os.getxattr(near, f"trusted.overlay.{name}", follow_symlinks=False)
    except OSError:
        return None


def _where_lower_folders_show(upper: bytes) -> dict[tuple[bytes, ...], tuple[bytes, ...]]:
    """The path in the mount of the top directory and of each one that was renamed, by its lower path."""
    shown_at: dict[tuple[bytes, ...], tuple[bytes, ...]] = {(): ()}
    ahead: list[tuple[tuple[bytes, ...], tuple[bytes, ...]]] = [((), ())]
    while ahead:
        shown, lower = ahead.pop()
        with (
            suppress(FileNotFoundError, NotADirectoryError),
            system.within_reach(b"/".join([upper, *shown])) as near,
            os.scandir(near) as entries,
        ):
            for entry in (entry for entry in entries if entry.is_dir(follow_symlinks=False)):
                redirect = _mark(entry.path, "redirect")
                if redirect and redirect.startswith(b"/"):
                    origin = tuple(redirect.split(b"/")[1:])
                else:
                    origin = (*lower, redirect or entry.name)
                if redirect:
                    shown_at[origin] = (*shown, entry.name)
                ahead.append(((*shown, entry.name), origin))
    return shown_at
