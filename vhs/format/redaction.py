"""The two forms that a stored chunk takes: intact, or redacted down to the ranges that slices still use.

A redacted chunk has zeros elsewhere, and is followed in its frame by the ranges that it keeps and a digest.
"""

from __future__ import annotations

import struct
from collections.abc import Iterable

from vhs.format.protection import Protection

Ranges = tuple[tuple[int, int], ...]  # Half-open, in order, and apart.
Use = tuple[int, int, bytes, int, int]  # A chunk's offset, length and ID; an extent's skip and length.

_DOMAIN = b"vhs redacted chunk"
_COUNT = struct.Struct("<I")
_RANGE = struct.Struct("<II")
_DIGEST_SIZE = 32


def merged(ranges: Iterable[tuple[int, int]]) -> Ranges:
    joined: list[tuple[int, int]] = []
    for start, stop in sorted(ranges):
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(stop, joined[-1][1])
        else:
            joined.append((start, stop))
    return tuple(joined)


def covers(kept: Ranges, start: int, stop: int) -> bool:
    return any(low <= start and stop <= high for low, high in kept)


def redacted_length(length: int, kept: Ranges) -> int:
    return length + _COUNT.size + len(kept) * _RANGE.size + _DIGEST_SIZE


def blanked(chunk: bytes | memoryview, kept: Ranges) -> bytes:
    data = bytearray(len(chunk))
    for start, stop in kept:
        data[start:stop] = chunk[start:stop]
    return bytes(data)


def redact(protection: Protection, chunk_id: bytes, chunk: bytes | memoryview, kept: Ranges) -> bytes:
    data = blanked(chunk, kept) + _COUNT.pack(len(kept)) + b"".join(_RANGE.pack(*item) for item in kept)
    return data + protection.digest(_DOMAIN + chunk_id + data)


def serves(protection: Protection, frame: bytes | memoryview, uses: Iterable[Use]) -> bool:
    """Tell whether a frame has the right bytes for every one of `uses`."""
    checked: dict[tuple[int, int, bytes], Ranges] = {}
    for at, chunk_length, chunk_id, skip, length in uses:
        if (chunk := (at, chunk_length, chunk_id)) not in checked:
            checked[chunk] = readable_ranges(protection, frame, *chunk)
        if not covers(checked[chunk], skip, skip + length):
            return False
    return True


def readable_ranges(
    protection: Protection, frame: bytes | memoryview, at: int, length: int, chunk_id: bytes
) -> Ranges:
    """Check the chunk at `at`. Return all of it if intact, what it keeps if redacted, and nothing if bad."""
    view = memoryview(frame)[at:]
    if protection.digest(view[:length]) == chunk_id:
        return ((0, length),)
    count = int.from_bytes(view[length : length + _COUNT.size], "little")
    end = length + _COUNT.size + count * _RANGE.size
    digest = view[end : end + _DIGEST_SIZE]
    if len(digest) < _DIGEST_SIZE or protection.digest(_DOMAIN + chunk_id + view[:end]) != digest:
        return ()
    kept: Ranges = tuple(_RANGE.iter_unpack(view[length + _COUNT.size : end]))
    # Only an intact chunk may stand for a whole one, so ranges that touch must not add up to it either.
    bounds = [bound for item in kept for bound in item]
    is_apart = bounds == sorted(set(bounds)) and max(bounds, default=0) <= length
    return kept if is_apart and not covers(kept, 0, length) else ()
