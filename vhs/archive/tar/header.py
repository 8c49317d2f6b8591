"""The 512-byte header that every form of tar shares."""

from __future__ import annotations

import stat
import struct
from typing import NamedTuple

BLOCK = 512
POSIX_MAGIC = b"ustar\x0000"

HARD_LINK, PAX_LOCAL, PAX_GLOBAL = b"1", b"x", b"g"
FILE_TYPES = {
    b"0": stat.S_IFREG,
    b"2": stat.S_IFLNK,
    b"3": stat.S_IFCHR,
    b"4": stat.S_IFBLK,
    b"5": stat.S_IFDIR,
    b"6": stat.S_IFIFO,
}

_LAYOUT = struct.Struct("100s8s8s8s12s12s8sc100s8s64x8s8s155s12x")
_CHECKSUM = slice(148, 156)
_BLANK_CHECKSUM = b" " * 8


class Header(NamedTuple):
    """The fields as they are written, less the names of the owners."""

    name: bytes
    mode: bytes
    uid: bytes
    gid: bytes
    size: bytes
    mtime: bytes
    checksum: bytes
    kind: bytes
    link: bytes
    magic: bytes
    major: bytes
    minor: bytes
    prefix: bytes

    @staticmethod
    def decode(block: bytes) -> Header:
        return Header._make(_LAYOUT.unpack(block))

    def encode(self) -> bytes:
        block = _LAYOUT.pack(*self)
        return b"%b%06o\0 %b" % (block[: _CHECKSUM.start], _sum_of(block), block[_CHECKSUM.stop :])


def _sum_of(block: bytes) -> int:
    # Most of a header is zeros, and dropping them is far quicker than adding them.
    return sum(block.translate(None, b"\0")) - sum(block[_CHECKSUM]) + sum(_BLANK_CHECKSUM)


def is_header(block: bytes) -> bool:
    try:
        written = number(block[_CHECKSUM])
    except ValueError:
        return False
    if len(block) != BLOCK:
        return False
    unsigned = _sum_of(block)
    # Some old writers added the bytes as signed.
    return written == unsigned or 0 < written == unsigned - 256 * sum(byte > 127 for byte in block)


def text(field: bytes) -> bytes:
    return field.partition(b"\0")[0]


def number(field: bytes) -> int:
    """Parse a field in octal, or in GNU's base 256. Raises `ValueError`."""
    if field[:1] == b"\xff":
        return int.from_bytes(field, "big", signed=True)
    if field[:1] == b"\x80":
        return int.from_bytes(field[1:], "big")
    digits = field.strip(b" \0") or b"0"
    if not digits.isdigit():
        raise ValueError("a number is not octal")
    return int(digits, 8)


def padding(size: int) -> int:
    return -size % BLOCK
