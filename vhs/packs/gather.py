"""The move of one manifest's chunks into new frames. C does all that is done for each chunk."""

from __future__ import annotations

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Set
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from vhs import _core
from vhs.cache.frames import Stored
from vhs.context import Call
from vhs.errors import DamagedError
from vhs.format import frames
from vhs.format.packs import DATA
from vhs.format.records import Extent, Frame
from vhs.format.redaction import merged
from vhs.packs.chunk_mover import ChunkReader, windows
from vhs.packs.chunk_sets import Chunk
from vhs.packs.fetcher import Fetcher
from vhs.packs.writer import PackWriter

_PAGE = 4096
_TASK_BYTES = 2 << 20
_MOST_JOINED = 8  # Times a frame's size, in frames that it is made of: a sliced chunk keeps its length.


class _Use(NamedTuple):
    """What the manifest uses of a frame."""

    frame: Frame
    number: int
    size: int
    is_paged: bool


class _Move(NamedTuple):
    """The arguments of `_core.Gather.place`."""

    number: int
    to: Frame
    start: int
    left_at: bytes


class Gather:
    """The chunks that some leaves use. For one thread, and not one of the pools."""

    def __init__(self, call: Call, leaves: Iterable[_core.Table]) -> None:
        self._call, self._source, self._chunks = call, Fetcher(call), _core.Gather()
        # The overwritten parts of sliced chunks compress to nothing once they are redacted.
        self._reader = ChunkReader(self._source, redact=True, damaged={})
        for leaf in leaves:
            self._chunks.add(leaf)
        listed = enumerate(self._chunks.frames())
        self._uses = [_Use(Frame(*frame), number, size, paged) for number, (frame, size, paged) in listed]
        self._levels: dict[bytes, int] = {}  # By pack.

    def slack(self, in_all: int) -> Counter[bytes]:
        """Count, by pack, the stored bytes that a restore would fetch and not use.

        What was blanked of a redacted chunk is unused and takes no room, and only decoding would tell
        its size. So the frames that have such chunks share what the others leave of the estimate `in_all`.
        """
        known, at_most = Counter[bytes](), Counter[bytes]()
        for frame, _, size, is_paged in self._uses:
            is_redacted = is_paged and frame.plain % _PAGE  # Each has a trailer.
            (at_most if is_redacted else known)[frame.pack] += (
                frame.stored * (frame.plain - size) // frame.plain
            )
        share = min(1, max(0, in_all - known.total()) / (at_most.total() + 1))
        return known + Counter({pack: int(size * share) for pack, size in at_most.items()})

    def move(self, leaving: Set[bytes], packs: PackWriter) -> None:
        """Move all out of some packs, checking each chunk against its ID. A damaged frame stays."""
        call, moving = self._call, {use.frame: use for use in self._uses if use.frame.pack in leaving}
        done, total = 0, sum(frame.stored for frame in moving)
        call.phase("compact", "bytes", lambda: (done, total))
        for fetched in self._reader.fetch(sorted(moving)):
            self._match_levels(fetched)
            groups = _groups(moving[frame] for frame in fetched)
            tasks = windows(groups, lambda group: sum(use.frame.plain for use in group), _TASK_BYTES)
            for moves in call.map(call.host.cpu, partial(self._write_all, fetched, packs), tasks):
                for move in moves:
                    self._chunks.place(*move)
            done += sum(frame.stored for frame in fetched)

    def placement(self, leaf: int) -> tuple[bytes, bytes]:
        """Encode the placement and usage that a leaf has now, by its number among those given."""
        return self._chunks.placement(leaf)

    def _match_levels(self, fetched: Stored) -> None:
        """Find the level of each new pack, from its largest compressed frame."""
        overhead = self._call.repo.protection.overhead
        for frame in sorted(fetched, key=lambda frame: -frame.plain):
            if frame.pack not in self._levels and (length := frame.stored - overhead) < frame.plain:
                with suppress(DamagedError):
                    plain = self._source.decode(frame, fetched[frame])
                    self._levels[frame.pack] = frames.matching_level(plain, length)

    def _write_all(self, fetched: Stored, packs: PackWriter, groups: list[list[_Use]]) -> list[_Move]:
        return [move for group in groups for move in self._write(fetched, packs, group)]

    def _write(self, fetched: Stored, packs: PackWriter, group: list[_Use]) -> list[_Move]:
        """Make one frame of what is used of several."""
        joined, places = bytearray(), []
        for use in group:
            start = len(joined)
            try:
                places.append((use.number, start, self._take(use, fetched[use.frame], joined)))
            except DamagedError:
                del joined[start:]
        if not places:
            return []
        level = max(self._levels.get(use.frame.pack, frames.DEFAULT_LEVEL) for use in group)
        to = packs.add_compressed(frames.compress(memoryview(joined), level), len(joined), DATA)
        return [_Move(number, to, start, left_at) for number, start, left_at in places]

    def _take(self, use: _Use, stored: bytes | memoryview, joined: bytearray) -> bytes:
        """Append a frame's chunks. Give a place for each extent whose chunk is sliced or redacted."""
        plain = memoryview(self._source.decode(use.frame, stored))
        taken, left = self._chunks.take(use.number, plain, self._call.repo.protection.hasher)
        joined += taken
        used: dict[Chunk, list[tuple[int, int]]] = defaultdict(list)
        chunks = []
        for extent in map(Extent._make, left):
            chunks.append(chunk := Chunk(extent.frame_offset, extent.chunk_length, extent.chunk_id))
            used[chunk].append((extent.skip, extent.skip + extent.length))
        places = {}
        for chunk, ranges in used.items():
            places[chunk] = len(joined)
            joined += self._reader.piece(use.frame, plain, chunk, merged(ranges)).data
            if len(joined) > _core.MAX_FRAME:
                raise DamagedError("a frame's chunks overlap")
        if len(joined) > _core.MAX_FRAME:
            raise DamagedError("a frame is too large to be joined")
        return array("I", map(places.__getitem__, chunks)).tobytes()


def _groups(uses: Iterable[_Use]) -> Iterator[list[_Use]]:
    """Group neighbouring frames of which enough is used for a new one."""
    group: list[_Use] = []
    size = plain = 0
    for use in uses:
        if group and use.is_paged != group[0].is_paged:
            yield group
            group, size, plain = [], 0, 0
        group.append(use)
        size, plain = size + use.size, plain + use.frame.plain
        enough = frames.IMAGE_FRAME_SIZE if use.is_paged else frames.FRAME_SIZE
        if size >= enough * 3 // 4 or plain >= enough * _MOST_JOINED:
            yield group
            group, size, plain = [], 0, 0
    if group:
        yield group
