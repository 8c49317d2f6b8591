"""The choice of packs to compact."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Set
from itertools import compress

from vhs.context import Call
from vhs.errors import DamagedError, VhsError
from vhs.format.records import Frame
from vhs.manifest.occupancy import Occupancy
from vhs.packs.chunk_mover import ChunkReader
from vhs.packs.chunk_sets import Needs, is_whole, stored_share, without_duplicates
from vhs.packs.fetcher import Fetcher, read_index

_MOSTLY_DEAD = 1 / 2
_TOLERATED = 1 / 20  # The dead share of all packs together.
_INDEX_BYTES = 128  # About what a pack takes beside its frames,
_INDEX_SHARE = 1 / 1000  # and what that grows by.


def live_data(occupancy: Occupancy) -> Counter[bytes]:
    """Count the stored bytes of the chunks in use, by pack. Only the best copy of a chunk counts."""
    live: Counter[bytes] = Counter()
    for frame, chunks in without_duplicates(occupancy.needs).items():
        live[frame.pack] += stored_share(frame, chunks)
    return live


def wasteful(occupancy: Occupancy, sizes: Mapping[bytes, int], chosen: Set[bytes]) -> set[bytes]:
    """Add to `chosen` each mostly dead pack, and then the deadest until little waste is left."""
    data, leaving = live_data(occupancy), set(chosen)
    while True:
        # Moving data makes the pages that point to it dead as well.
        live = data + occupancy.page_bytes(leaving)
        dead = {
            pack: max(0, size * (1 - _INDEX_SHARE) - _INDEX_BYTES - live[pack]) / max(size, 1)
            for pack, size in sizes.items()
            if pack not in leaving
        }
        excess = sum(dead[pack] * sizes[pack] for pack in dead) - live.total() * _TOLERATED
        more = set()
        for pack in sorted(dead, key=dead.__getitem__, reverse=True):
            if dead[pack] >= _MOSTLY_DEAD or (excess > 0 and dead[pack] > _TOLERATED):
                more.add(pack)
                excess -= dead[pack] * sizes[pack]
        if not more:
            return leaving
        leaving |= more


def with_dead_bytes(call: Call, occupancy: Occupancy, packs: Iterable[bytes]) -> set[bytes]:
    """Find the packs whose frames hold even one byte that no snapshot uses."""
    spans: dict[Frame, set[tuple[int, int]]] = defaultdict(set)
    for ref in occupancy.pages:
        spans[ref.frame].add((ref.frame_offset, ref.length))
    sliced: Needs = {}
    for frame, chunks in occupancy.needs.items():
        if all(is_whole(chunk, used) for chunk, used in chunks.items()):
            spans[frame].update((chunk.at, chunk.length) for chunk in chunks)
        else:
            sliced[frame] = chunks
    clean = sliced.keys() | {frame for frame, used in spans.items() if _cover(used, frame.plain)}

    def is_dirty(pack: bytes) -> bool:
        try:
            return any(indexed.frame not in clean for indexed in read_index(call.repo, pack))
        except DamagedError:
            return True

    packs = list(packs)
    dirty = set(compress(packs, call.map_io(is_dirty, packs)))
    # Only a sliced chunk's own bytes show whether it has been redacted down to what is used now.
    undecided = set(packs) - dirty
    sliced = {frame: chunks for frame, chunks in sliced.items() if frame.pack in undecided}
    unreadable: dict[bytes, VhsError] = {}
    reader = ChunkReader(Fetcher(call, cached=False), redact=True, damaged=unreadable)
    dirty.update(
        checked.frame.pack for checked in reader.read(sliced, compress=False) if not checked.unchanged
    )
    return dirty | unreadable.keys()


def _cover(spans: Iterable[tuple[int, int]], length: int) -> bool:
    end = 0
    for start, size in sorted(spans):
        if start > end:
            return False
        end = max(end, start + size)
    return end == length
