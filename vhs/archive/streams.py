"""Buffered readers over streams of blocks, and the error for a bad archive."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator

BLOCK_SIZE = 1 << 20


class BadArchiveError(Exception):
    """Why an archive is refused. Whoever knows the archive's name turns this into a `VhsError`."""


def cut_short() -> BadArchiveError:
    return BadArchiveError("it is cut short; fetch or make it again")


class Reader:
    """A stream that can be peeked into to any depth. `position` counts the bytes consumed. For one thread."""

    def __init__(self, blocks: Iterable[bytes]) -> None:
        self._blocks = filter(None, blocks)
        self._buffer = b""
        self._at = 0
        self.position = 0

    def _next_block(self) -> bytes:
        return next(self._blocks, b"")

    def peek(self, count: int) -> bytes:
        """Return the next `count` bytes, or fewer at the end, without consuming them."""
        if (held := len(self._buffer) - self._at) < count:
            parts = [self._buffer[self._at :]] if held else []
            while held < count and (block := self._next_block()):
                parts.append(block)
                held += len(block)
            self._buffer, self._at = b"".join(parts), 0
        return self._buffer[self._at : self._at + count]

    def read(self, count: int) -> bytes:
        """Read exactly `count` bytes."""
        data = self.peek(count)
        if len(data) < count:
            raise cut_short()
        self._at += count
        self.position += count
        return data

    def read_some(self, most: int = BLOCK_SIZE) -> bytes:
        """Read whatever is at hand, which is nothing only at the end."""
        if self._at == len(self._buffer):
            self._buffer, self._at = self._next_block(), 0
        return self.read(min(most, len(self._buffer) - self._at))

    def blocks(self, count: int) -> Iterator[bytes]:
        """Read exactly `count` bytes, in parts."""
        while count:
            if not (block := self.read_some(count)):
                raise cut_short()
            count -= len(block)
            yield block

    def rest(self) -> Iterator[bytes]:
        return iter(self.read_some, b"")

    def skip(self, count: int) -> None:
        for _ in self.blocks(count):
            pass


class RangeReader(Reader):
    """A reader of part of a borrowed file. Skipping reads nothing."""

    def __init__(self, file: int, start: int, size: int) -> None:
        super().__init__(())
        self._file = file
        self._next = start
        self._end = start + size

    def _next_block(self) -> bytes:
        block = os.pread(self._file, min(BLOCK_SIZE, self._end - self._next), self._next)
        self._next += len(block)
        return block

    def skip(self, count: int) -> None:
        held = min(count, len(self._buffer) - self._at)
        if count - held > self._end - self._next:
            raise cut_short()
        self._at += held
        self._next += count - held
        self.position += count
