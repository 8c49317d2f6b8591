"""Drive the core's steps to their end on one thread, with no repository."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from vhs import _core
from vhs.cache.stats import trust_of
from vhs.format.protection import Protection

Origins = list[tuple[bytes, int, int]]
PACK = b"p" * 16
HASHER = Protection().hasher


class Captured(NamedTuple):
    table: _core.Table
    # The plain bytes of each new frame, by its offset in `PACK`.
    frames: dict[int, bytes]
    listing: tuple[bytes, bytes]


@contextmanager
def opened(directory: Path) -> Iterator[Origins]:
    file = os.open(directory, os.O_RDONLY)
    try:
        yield [(b"", file, trust_of(file))]
    finally:
        os.close(file)


def walk(origins: Origins, listing: tuple[bytes, bytes] = (b"", b"")) -> _core.Walk:
    walking = _core.Walk(origins, *listing, True, [], b"")
    while walking.step():
        pass
    return walking


def capture(origins: Origins) -> Captured:
    walked, table, batch = walk(origins), _core.Table(), _core.Batch()
    capturing = _core.Capture(walked, table, HASHER, Protection.gear)
    frames: dict[int, bytes] = {}
    offset, more = 0, True
    while more:
        more = capturing.fill(batch)
        for index, plain in capturing.claim(batch, [], b"", b"", 0):
            capturing.place_frame(index, PACK, offset, len(plain))
            frames[offset] = bytes(plain)
            offset += len(plain)
        more = more or capturing.next_round()
    capturing.finish()
    nodes, names = map(bytes, walked.listing())
    return Captured(table, frames, (nodes, names))
