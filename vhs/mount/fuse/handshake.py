"""The answer to a new mount's first request, which agrees on the protocol with the kernel.

Whoever mounts gives it. The kernel would not send that request again if a server were killed over it.
"""

from __future__ import annotations

import fcntl
import os

from vhs.errors import UnsupportedError
from vhs.mount.fuse import protocol

_MAX_READ = 1 << 20
_MAX_WRITE = 256 << 10  # Each thread of a writable image keeps so much in memory.
LONGEST_REQUEST = _MAX_WRITE + 4096  # A later release's server may not expect less.
BUFFER_SIZE = _MAX_READ + 4096  # A data layer also puts its replies there.
_BACKGROUND_REQUESTS, _SHARED_BACKGROUND_REQUESTS = 32, 4096
_FEATURES = (
    protocol.ASYNC_READ
    | protocol.ASYNC_DIO
    | protocol.BIG_WRITES
    | protocol.CACHE_SYMLINKS
    | protocol.DO_READDIRPLUS
    | protocol.MAX_PAGES
    | protocol.PARALLEL_DIROPS
)


def agree(device: int, more_features: int, is_shared: bool = False) -> None:
    request = os.read(device, BUFFER_SIZE)
    _, unique, _ = protocol.IN_HEADER.unpack_from(request)
    major, minor, read_ahead, offered = protocol.INIT_IN.unpack_from(request, protocol.BODY)
    if (major, minor) < (protocol.MAJOR, protocol.OLDEST_MINOR):
        raise UnsupportedError("mounts need Linux 5.1 or later; use `vhs restore` here")
    if offered & protocol.MORE_FEATURES:
        offered |= protocol.INIT_MORE_IN.unpack_from(request, protocol.BODY)[0] << 32
    more, features = divmod(offered & (_FEATURES | more_features), 1 << 32)
    features |= protocol.MORE_FEATURES * bool(more)
    pages = _MAX_READ // os.sysconf("SC_PAGE_SIZE")
    # Where many sandboxes share a mount, one's reads that wait for the store must leave room for the others'.
    background = _SHARED_BACKGROUND_REQUESTS if is_shared else _BACKGROUND_REQUESTS
    limits = (background, background, _MAX_WRITE, 1, pages, more, bool(more))
    reply = protocol.INIT_OUT.pack(protocol.MAJOR, protocol.MINOR, read_ahead, features, *limits)
    os.write(device, protocol.OUT_HEADER.pack(protocol.OUT_HEADER.size + len(reply), 0, unique) + reply)


def register_backing(device: int, file: int) -> int:
    """Give the ID by which a server can pass a node through to a file. The kernel keeps it for the mount."""
    return int(fcntl.ioctl(device, protocol.OPEN_BACKING, bytearray(protocol.BACKING.pack(file))))
