"""File data that arrives in memory: cut on the calling thread, then hashed and compressed on the pool."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from vhs import _core
from vhs.context import Host
from vhs.runtime.job import Tasks

_PIECE = 1 << 20
_BLOCK = 64 << 10  # The chunker's: pieces end at its multiples.


class Intake:
    """The receiver of one save's files, one after another, from one thread."""

    def __init__(
        self, host: Host, tasks: Tasks, chunks: _core.Intake, store: Callable[[_core.Batch], None]
    ) -> None:
        self._host, self._tasks, self._chunks, self._store = host, tasks, chunks, store
        self._extents = 0
        self._idle: list[_core.Batch] = []  # The pool's threads append; only the calling thread pops.
        self._batch = _core.Batch()
        self._room = self._batch_size = chunks.begin(self._batch)

    def store(
        self,
        read: Callable[[int], bytes],
        size: int,
        regions: Iterable[tuple[int, int]] | None = None,
        count_zeros: Callable[[int], None] = lambda _: None,
    ) -> tuple[int, int]:
        """Store a file that `read` gives in exact amounts, and return the range of its extents.

        A sparse one has data only in `regions`, each an offset and a length. `count_zeros` is told how
        many bytes of its holes have to be made up.
        """
        first = self._extents
        if regions is None and size <= _PIECE:
            self._add(read(size), 0, last=True)
        else:
            self._store_regions(read, [(0, size)] if regions is None else regions, size, count_zeros)
        return first, self._extents

    def store_to_end(self, read: Callable[[int], bytes], is_image: bool = False) -> tuple[int, int]:
        """Store a file of unknown size, of which `read` gives less than it is asked for only at the end."""
        first, start, rest = self._extents, 0, b""
        block = read(_PIECE)
        while block:
            self._tasks.check()
            piece, block = rest + block, read(_PIECE) if len(block) == _PIECE else b""
            consumed = self._add(piece, start, last=not block, is_image=is_image)
            start, rest = start + consumed, piece[consumed:]
        return first, self._extents

    def _store_regions(
        self,
        read: Callable[[int], bytes],
        regions: Iterable[tuple[int, int]],
        size: int,
        count_zeros: Callable[[int], None],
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
                count_zeros(block_end - end)
                append(bytes(block_end - end))
                cut()
                start = end = stop - stop % _BLOCK
            while end < stop:
                count = min(stop - end, _PIECE - end % _PIECE)
                count_zeros(count)
                append(bytes(count))
                if end % _PIECE == 0:
                    cut()

        for offset, length in regions:
            if length:
                pass_hole(offset)
            while length and end < offset + length:
                append(read(min(offset + length - end, _PIECE - end % _PIECE)))
                if end % _PIECE == 0:
                    cut()
        pass_hole(size)
        if start < size:
            cut()

    def _add(self, piece: bytes, offset: int, last: bool, is_image: bool = False) -> int:
        if len(piece) > self._room:
            self._hand_over()
        consumed, self._extents = self._chunks.add(self._batch, piece, offset, last, is_image)
        self._room -= consumed
        return consumed

    def finish(self) -> int:
        """Wait until every frame is placed, and return the oldest stamp relied on."""
        self._hand_over()
        self._tasks.wait()
        self._idle.clear()
        return self._chunks.finish()

    def _hand_over(self) -> None:
        batch, budget = self._batch, self._host.downloads

        def store() -> None:
            self._store(batch)
            self._idle.append(batch)

        self._tasks.check()
        budget.take(self._batch_size, self._tasks.check)
        self._tasks.start(self._host.cpu, store, lambda: budget.give_back(self._batch_size))
        self._batch = self._idle.pop() if self._idle else _core.Batch()
        self._room = self._chunks.begin(self._batch)
