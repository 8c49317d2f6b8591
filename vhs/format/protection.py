"""The hashing and sealing of a repository: everything that depends on whether it has a key."""

from __future__ import annotations

from blake3 import blake3

from vhs import _core

GEAR_SEED = b"vhs gear table"
GEAR_SIZE = 2048
KEY_SIZE = 32


class Protection:
    """A plain repository's protection, which `Encryption` overrides. Immutable, so threads share it."""

    encrypted = False  # If it is, `spell` cannot be undone and does not keep names in order.
    overhead = 0  # The bytes that sealing adds.
    id_key: bytes | None = None
    gear = blake3(GEAR_SEED).digest(GEAR_SIZE)

    @property
    def hasher(self) -> _core.Hasher:
        """The C core's equivalent of `digest`, for batches of chunks."""
        return _core.Hasher(self.id_key)

    def digest(self, data: bytes | memoryview) -> bytes:
        """The ID of a chunk, a page's content or a snapshot."""
        return (blake3(data, key=self.id_key) if self.id_key else blake3(data)).digest()

    def seal(self, data: bytes, key: str, offset: int = 0) -> bytes:
        """Return what to store for `data` at `offset` in the object `key`."""
        return data

    def unseal(self, stored: bytes | memoryview, key: str, offset: int = 0) -> bytes | memoryview:
        return stored

    def spell(self, name: str) -> str:
        """Return a name as it appears in object keys."""
        return name.replace("/", "~")
