"""The `gc` object, through which writers and collectors agree on which packs may be used."""

from __future__ import annotations

import os
from collections.abc import Iterable
from functools import lru_cache

from vhs.format import wire
from vhs.format.layout import PACK_ID_SIZE
from vhs.format.limits import MAX_ITEMS, check_object
from vhs.value import Value

_MAGIC = b"VHSG"
NONCE_SIZE = 16
# Each call holds the object that it read, which may list thousands of packs. So calls share the latest.
_SHARED = 4


def encode_packs(packs: Iterable[bytes]) -> bytes:
    return wire.sequence(sorted(packs))


def decode_packs(reader: wire.Reader) -> frozenset[bytes]:
    return frozenset(reader.fixed(PACK_ID_SIZE) for _ in reader.count())


class Control(Value):
    epoch: int = 0
    horizon: int = 0  # The lists of this epoch and earlier ones have been dropped.
    run: bytes = b""  # The collector whose turn it is, if any.
    condemned: frozenset[bytes] = frozenset()
    doomed: tuple[tuple[int, frozenset[bytes]], ...] = ()  # By the epoch that their doom began.
    damaged: frozenset[bytes] = frozenset()

    def doomed_packs(self) -> frozenset[bytes]:
        return frozenset[bytes]().union(*(packs for _, packs in self.doomed))

    def unusable(self) -> frozenset[bytes]:
        """The packs that no new snapshot may point into."""
        return _unusable(self)

    def encode(self) -> bytes:
        """Encode it with a fresh nonce, so that no two writes are ever alike."""
        fields = (
            os.urandom(NONCE_SIZE),
            wire.number(self.epoch),
            wire.number(self.horizon),
            wire.string(self.run),
            encode_packs(self.condemned),
            wire.sequence(wire.number(epoch) + encode_packs(packs) for epoch, packs in self.doomed),
            encode_packs(self.damaged),
        )
        return check_object(wire.wrap(_MAGIC, b"".join(fields)), "the repository's `gc` object")

    @staticmethod
    @lru_cache(_SHARED)
    def decode(data: bytes, what: str) -> Control:
        reader = wire.unwrap(_MAGIC, data, what)
        reader.fixed(NONCE_SIZE)
        return Control(
            epoch=reader.number(),
            horizon=reader.number(),
            run=reader.string(),
            condemned=decode_packs(reader),
            doomed=tuple((reader.number(), decode_packs(reader)) for _ in reader.count(MAX_ITEMS)),
            damaged=decode_packs(reader),
        )


@lru_cache(_SHARED)
def _unusable(control: Control) -> frozenset[bytes]:
    return control.damaged | control.doomed_packs()
