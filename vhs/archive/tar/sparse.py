"""The maps of sparse members, in each of GNU's four formats. What is malformed raises `ValueError`."""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Iterator

from vhs.archive.streams import Reader
from vhs.archive.tar.header import BLOCK, number, padding
from vhs.archive.tar.pax import Records, decimal

MAX_REGIONS = 1 << 22

PREFIX = b"GNU.sparse."
NAME, MAP, REAL_SIZE = PREFIX + b"name", PREFIX + b"map", PREFIX + b"realsize"
MAJOR, MINOR = PREFIX + b"major", PREFIX + b"minor"
REPEATED = (PREFIX + b"offset", PREFIX + b"numbytes")  # Version 0.0 has these in turn, for MAP.

_FIELD = 12


class SparseMap:
    """A file's length, and the offset and length of each region of data in it."""

    def __init__(self, size: int, numbers: Iterable[int]) -> None:
        self.size = size
        self._numbers = array("Q")
        for value in numbers:
            if not 0 <= value <= size < 1 << 63:
                raise ValueError("its map of holes reaches past its end")
            if len(self._numbers) == 2 * MAX_REGIONS:
                raise ValueError(f"it has over {MAX_REGIONS:,} holes")
            self._numbers.append(value)

    def __iter__(self) -> Iterator[tuple[int, int]]:
        return zip(self._numbers[::2], self._numbers[1::2], strict=False)

    def check(self, stored: int) -> None:
        end = 0
        for offset, length in self:
            if offset < end:
                raise ValueError("its map of holes is out of order")
            end, stored = offset + length, stored - length
        if stored or end > self.size or len(self._numbers) % 2:
            raise ValueError("its map of holes does not fit its data")


def read_old_map(header: bytes, reader: Reader) -> SparseMap:
    """Read a map from the header and from the blocks after it, which the member's size leaves out."""

    def numbers() -> Iterator[int]:
        fields, more = header[386:482], header[482]
        while True:
            for at in range(0, len(fields), 2 * _FIELD):
                if fields[at]:
                    yield number(fields[at : at + _FIELD])
                    yield number(fields[at + _FIELD : at + 2 * _FIELD])
            if not more:
                return
            block = reader.read(BLOCK)
            fields, more = block[:504], block[504]

    return SparseMap(number(header[483:495]), numbers())


def read_pax_map(records: Records, reader: Reader) -> SparseMap | None:
    """Read a member's map, if it has one: from its records, or in version 1.0 from the start of its data."""
    size = records.get(REAL_SIZE) or records.get(PREFIX + b"size")
    if size is None:
        return None
    if records.get(MAJOR, b"0") == b"0":
        return SparseMap(decimal(size), map(decimal, filter(None, records.get(MAP, b"").split(b","))))
    if (records[MAJOR], records.get(MINOR)) != (b"1", b"0"):
        raise ValueError("it is sparse in a format that vhs does not know")

    def lines() -> Iterator[bytes]:
        rest = b""
        while len(rest) < BLOCK:
            *whole, rest = (rest + reader.read(BLOCK)).split(b"\n")
            yield from whole
        yield rest

    numbers = map(decimal, lines())
    return SparseMap(decimal(size), (next(numbers) for _ in range(2 * next(numbers))))


def encode_map(regions: list[tuple[int, int]]) -> bytes:
    """Encode a map in version 1.0."""
    text = b"%d\n" % len(regions) + b"".join(b"%d\n%d\n" % region for region in regions)
    return text + bytes(padding(len(text)))
