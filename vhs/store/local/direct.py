"""Direct I/O, which writes a large object past the page cache.

It is synced at once anyway. Going through the cache costs a page allocation, a copy and a write-back for
each block, and pushes out the sandboxes' own files.
"""

from __future__ import annotations

import errno
import fcntl
import os
import threading
from collections.abc import Sequence

_ALIGNMENT = 4096
_BUFFER_SIZE = 2 << 20


class _Buffer(threading.local):
    view: memoryview | None = None


_buffer = _Buffer()


def write_directly(file: int, parts: Sequence[bytes]) -> bool:
    """Fill an empty file. Where that is not supported, leave it as it was and return False."""
    flags = fcntl.fcntl(file, fcntl.F_GETFL)
    try:
        fcntl.fcntl(file, fcntl.F_SETFL, flags | os.O_DIRECT)
        _write_aligned(file, parts)
        return True
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
    fcntl.fcntl(file, fcntl.F_SETFL, flags)
    os.ftruncate(file, 0)
    return False


def _write_aligned(file: int, parts: Sequence[bytes]) -> None:
    if _buffer.view is None:
        import mmap

        _buffer.view = memoryview(mmap.mmap(-1, _BUFFER_SIZE, mmap.MAP_PRIVATE))
    buffer = _buffer.view
    offset = filled = 0
    for part in parts:
        rest = memoryview(part)
        while rest:
            count = min(len(rest), _BUFFER_SIZE - filled)
            buffer[filled : filled + count] = rest[:count]
            rest, filled = rest[count:], filled + count
            if filled == _BUFFER_SIZE:
                _write_all(file, buffer, offset)
                offset, filled = offset + filled, 0
    padding = -filled % _ALIGNMENT
    buffer[filled : filled + padding] = bytes(padding)
    _write_all(file, buffer[: filled + padding], offset)
    os.ftruncate(file, offset + filled)


def _write_all(file: int, data: memoryview, offset: int) -> None:
    while data:
        written = os.pwrite(file, data, offset)
        data, offset = data[written:], offset + written
