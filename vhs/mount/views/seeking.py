"""The answer to `lseek` for a file's data and holes."""

from __future__ import annotations

import errno
import os
from collections.abc import Callable

from vhs.mount.fuse import protocol
from vhs.mount.fuse.connection import Reply
from vhs.snapshot.files import Extents


def seek(request: memoryview, size: int, find: Callable[[int, int, bool], int]) -> Reply:
    """Answer a request. `find` is as `find_data`, for the file in question."""
    offset, whence = protocol.LSEEK_IN.unpack_from(request, protocol.BODY)
    found = size if offset >= size else find(offset, size, whence == os.SEEK_DATA)
    if offset >= size or (found >= size and whence == os.SEEK_DATA):
        return errno.ENXIO
    return protocol.LSEEK_OUT.pack(min(found, size))


def find_data(file: Extents, offset: int, stop: int, wanted: bool) -> int:
    """Find where data next starts or, if it is not `wanted`, a hole. `stop` or beyond means nowhere."""
    for extent in file.extents(offset, stop):
        if wanted:
            return max(offset, extent.offset)
        if extent.offset > offset:
            break
        offset = extent.offset + extent.length
    return stop if wanted else offset
