"""One object's file in a local store: reading it, staging its replacement, and locking it.

Files are named relative to a folder's descriptor. Functions here raise `OSError`.
"""

from __future__ import annotations

import errno
import fcntl
import os
import stat
import time
from collections.abc import Sequence
from contextlib import suppress

from vhs.store.keys import MAX_READ_BYTES
from vhs.store.local.direct import write_directly
from vhs.store.local.folders import temporary_name
from vhs.store.local.owner import Owner

# A holder needs microseconds, so a wait this long means that it has been stopped.
LOCK_WAIT_SECONDS = 10.0

_MAX_BUFFERS_PER_WRITE = 1024
_DIRECT_THRESHOLD = 4 << 20


def open_object(folder: int, name: str) -> tuple[int, os.stat_result]:
    """Open a regular file to read. Anything else is EISDIR, ELOOP or ENXIO, and never blocks."""
    file = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY, dir_fd=folder)
    try:
        status = os.fstat(file)
        if not stat.S_ISREG(status.st_mode):
            raise OSError(errno.EISDIR if stat.S_ISDIR(status.st_mode) else errno.ENXIO, "not a file")
    except BaseException:
        os.close(file)
        raise
    return file, status


def read_bytes(file: int, start: int, length: int) -> bytes:
    if length <= 0:
        return b""
    if length > MAX_READ_BYTES:
        raise OSError(errno.EOVERFLOW, "too large")
    data = os.pread(file, length, start)
    while len(data) < length and (more := os.pread(file, length - len(data), start + len(data))):
        data += more
    return data


def stage(folder: int, parts: Sequence[bytes], owner: Owner | None) -> str:
    """Write and sync a temporary file, and return its name. A failure leaves no file."""
    name = temporary_name()
    file = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder)
    try:
        if owner:
            owner.give(file)
        if sum(map(len, parts)) < _DIRECT_THRESHOLD or not write_directly(file, parts):
            _write_parts(file, parts)
        os.fsync(file)
    except BaseException:
        discard(folder, name)
        raise
    finally:
        os.close(file)
    return name


def _write_parts(file: int, parts: Sequence[bytes]) -> None:
    views = [memoryview(part).cast("B") for part in parts if len(part)]
    first = 0
    while first < len(views):
        written = os.writev(file, views[first : first + _MAX_BUFFERS_PER_WRITE])
        while first < len(views) and written >= len(views[first]):
            written -= len(views[first])
            first += 1
        if written:
            views[first] = views[first][written:]


def discard(folder: int, temporary: str) -> None:
    with suppress(OSError):  # `sweep` collects what cannot be deleted now.
        os.unlink(temporary, dir_fd=folder)


def lock_object(folder: int, name: str) -> tuple[int, int] | None:
    """Lock the file now at `name`; return its descriptor and size, or None if there is no file.

    Pass the descriptor to `unlock`. The lock is on the inode, so it blocks no other key, and the kernel
    drops it when its holder dies.
    """
    deadline = time.monotonic() + LOCK_WAIT_SECONDS
    pause = 0.0002
    while True:
        try:
            file, opened = open_object(folder, name)
        except FileNotFoundError:
            return None
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # The last holder may have replaced the file between our opening and our locking it.
            if os.path.samestat(opened, os.stat(name, dir_fd=folder, follow_symlinks=False)):
                return file, opened.st_size
        except (BlockingIOError, FileNotFoundError):
            pass
        except BaseException:
            os.close(file)
            raise
        os.close(file)
        if time.monotonic() > deadline:
            raise OSError(errno.EBUSY, "another process holds its lock; resume or end that process")
        time.sleep(pause)
        pause = min(2 * pause, 0.02)


def unlock(file: int) -> None:
    """Unlock and close. Closing alone would leave the lock with any child forked while it was held."""
    try:
        fcntl.flock(file, fcntl.LOCK_UN)
    finally:
        os.close(file)
