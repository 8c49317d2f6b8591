"""Receipts: what a copy that has not yet committed has put in each of its packs."""

from __future__ import annotations

from vhs import _core
from vhs.format import wire
from vhs.format.records import Frame
from vhs.value import Value

_MAGIC = b"VHSK"
_CHUNK_ID_SIZE = 32

Row = tuple[int, int, bytes]  # An intact chunk's offset in its frame, its length and its ID.


class Receipt(Value):
    stamp: int  # A gc epoch from before the pack was uploaded.
    frames: dict[Frame, list[Row]]

    def encode(self) -> bytes:
        frames = (
            b"".join(map(wire.number, frame[1:]))
            + wire.sequence(wire.number(at) + wire.number(length) + chunk_id for at, length, chunk_id in rows)
            for frame, rows in self.frames.items()
        )
        return wire.wrap(_MAGIC, wire.number(self.stamp) + wire.sequence(frames))

    @staticmethod
    def decode(pack: bytes, data: bytes, what: str) -> Receipt:
        reader = wire.unwrap(_MAGIC, data, what)
        stamp, frames = reader.number(), {}
        for _ in reader.count():
            frame = Frame(pack, reader.number(), reader.number(), reader.number())
            rows = [(reader.number(), reader.number(), reader.fixed(_CHUNK_ID_SIZE)) for _ in reader.count()]
            fits = 0 < frame.stored <= _core.MAX_FRAME and 0 < frame.plain <= _core.MAX_FRAME
            if not fits or frame.offset >> 32 or any(at + length > frame.plain for at, length, _ in rows):
                raise reader.malformed("a chunk lies outside its frame")
            frames[frame] = rows
        return Receipt(stamp=stamp, frames=frames)
