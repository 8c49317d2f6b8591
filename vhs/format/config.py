"""The `config` object, which makes a place a repository. It is written once."""

from __future__ import annotations

from vhs.format import wire
from vhs.value import Value

_MAGIC = b"VHSC"
ID_SIZE = 16


class Config(Value):
    id: bytes

    def encode(self) -> bytes:
        return wire.wrap(_MAGIC, self.id)

    @staticmethod
    def decode(data: bytes, what: str) -> Config:
        return Config(id=wire.unwrap(_MAGIC, data, what).fixed(ID_SIZE))


def is_foreign(data: bytes) -> bool:
    """Whether an object called `config` is some other program's, as opposed to a damaged one of ours."""
    return len(data) >= len(_MAGIC) and sum(a != b for a, b in zip(data, _MAGIC, strict=False)) > 1
