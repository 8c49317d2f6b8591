"""Blocks and inodes held back in the state folder, for recovering a stopped mount on a full disk."""

from __future__ import annotations

import os
from contextlib import suppress

from vhs.arguments.host_paths import state_folder
from vhs.mount.state.places import has_folders, mounts_folder

# In pieces, so that what one recovery leaves can be taken again for the next.
_PIECES = 16
_PIECE_BYTES = 128 << 10


def _pieces() -> list[str]:
    folder = state_folder()
    return [f"{folder}/.reserve-{number}" for number in range(_PIECES)]


def build() -> None:
    """Take as much of the reserve as there is room for. Processes race for it without a lock."""
    with suppress(OSError):
        pieces = _pieces()
        with suppress(FileNotFoundError):
            # Pieces come in order and go in reverse, so what is cut short or overtaken lacks an end.
            if all(os.lstat(end).st_size >= _PIECE_BYTES for end in (pieces[0], pieces[-1])):
                return
        for piece in pieces:
            file = os.open(piece, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600)
            try:
                if os.fstat(file).st_size < _PIECE_BYTES:
                    os.posix_fallocate(file, 0, _PIECE_BYTES)
            finally:
                os.close(file)


def release() -> None:
    for piece in reversed(_pieces()):
        with suppress(OSError):
            os.unlink(piece)


def settle(refill: bool) -> None:
    """Give the reserve up if the last mount has gone, or else `refill` it from the room that one left."""
    with suppress(OSError):
        if not has_folders(mounts_folder()):
            release()
        elif refill:
            build()
