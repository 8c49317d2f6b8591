"""The hunks of git's binary patches: a whole file, or a delta that keeps the start and end of another."""

import zlib
from bisect import bisect_left
from collections.abc import Callable, Iterator

from vhs import _core
from vhs.format import wire

_COPY = b"\xff"  # All four bytes of an offset follow, and all three of a length.
_MOST_COPIED, _MOST_INSERTED = 0xFFFFFF, 0x7F


def binary_hunk(old: bytes, new: bytes) -> bytes:
    """Give the hunk that makes `new` of `old`."""
    view, shorter = memoryview(old), min(len(old), len(new), _MOST_COPIED)
    head = _longest(shorter, lambda length: new.startswith(view[:length]))
    tail = _longest(shorter - head, lambda length: new.endswith(view[len(old) - length :]))
    if 2 * (head + tail) <= len(new):  # A delta breaks up the rest, which then compresses worse.
        return _hunk(b"literal", new)
    steps = *_copy(0, head), *_insert(new[head : len(new) - tail]), *_copy(len(old) - tail, tail)
    return _hunk(b"delta", b"".join([wire.number(len(old)), wire.number(len(new)), *steps]))


def _longest(most: int, matches: Callable[[int], bool]) -> int:
    return most if matches(most) else bisect_left(range(most), True, key=lambda at: not matches(at + 1))


def _copy(offset: int, length: int) -> Iterator[bytes]:
    if length:  # git would take 0 for 64 KiB.
        yield _COPY + offset.to_bytes(4, "little") + length.to_bytes(3, "little")


def _insert(data: bytes) -> Iterator[bytes]:
    for at in range(0, len(data), _MOST_INSERTED):
        yield bytes([len(piece := data[at : at + _MOST_INSERTED])]) + piece


def _hunk(kind: bytes, data: bytes) -> bytes:
    return b"%b %d\n%b\n" % (kind, len(data), _core.git_base85(zlib.compress(data, 1)))
