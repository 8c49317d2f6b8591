"""A pack's bytes: its frames, then an index of them in a zstd skippable frame."""

from __future__ import annotations

import struct
from collections.abc import Sequence

from xxhash import xxh3_64_intdigest

from vhs.errors import DamagedError
from vhs.format import wire
from vhs.format.layout import pack_key
from vhs.format.protection import Protection
from vhs.format.records import Frame
from vhs.value import Value

DATA, METADATA = 0, 1

_MAGIC = b"VHSI"
_SKIPPABLE_MAGIC = 0x184D2A56
_SKIPPABLE_HEADER = struct.Struct("<II")
_TRAILER = struct.Struct("<II")  # Where the skippable frame starts, and its whole length.
TRAILER_SIZE = _TRAILER.size


class IndexedFrame(Value):
    frame: Frame
    kind: int
    checksum: int  # Of the stored bytes.


def assemble(frames: Sequence[tuple[Frame, int, bytes]], protection: Protection) -> list[bytes]:
    """Build the parts of a pack, given each frame's place, kind and sealed bytes."""
    last = frames[-1][0]
    key, end = pack_key(last.pack), last.offset + last.stored
    parts = [stored for _, _, stored in frames]
    rows = (
        bytes([kind]) + wire.number(frame.stored) + wire.number(frame.plain) + _checksum(stored)
        for frame, kind, stored in frames
    )
    index = protection.seal(wire.wrap(_MAGIC, last.pack + wire.sequence(rows)), key, end)
    size = len(index) + _TRAILER.size
    footer = _SKIPPABLE_HEADER.pack(_SKIPPABLE_MAGIC, size) + index
    return [*parts, footer + _TRAILER.pack(end, _SKIPPABLE_HEADER.size + size)]


def _checksum(stored: bytes) -> bytes:
    return xxh3_64_intdigest(stored).to_bytes(8, "little")


def footer_length(tail: bytes) -> int:
    """How many of a pack's last bytes `decode_index` needs, given at least its last `TRAILER_SIZE`."""
    return int.from_bytes(tail[-4:], "little")


def decode_index(pack: bytes, tail: bytes, protection: Protection) -> list[IndexedFrame]:
    key = pack_key(pack)
    length = footer_length(tail)
    if not _SKIPPABLE_HEADER.size + _TRAILER.size <= length <= len(tail):
        raise DamagedError(f"{key} is cut short, or the end of its index is damaged")
    footer = tail[-length:]
    start, _ = _TRAILER.unpack(footer[-_TRAILER.size :])
    if _SKIPPABLE_HEADER.unpack_from(footer) != (_SKIPPABLE_MAGIC, length - _SKIPPABLE_HEADER.size):
        raise DamagedError(f"{key} is cut short, or the start of its index is damaged")
    index = protection.unseal(footer[_SKIPPABLE_HEADER.size : -_TRAILER.size], key, start)
    reader = wire.unwrap(_MAGIC, bytes(index), f"the index of {key}")
    if reader.fixed(len(pack)) != pack:
        raise reader.malformed("it belongs to another pack")
    frames, offset = [], 0
    for _ in reader.count():
        kind, frame = reader.fixed(1)[0], Frame(pack, offset, reader.number(), reader.number())
        checksum = int.from_bytes(reader.fixed(8), "little")
        frames.append(IndexedFrame(frame=frame, kind=kind, checksum=checksum))
        offset += frame.stored
    if offset != start:
        raise reader.malformed("its frames do not end where it starts")
    return frames
