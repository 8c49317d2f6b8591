"""Roots: the small objects, changed by compare-and-swap, that keep snapshots alive."""

from __future__ import annotations

import os
from collections.abc import Mapping

from vhs.format import wire
from vhs.format.control import NONCE_SIZE, decode_packs, encode_packs
from vhs.format.layout import WRITER_ID_SIZE
from vhs.format.protection import Protection
from vhs.format.snapshots import SnapshotRecord
from vhs.value import FrozenTags, Value

_MAGIC = b"VHSR"


class Intent(Value):
    """A writer's pending value. gc spares its packs, and whoever removes it fences that writer."""

    writer: bytes
    time_ns: int
    packs: frozenset[bytes]


class Root(Value):
    """The default is a root that holds nothing, which means the same as a missing one."""

    snapshot: SnapshotRecord | None = None
    intents: tuple[Intent, ...] = ()
    name: str = ""  # A name's root has its own; a snapshot's has the one that it was saved under.
    tags: Mapping[str, str] = FrozenTags()
    changed_ns: int = 0

    def encode(self) -> bytes:
        """Each encoding has a fresh nonce, so no two writes are ever alike."""
        intents = (
            item.writer + wire.number(item.time_ns) + encode_packs(item.packs) for item in self.intents
        )
        fields = (
            os.urandom(NONCE_SIZE),
            wire.string(self.snapshot.identity if self.snapshot else b""),
            wire.string(self.snapshot.placement() if self.snapshot else b""),
            wire.sequence(intents),
            wire.text(self.name),
            wire.sequence(wire.text(key) + wire.text(value) for key, value in sorted(self.tags.items())),
            wire.number(self.changed_ns),
        )
        return wire.wrap(_MAGIC, b"".join(fields))

    @staticmethod
    def decode(data: bytes, protection: Protection, what: str) -> Root:
        reader = wire.unwrap(_MAGIC, data, what)
        reader.fixed(NONCE_SIZE)
        identity, placement = reader.string(), reader.string()
        return Root(
            snapshot=SnapshotRecord.decode(identity, placement, protection, what) if identity else None,
            intents=tuple(
                Intent(
                    writer=reader.fixed(WRITER_ID_SIZE), time_ns=reader.number(), packs=decode_packs(reader)
                )
                for _ in reader.count()
            ),
            name=reader.text(),
            tags=FrozenTags((reader.text(), reader.text()) for _ in reader.count()),
            changed_ns=reader.number(),
        )
