"""The pages that a server holds for an image, in a memory file that the keeper keeps for the next server.

The file has the word of the last failure, then a 16-bit length for each block, then each block in its place.
"""

from __future__ import annotations

import errno
import os
import struct
from collections.abc import Iterator, MutableMapping
from contextlib import suppress

from vhs.mount import system
from vhs.mount.blocks.written_blocks import BLOCK

_LENGTH = struct.Struct("<H")
_ABSENT, _LOST = 0, 0xFFFF
_LENGTHS, _DATA = 4096, 1 << 52


class HeldPages(MutableMapping[int, bytes | None]):
    """Pages by block number. None stands for one that is lost. For one thread at a time."""

    def __init__(self, file: int) -> None:
        self._file = file
        self._lengths = dict(self._stored_lengths())

    def _stored_lengths(self) -> Iterator[tuple[int, int]]:
        at = _LENGTHS
        try:
            while (at := os.lseek(self._file, at, os.SEEK_DATA)) < _DATA:
                lengths = _LENGTH.iter_unpack(os.pread(self._file, BLOCK, at).ljust(BLOCK, b"\0"))
                numbered = enumerate(lengths, (at - _LENGTHS) // _LENGTH.size)
                yield from ((block, length) for block, (length,) in numbered if length != _ABSENT)
                at += BLOCK
        except OSError as error:
            if error.errno != errno.ENXIO:
                raise

    @property
    def last_failure(self) -> bytes:
        return os.pread(self._file, _LENGTHS, 0).rstrip(b"\0")

    def note_failure(self) -> None:
        system.write_all(self._file, os.urandom(8).hex().encode(), 0)

    def is_intact(self, block: int) -> bool:
        return self._lengths.get(block, _LOST) != _LOST

    def __getitem__(self, block: int) -> bytes | None:
        length = self._lengths[block]
        return None if length == _LOST else os.pread(self._file, length, _DATA + block * BLOCK)

    def __setitem__(self, block: int, page: bytes | None) -> None:
        self._lengths[block] = _LOST
        with suppress(OSError):  # With no memory either, it is lost.
            if page:
                system.write_all(self._file, page, _DATA + block * BLOCK)
            self._store_length(block, length := len(page) if page else _LOST)
            self._lengths[block] = length

    def __delitem__(self, block: int) -> None:
        del self._lengths[block]
        self._store_length(block, _ABSENT)
        system.punch_hole(self._file, _DATA + block * BLOCK, BLOCK)

    def __contains__(self, block: object) -> bool:
        return block in self._lengths

    def __iter__(self) -> Iterator[int]:
        return iter(self._lengths)

    def __len__(self) -> int:
        return len(self._lengths)

    def _store_length(self, block: int, length: int) -> None:
        system.write_all(self._file, _LENGTH.pack(length), _LENGTHS + block * _LENGTH.size)
