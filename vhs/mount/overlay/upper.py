"""The upper layer of a writable tree: its top directory, overlayfs's xattrs in it, and its fingerprint."""

from __future__ import annotations

import errno
import fcntl
import os
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain

from xxhash import xxh3_128, xxh3_128_intdigest

from vhs import _core
from vhs.errors import TargetError
from vhs.mount import system
from vhs.mount.state.folder import MountState
from vhs.mount.state.record import MountRecord
from vhs.runtime.messages import printable

_COARSE_CLOCK = 5  # CLOCK_REALTIME_COARSE, which files are stamped with.
_TICK_NS = 10**7
_HARMLESS_SIGNAL = 23  # SIGURG, for when somebody's open breaks a lease.
_FLUSHED_SINGLY = 1000
_TMPFS = 0x01021994
_HASHED_BLOCK = 64 << 10
_WALKED = "w"  # What a fingerprint from a walk starts with.
_NO_DIGEST = f"{_WALKED}0"
_MOVED = (
    errno.ENOENT,
    errno.ENOTDIR,
    errno.ELOOP,
    errno.ENODATA,
    errno.ENXIO,
)  # An entry did, as it was read.
_TRANSIENT_XATTRS = {f"trusted.overlay.{name}" for name in ("impure", "origin", "uuid")}


def create(state: MountState, lower: str) -> None:
    """Make the upper layer with the attributes of the snapshot's top, since the overlay shows the layer's."""
    draft = f"{state.upper}.new"
    os.mkdir(draft)
    os.mkdir(state.work)
    top = os.stat(lower)
    for inherited in ("system.posix_acl_access", "system.posix_acl_default"):
        with suppress(OSError):
            os.removexattr(draft, inherited)
    os.chown(draft, top.st_uid, top.st_gid)
    for name in os.listxattr(lower):
        value = os.getxattr(lower, name)
        try:
            os.setxattr(draft, name, value)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.E2BIG, errno.ERANGE):
                raise TargetError(
                    f"the file system of {printable(state.data)} has no room for the xattr {printable(name)} "
                    f"of the snapshot's top directory, which has {len(value):,} bytes; mount it read-only, "
                    "or with no --quota and a state folder on XFS"
                ) from error
            if error.errno != errno.EOPNOTSUPP:  # As for macOS's, which a save takes from the snapshot.
                raise
    os.chmod(draft, stat.S_IMODE(top.st_mode))
    os.utime(draft, ns=(top.st_atime_ns, top.st_mtime_ns))
    os.rename(draft, state.upper)


def statuses(upper: str) -> Iterator[tuple[bytes, os.stat_result]]:
    """Yield the path and status of every entry."""
    folders = [os.fsencode(upper)]
    yield folders[0], os.lstat(upper)
    while folders:
        with system.short_path(folder := folders.pop()) as short, os.scandir(short) as entries:
            for entry in entries:
                path, status = b"%b/%b" % (folder, entry.name), entry.stat(follow_symlinks=False)
                yield path, status
                if stat.S_ISDIR(status.st_mode):
                    folders.append(path)


def room_taken(state: MountState, since: str | None = None) -> int:
    """Add up the blocks of all entries or, given a fingerprint, of those that have changed since."""
    after = _time_of(since)
    newer = (status for _, status in statuses(state.upper) if status.st_ctime_ns > after)
    return sum({status.st_ino: status.st_blocks * 512 for status in newer}.values())


def has_unsaved(state: MountState, record: MountRecord) -> bool:
    if record.unused or not system.status_of(state.upper):
        return False
    if record.clean is None:
        return True
    if not record.clean.startswith(_WALKED):
        return _fingerprint_in_python(state, record, None) != record.clean
    return not _is_same(_fingerprint_by_walk(state, None), record.clean)


def may_be_unchanged(state: MountState, record: MountRecord) -> bool:
    """Say whether no mtime shows a write since a tree was last clean. A mere copy-up keeps them all."""
    if not (record.clean or "").startswith(_WALKED):
        return False
    return walked(state).summary()[2] <= _time_of(record.clean)


def _is_same(one: str | None, other: str | None) -> bool:
    """Say whether two fingerprints from walks show the same entries."""
    digests = {(each or _NO_DIGEST).partition("-")[0] for each in (one, other)}
    return len(digests) == 1 and _NO_DIGEST not in digests


