"""Numbers and strings, and the envelope that gives every structure a version, flags and a checksum."""

from __future__ import annotations

import struct
from collections.abc import Iterable

from xxhash import xxh3_64_intdigest

from vhs.errors import DamagedError, UnsupportedError

VERSION = 1
MAX_NUMBER = (1 << 64) - 1

_HEADER = struct.Struct("<4sHBB")
_CHECKSUM = struct.Struct("<Q")


def wrap(magic: bytes, body: bytes, required_flags: int = 0, optional_flags: int = 0) -> bytes:
    data = _HEADER.pack(magic, VERSION, required_flags, optional_flags) + body
    return data + _CHECKSUM.pack(xxh3_64_intdigest(data))


def checksum_of(wrapped: bytes) -> int:
    return int.from_bytes(wrapped[-_CHECKSUM.size :], "little")


def unwrap(magic: bytes, data: bytes, what: str, known_flags: int = 0) -> Reader:
    """Check an envelope and return a reader of its body. `what` names the structure in errors."""
    if len(data) < _HEADER.size + _CHECKSUM.size:
        raise DamagedError(f"{what} is {'cut short' if data else 'empty'}")
    found, version, required, optional = _HEADER.unpack_from(data)
    if found != magic or xxh3_64_intdigest(memoryview(data)[: -_CHECKSUM.size]) != checksum_of(data):
        raise DamagedError(f"{what} fails its checksum")
    if version != VERSION:
        raise UnsupportedError(
            f"{what} has format version {version}, and this vhs reads {VERSION}; upgrade vhs"
        )
    if required & ~known_flags:
        raise UnsupportedError(
            f"{what} uses a feature that this vhs lacks (flags {required:#x}); upgrade vhs"
        )
    return Reader(data[_HEADER.size : -_CHECKSUM.size], what, required, optional)


def number(value: int) -> bytes:
    if 0 <= value < 0x80:
        return value.to_bytes()
    if not 0 <= value <= MAX_NUMBER:
        raise OverflowError(f"{value} does not fit in 64 bits")
    out = bytearray()
    while value >= 0x80:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    out.append(value)
    return bytes(out)


def string(value: bytes) -> bytes:
    return number(len(value)) + value


def text(value: str) -> bytes:
    return string(value.encode())


def sequence(items: Iterable[bytes]) -> bytes:
    items = list(items)
    return number(len(items)) + b"".join(items)


class Reader:
    """A cursor over untrusted bytes. Whatever does not fit is a `DamagedError`."""

    def __init__(self, data: bytes, what: str, flags: int = 0, optional_flags: int = 0) -> None:
        self.flags, self.optional_flags = flags, optional_flags
        self._data = data
        self._what = what
        self._at = 0

    def malformed(self, reason: str) -> DamagedError:
        return DamagedError(f"{self._what} is malformed: {reason}")

    def at_end(self) -> bool:
        return self._at == len(self._data)

    def fixed(self, length: int) -> bytes:
        start, self._at = self._at, self._at + length
        if self._at > len(self._data):
            raise self.malformed("it ends too soon")
        return self._data[start : self._at]

    def number(self) -> int:
        value = 0
        for shift in range(0, 64, 7):
            if self._at >= len(self._data):
                raise self.malformed("it ends too soon")
            byte = self._data[self._at]
            self._at += 1
            value |= (byte & 0x7F) << shift
            if byte < 0x80 and value <= MAX_NUMBER:
                return value
        raise self.malformed("a number is too large")

    def string(self) -> bytes:
        return self.fixed(self.number())

    def text(self) -> str:
        try:
            return self.string().decode()
        except UnicodeDecodeError:
            raise self.malformed("a text is not UTF-8") from None

    def count(self, most: int = MAX_NUMBER) -> range:
        """Read the length of a sequence, and return a range to loop over."""
        count = self.number()
        if count > len(self._data) - self._at:
            raise self.malformed("it ends too soon")
        if count > most:
            raise self.malformed(f"a list has over {most:,} items")
        return range(count)
