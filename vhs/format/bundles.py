"""A `.vhs` bundle's bytes: a header, a repository's objects one after another, and an index of them."""

from __future__ import annotations

from typing import NamedTuple

from vhs.format import wire
from vhs.format.layout import SNAPSHOT_ID_SIZE
from vhs.value import Value

HEADER = wire.wrap(b"VHSB", b"")
SIGNATURE = HEADER[:4]
TRAILER_SIZE = 4  # The length of the index.
MAX_INDEX = 64 << 20

_INDEX_MAGIC = b"VHSX"
_CHECKSUM_SIZE = 8


class Place(NamedTuple):
    offset: int
    size: int
    checksum: int


class Base(NamedTuple):
    """The snapshot whose pages and chunks a thin bundle leaves out."""

    id: str
    time_ns: int


class BundleIndex(Value):
    snapshot_id: str
    base: Base | None
    objects: dict[str, Place]  # By key, in the order in which they lie.

    def encode(self) -> bytes:
        """Encode the index, followed by the trailer."""
        rows = (
            wire.text(key) + wire.number(size) + checksum.to_bytes(_CHECKSUM_SIZE, "little")
            for key, (_, size, checksum) in self.objects.items()
        )
        base = self.base and bytes.fromhex(self.base.id) + wire.number(self.base.time_ns)
        fields = bytes.fromhex(self.snapshot_id), wire.number(bool(base)), base or b"", wire.sequence(rows)
        index = wire.wrap(_INDEX_MAGIC, b"".join(fields))
        return index + len(index).to_bytes(TRAILER_SIZE, "little")

    @staticmethod
    def decode(data: bytes, start: int, what: str) -> BundleIndex:
        """Decode an index, less its trailer, that lies at offset `start` of its bundle."""
        reader = wire.unwrap(_INDEX_MAGIC, data, what)
        snapshot_id = reader.fixed(SNAPSHOT_ID_SIZE).hex()
        base = Base(reader.fixed(SNAPSHOT_ID_SIZE).hex(), reader.number()) if reader.number() else None
        objects, offset = {}, len(HEADER)
        for _ in reader.count():
            key, size = reader.text(), reader.number()
            if key in objects or not key.isprintable():
                raise reader.malformed("a key is invalid or repeated")
            objects[key] = Place(offset, size, int.from_bytes(reader.fixed(_CHECKSUM_SIZE), "little"))
            offset += size
        if offset != start:
            raise reader.malformed("its objects do not end where it starts")
        return BundleIndex(snapshot_id=snapshot_id, base=base, objects=objects)


def check_header(data: bytes, what: str) -> None:
    wire.unwrap(SIGNATURE, data, what)