def fingerprint(state: MountState, record: MountRecord, earlier: str | None = None) -> str | None:
    """Give a digest of all entries, then the newest ctime. It matches none if the layer would not hold still.

    Given an `earlier` one, it also makes sure that any write from now on will change the result.
    """
    taken = _fingerprint_by_walk(state, earlier) if is_walkable(state, record) else None
    return taken or _fingerprint_in_python(state, record, earlier)


def is_walkable(state: MountState, record: MountRecord) -> bool:
    """Say whether a walk gives the fingerprint. vhs 1.0 must know its own, and tmpfs needs data hashed."""
    return record.version > 1 and not _is_on_tmpfs(state.upper)


def _fingerprint_by_walk(state: MountState, earlier: str | None) -> str | None:
    """None means that the layer has a path that is too long for a walk."""
    taking = Fingerprinting(state, earlier)
    try:
        return taking.finish(walked(state))
    except OSError as error:
        if error.errno != errno.ENAMETOOLONG:  # No snapshot could hold the path, but a save can exclude it.
            raise
        return None


def walked(state: MountState, nodes: bytes | memoryview = b"", names: bytes | memoryview = b"") -> _core.Walk:
    """Walk the whole layer on this thread, beside a stat cache's listing if there is one."""
    with opened(os.fsencode(state.upper)) as top:
        origins = [(b"", top, _core.TRUST_NEVER)]
        try:
            walk = _core.Walk(origins, nodes, names, True, [], b"", skip_ignore_files=True, is_layer=True)
            while walk.step():
                pass
        except _core.Failure as failure:
            raise OSError(failure.args[0], os.strerror(failure.args[0])) from None
    return walk


class Fingerprinting:
    """A fingerprint from a walk that starts after this is made. `earlier` is as for `fingerprint`."""

    def __init__(self, state: MountState, earlier: str | None) -> None:
        self._top = os.fsencode(state.upper)
        self._settles, self._since = earlier is not None, _time_of(earlier)
        # Before the walk, so that a link which is first written during it does not count as saved.
        copies = filter(None, map(system.status_of, partly_copied_links(state)))
        self._links = sum(xxh3_128_intdigest(repr(_change_indicators(b"", copy)).encode()) for copy in copies)

    def finish(self, walk: _core.Walk) -> str:
        """Raise ENAMETOOLONG if the walk could not list all that it left out."""
        digest, newest, _ = walk.summary()
        if not digest:
            raise OSError(errno.ENAMETOOLONG, os.strerror(errno.ENAMETOOLONG))
        if self._settles:
            _await_tick_after(newest)
            dirty = walk.dirty_files(self._since, _FLUSHED_SINGLY + 1)
            try:
                _flush_mappings(self._top, [b"%b/%b" % (self._top, path) for path in dirty])
            except OSError as error:
                if error.errno not in _MOVED:
                    raise
                return self.failed()
        return f"{_WALKED}{digest + self._links:x}-{newest}"

    def failed(self) -> str:
        """Give a fingerprint that matches none."""
        return f"{_NO_DIGEST}-{self._since}"


def _time_of(taken: str | None) -> int:
    """Give the newest ctime that a fingerprint has seen."""
    return int(taken.partition("-")[2]) if taken else 0


def _await_tick_after(ctime: int) -> None:
    while 0 <= ctime - time.clock_gettime_ns(_COARSE_CLOCK) < 2 * _TICK_NS:
        time.sleep(0.001)


def _fingerprint_in_python(state: MountState, record: MountRecord, earlier: str | None) -> str | None:
    digest = newest = 0
    since = _time_of(earlier)
    recent = []
    # tmpfs moves no time for a write through a mapping. The fingerprints of vhs 1.0 must still match.
    with_data = record.version > 1 and _is_on_tmpfs(state.upper)
    try:
        copies = ((copy, os.lstat(copy)) for copy in partly_copied_links(state))
        for path, status in chain(statuses(state.upper), copies):
            digest += xxh3_128_intdigest(repr(_change_indicators(path, status)).encode())
            if with_data and stat.S_ISREG(status.st_mode):
                digest += _digest_of_data(path, status)
            if not stat.S_ISDIR(status.st_mode):
                newest = max(newest, status.st_ctime_ns)
            if status.st_ctime_ns > since and stat.S_ISREG(status.st_mode):
                recent.append(path)
        if earlier is not None:
            _await_tick_after(newest)
            _flush_mappings(os.fsencode(state.upper), recent)
    except OSError as error:
        if error.errno not in _MOVED:
            raise
        return None
    return f"{digest:x}-{newest}"


