"""Roots: the small objects, changed by compare-and-swap, that keep snapshots alive."""

from __future__ import annotations

import os
from collections.abc import Mapping

from vhs.format import wire
from vhs.format.control import NONCE_SIZE, decode_packs, encode_packs
from vhs.format.layout import WRITER_ID_SIZE
from vhs.format.limits import MAX_ITEMS, check_object
from vhs.format.protection import Protection
from vhs.format.snapshots import SnapshotRecord, decode_id, encode_id
from vhs.value import FrozenTags, Value

_MAGIC = b"VHSR"
_HAS_SECOND_ANCESTOR = 1
TOKEN_SIZE = 16


class Intent(Value):
    """A writer's pending value. gc spares its packs, and whoever removes it fences that writer."""

    writer: bytes
    time_ns: int
    packs: frozenset[bytes]


class Grant(Value):
    """A lease, as its root records it. Once it has run out, anyone may take it over."""

    token: bytes
    renewed_ns: int
    ttl_ns: int

    @property
    def expires_ns(self) -> int:
        return self.renewed_ns + self.ttl_ns

    def encode(self) -> bytes:
        return self.token + wire.number(self.renewed_ns) + wire.number(self.ttl_ns)

    @staticmethod
    def decode(reader: wire.Reader) -> Grant:
        return Grant(token=reader.fixed(TOKEN_SIZE), renewed_ns=reader.number(), ttl_ns=reader.number())


class Stub(Value):
    """What a forgotten snapshot leaves in its root. It keeps no data alive."""

    ancestor: str | None  # At first its parent; gc passes over the stubs that it drops.
    time_ns: int  # An ancestor with the same time is the snapshot that a purge has put in its place.
    second_ancestor: str | None = None  # Likewise for a second parent. vhs 1.0 drops it.

    @staticmethod
    def of(snapshot: SnapshotRecord) -> Stub:
        return Stub(
            ancestor=snapshot.parent, time_ns=snapshot.time_ns, second_ancestor=snapshot.annex.second_parent
        )

    def ancestors(self) -> list[str]:
        return list(dict.fromkeys(filter(None, (self.ancestor, self.second_ancestor))))

    def encode(self) -> bytes:
        second = encode_id(self.second_ancestor) if self.second_ancestor else b""
        return encode_id(self.ancestor) + wire.number(self.time_ns) + second

    @staticmethod
    def decode(reader: wire.Reader) -> Stub:
        has_second = reader.optional_flags & _HAS_SECOND_ANCESTOR
        return Stub(
            ancestor=decode_id(reader, "ancestor"),
            time_ns=reader.number(),
            second_ancestor=decode_id(reader, "second ancestor") if has_second else None,
        )


def _optional(encoded: bytes | None) -> bytes:
    return wire.number(0) if encoded is None else wire.number(1) + encoded


class Root(Value):
    """The value of a name, a snapshot ID or a pin. The default is empty, the same as a missing root."""

    snapshot: SnapshotRecord | None = None
    intents: tuple[Intent, ...] = ()
    name: str = ""  # A name's root has its own; a snapshot's has the one that it was saved under.
    tags: Mapping[str, str] = FrozenTags()
    changed_ns: int = 0
    lifetime_ns: int | None = None  # Counted from `changed_ns`.
    keep_last: int | None = None
    lease: Grant | None = None
    stub: Stub | None = None

    @property
    def expires_ns(self) -> int | None:
        return None if self.lifetime_ns is None else self.changed_ns + self.lifetime_ns

    def is_expired(self, now_ns: int) -> bool:
        return self.expires_ns is not None and self.expires_ns <= now_ns

    def is_leased(self, now_ns: int) -> bool:
        return self.lease is not None and now_ns < self.lease.expires_ns

    def encode(self) -> bytes:
        """Encode it with a fresh nonce, so that no two writes are ever alike."""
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
            _optional(None if self.lifetime_ns is None else wire.number(self.lifetime_ns)),
            wire.number(self.keep_last or 0),
            _optional(self.lease.encode() if self.lease else None),
            _optional(self.stub.encode() if self.stub else None),
        )
        flags = _HAS_SECOND_ANCESTOR if self.stub and self.stub.second_ancestor else 0
        return check_object(wire.wrap(_MAGIC, b"".join(fields), optional_flags=flags), "a root")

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
                for _ in reader.count(MAX_ITEMS)
            ),
            name=reader.text(),
            tags=FrozenTags((reader.text(), reader.text()) for _ in reader.count(MAX_ITEMS)),
            changed_ns=reader.number(),
            lifetime_ns=reader.number() if reader.number() else None,
            keep_last=reader.number() or None,
            lease=Grant.decode(reader) if reader.number() else None,
            stub=Stub.decode(reader) if reader.number() else None,
        )
