"""Storing the data of members: cut on the calling thread, then hashed and compressed on the pool."""

from __future__ import annotations

from collections.abc import Iterable

from vhs import _core
from vhs.archive.limits import Limits
from vhs.archive.streams import Reader
from vhs.archive.tar.reader import TarReader
from vhs.format.packs import DATA
from vhs.runtime.job import Tasks
from vhs.save.save import Attempt

_PIECE = 1 << 20
_BLOCK = 64 << 10  # The chunker's: pieces end at its multiples.


class Ingest:
    """With `only_live`, cached hints into other packs are ignored, as those can make a save start again."""

    def __init__(self, attempt: Attempt, tasks: Tasks, only_live: bool) -> None:
        self._repo = attempt.call.repo
        self._packs = attempt.packs
        self._tasks = tasks
        self._intake = _core.Intake(self._repo.protection.hasher, self._repo.protection.gear)
        self._claim = attempt.reuse.claimer(self._intake, only_live=only_live)
        self._extents = 0
        self._idle: list[_core.Batch] = []  # The pool's threads append; only the calling thread pops.
        self._batch = _core.Batch()
        self._room = self._batch_size = self._intake.begin(self._batch)

    def store(self, tar: TarReader, limits: Limits) -> tuple[int, int]:
        """Read the current member's data, and return the range of its extents."""
        first = self._extents
        if tar.holes:
            self._store_regions(tar.reader, tar.holes, tar.holes.size, limits)
        elif tar.stored <= _PIECE:
            self._add(tar.reader.read(tar.stored), 0, last=True)
        else:
            self._store_regions(tar.reader, [(0, tar.stored)], tar.stored, limits)
        return first, self._extents

    def _store_regions(
        self, reader: Reader, regions: Iterable[tuple[int, int]], size: int, limits: Limits
    ) -> None:
        parts: list[bytes] = []  # The file's bytes from `start` to `end`, not yet cut.
        start = end = 0

        def append(data: bytes) -> None:
            nonlocal end
            parts.append(data)
            end += len(data)

        def cut() -> None:
            nonlocal start, parts
            piece = b"".join(parts)
            consumed = self._add(piece, start, last=end == size)
            start, parts = start + consumed, [piece[consumed:]]

        def pass_hole(stop: int) -> None:
            nonlocal start, end
            # One whole block of zeros ends a chunk, so further ones need not be looked at.
            block_end = end + -end % _BLOCK + _BLOCK
            if block_end < stop and size > _core.MAX_CHUNK:
                limits.count_unpacked(block_end - end)
                append(bytes(block_end - end))
                cut()
                start = end = stop - stop % _BLOCK
            while end < stop:
                count = min(stop - end, _PIECE - end % _PIECE)
                limits.count_unpacked(count)
                append(bytes(count))
                if end % _PIECE == 0:
                    cut()

        for offset, length in regions:
            if length:
                pass_hole(offset)
            while length and end < offset + length:
                append(reader.read(min(offset + length - end, _PIECE - end % _PIECE)))
                if end % _PIECE == 0:
                    cut()
        pass_hole(size)
        if start < size:
            cut()

    def _add(self, piece: bytes, offset: int, last: bool) -> int:
        if len(piece) > self._room:
            self._hand_over()
        consumed, self._extents = self._intake.add(self._batch, piece, offset, last)
        self._room -= consumed
        return consumed

    def _hand_over(self) -> None:
        batch, budget = self._batch, self._repo.host.downloads

        def claim() -> None:
            for index, plain in self._claim(batch):
                pack, offset, stored, _ = self._packs.add(plain, DATA)
                self._intake.place_frame(index, pack, offset, stored)
            self._idle.append(batch)

        self._tasks.check()
        budget.take(self._batch_size, self._tasks.check)
        self._tasks.start(self._repo.host.cpu, claim, lambda: budget.give_back(self._batch_size))
        self._batch = self._idle.pop() if self._idle else _core.Batch()
        self._room = self._intake.begin(self._batch)

    def finish(self) -> tuple[_core.Intake, int]:
        """Wait until every frame is placed. Return the extents, and the oldest stamp relied on."""
        self._hand_over()
        self._tasks.wait()
        self._idle.clear()
        return self._intake, self._intake.finish()