def _change_indicators(path: bytes, status: os.stat_result) -> tuple[object, ...]:
    if not stat.S_ISDIR(status.st_mode):
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    # Not the ctime: overlayfs changes its xattrs on a directory that is merely listed or mounted.
    with system.short_path(path) as short:
        try:
            names = set(os.listxattr(short, follow_symlinks=False)) - _TRANSIENT_XATTRS
        except OSError as error:
            if error.errno != errno.E2BIG:
                raise
            return path, status.st_ctime_ns  # More xattrs than Linux can list. A save can still exclude it.
        xattrs = sorted((name, os.getxattr(short, name, follow_symlinks=False)) for name in names)
    return path, status.st_ino, status.st_mode, status.st_uid, status.st_gid, status.st_mtime_ns, xattrs


@contextmanager
def opened(path: bytes) -> Iterator[int]:
    """Open what a sandbox may have swapped for a symlink or a FIFO."""
    with system.short_path(path) as short:
        file = os.open(short, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        yield file
    finally:
        os.close(file)


def _is_on_tmpfs(upper: str) -> bool:
    with opened(os.fsencode(upper)) as top:
        return _core.file_system_type(top) == _TMPFS


def _digest_of_data(path: bytes, status: os.stat_result) -> int:
    """Hash the blocks that are not all zeros, since merely reading a mapping fills its holes."""
    hasher, done = xxh3_128(b"%d" % status.st_ino), 0
    with opened(path) as file:
        if not os.path.samestat(status, os.fstat(file)):
            raise OSError(errno.ENOENT, os.strerror(errno.ENOENT))
        bounds = memoryview(_core.data_ranges(file)).cast("Q")
        for start, stop in zip(bounds[::2], bounds[1::2], strict=True):
            for offset in range(max(done, start - start % _HASHED_BLOCK), stop, _HASHED_BLOCK):
                block, done = os.pread(file, _HASHED_BLOCK, offset), offset + _HASHED_BLOCK
                if block != bytes(len(block)):
                    hasher.update(b"%d %b" % (offset, block))
    return hasher.intdigest()


def _flush_mappings(upper: bytes, paths: list[bytes]) -> None:
    """Write back mapped files, since a write through a mapping moves the ctime only if its page is clean.

    The clock must have passed their ctimes, or a page could be dirtied again without a trace.
    """
    for path in paths if len(paths) <= _FLUSHED_SINGLY else [upper]:
        with opened(path) as file:
            if path == upper:
                _core.sync_file_system(file)
            elif _may_have_writer(file) and stat.S_ISREG(os.fstat(file).st_mode):
                os.fdatasync(file)


def _may_have_writer(file: int) -> bool:
    try:
        fcntl.fcntl(file, fcntl.F_SETSIG, _HARMLESS_SIGNAL)
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except OSError:
        return True
    return False


def overlay_xattr(path: bytes, name: str) -> bytes | None:
    try:
        with system.short_path(path) as short:
            return os.getxattr(short, f"trusted.overlay.{name}", follow_symlinks=False)
    except OSError as error:
        if error.errno not in (errno.ENODATA, errno.ENOENT, errno.ENOTDIR, errno.EOPNOTSUPP):
            raise
        return None


def copied_links(state: MountState) -> list[bytes]:
    """List overlayfs's index, which has the copy of each changed hard link under its original's handle."""
    index = os.fsencode(f"{state.work}/index")
    names = os.listdir(index) if system.status_of(index) else ()
    return [b"%b/%b" % (index, name) for name in names if not name.startswith(b"#")]  # Those are temporary.


def partly_copied_links(state: MountState) -> list[bytes]:
    """List the copies that show under a name which the upper layer lacks."""
    # With all of its names in the upper layer, a file has one link fewer than there: that of the index.
    return [copy for copy in copied_links(state) if overlay_xattr(copy, "nlink") != b"U-1"]


def type_of(path: bytes) -> int | None:
    """Give the `S_IFMT` bits of an entry, if there is one."""
    with suppress(FileNotFoundError, NotADirectoryError), system.short_path(path) as short:
        return stat.S_IFMT(os.lstat(short).st_mode)
    return None
