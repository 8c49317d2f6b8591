"""The placement half of a leaf, encoded by itself. cext/manifest/page_decode.c reads the result."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache

from vhs.format import wire
from vhs.format.records import Extent, Frame

Spot = tuple[Frame, int]  # A frame, and where in its decoded bytes a chunk starts.

# The same frames, and in an image the same offsets, come up in leaf after leaf.
_number = lru_cache(4096)(wire.number)


def encode_placement(extents: Iterable[tuple[Extent, Spot]]) -> tuple[bytes, bytes]:
    """Encode a leaf's placement and usage, given each of its extents in order with where it now lies."""
    used: dict[bytes, int] = {}
    frames: dict[Frame, bytes] = {}
    locations: list[bytes] = []
    for extent, (frame, at) in extents:
        if frame not in frames:
            frames[frame] = wire.number(len(frames))
        locations += frames[frame], _number(at)
        used[frame.pack] = used.get(frame.pack, 0) + -(-extent.length * frame.stored // frame.plain)
    numbers = {pack: number for number, pack in enumerate(used)}
    rows = (b"".join(map(_number, (numbers[pack], *place))) for pack, *place in frames)
    usage = b"".join(pack + size.to_bytes(8, "little") for pack, size in used.items())
    return wire.sequence(used) + wire.sequence(rows) + b"".join(locations), usage
