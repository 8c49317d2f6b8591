"""Sets of stored chunks: those that some extents need, by place, and those that are at hand, by ID."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from vhs.format.leaf_placement import Spot
from vhs.format.records import Extent, Frame
from vhs.format.redaction import Ranges, covers, merged


class Chunk(NamedTuple):
    at: int  # In its frame.
    length: int
    id: bytes


Needs = dict[Frame, dict[Chunk, Ranges]]  # With the ranges of each chunk that are used.


def add_needs(needs: Needs, extents: Iterable[Extent]) -> None:
    for _, length, skip, chunk_length, chunk_id, frame, at in extents:
        chunks = needs.get(frame)  # type: ignore[call-overload]  # A `Frame` equals its plain tuple.
        if chunks is None:
            chunks = needs[Frame(*frame)] = {}
        chunk, used = Chunk(at, chunk_length, chunk_id), (skip, skip + length)
        chunks[chunk] = (used,) if length == chunk_length else merged((*chunks.get(chunk, ()), used))


def is_whole(chunk: Chunk, ranges: Ranges) -> bool:
    return ranges == ((0, chunk.length),)


def stored_share(frame: Frame, chunks: Iterable[Chunk]) -> int:
    """Estimate how many of a frame's stored bytes these chunks take."""
    return min(frame.stored, -(-sum(chunk.length for chunk in chunks) * frame.stored // frame.plain))


def without_duplicates(needs: Needs) -> Needs:
    """Leave out each chunk that an earlier frame has whole."""
    seen: set[bytes] = set()
    distinct: Needs = {}
    for frame, chunks in needs.items():
        for chunk, ranges in chunks.items():
            if chunk.id not in seen:
                distinct.setdefault(frame, {})[chunk] = ranges
                if is_whole(chunk, ranges):
                    seen.add(chunk.id)
    return distinct


class Holdings:
    """The places of chunks, by ID. One known only by slices may be redacted, so serves only those ranges."""

    def __init__(self) -> None:
        self._whole: dict[bytes, Spot] = {}
        self._partial: dict[bytes, dict[Spot, Ranges]] = {}

    def add(self, frame: Frame, chunk: Chunk, readable: Ranges) -> None:
        spot = frame, chunk.at
        if is_whole(chunk, readable):
            self._whole.setdefault(chunk.id, spot)
        else:
            spots = self._partial.setdefault(chunk.id, {})
            spots[spot] = merged((*spots.get(spot, ()), *readable))

    def update(self, held: Needs) -> None:
        for frame, chunks in held.items():
            for chunk, ranges in chunks.items():
                self.add(frame, chunk, ranges)

    def find(self, chunk_id: bytes, start: int, stop: int) -> Spot | None:
        if spot := self._whole.get(chunk_id):
            return spot
        spots = self._partial.get(chunk_id, {})
        return next((spot for spot, ranges in spots.items() if covers(ranges, start, stop)), None)

    def locate(self, extent: Extent) -> Spot | None:
        return self.find(extent.chunk_id, extent.skip, extent.skip + extent.length)

    def lacking(self, needs: Needs) -> Needs:
        rest: Needs = {}
        for frame, chunks in needs.items():
            for chunk, ranges in chunks.items():
                if not all(self.find(chunk.id, *used) for used in ranges):
                    rest.setdefault(frame, {})[chunk] = ranges
        return rest
