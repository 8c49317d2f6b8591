"""The protection of an encrypted repository, and the wrapping of its master key by the user's."""

from __future__ import annotations

import os

from blake3 import blake3
from xxhash import xxh3_128_digest

from vhs.errors import DamagedError, UnsupportedError
from vhs.format.protection import GEAR_SIZE, KEY_SIZE, Protection

try:
    from cryptography.exceptions import InvalidTag
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM
except ImportError as error:
    raise UnsupportedError(
        "encryption needs the package `cryptography`; run `pip install 'vhs-snapshot[encrypt]'`"
    ) from error

_SALT_SIZE = 24
_NONCE_SIZE = 12
_TAG_SIZE = 16
_SPELLING_SIZE = 16


def _derive(purpose: str, secret: bytes, repository: bytes, length: int = KEY_SIZE) -> bytes:
    return blake3(secret + repository, derive_key_context=f"vhs 1 {purpose}").digest(length)


class _Sealer:
    """AES-256-GCM under a key that is used once, derived from a salt that is stored in front.

    With one key and random nonces GCM is good for 2^32 messages, and a busy repository seals more.
    """

    def __init__(self, purpose: str, secret: bytes, repository: bytes) -> None:
        self._key = _derive(purpose, secret, repository)
        self._salt_key = _derive(f"{purpose} salts", secret, repository)

    def seal(self, data: bytes, place: bytes) -> bytes:
        # Clones of a VM may draw the same random bytes, so the salt depends on the message as well.
        seed = os.urandom(_SALT_SIZE) + xxh3_128_digest(data) + place
        salt = blake3(seed, key=self._salt_key).digest(_SALT_SIZE)
        return salt + self._cipher(salt).encrypt(salt[:_NONCE_SIZE], data, place)

    def unseal(self, stored: bytes | memoryview, place: bytes) -> bytes | None:
        if len(stored) < _SALT_SIZE + _TAG_SIZE:
            return None
        salt = bytes(stored[:_SALT_SIZE])
        try:
            return self._cipher(salt).decrypt(salt[:_NONCE_SIZE], memoryview(stored)[_SALT_SIZE:], place)
        except InvalidTag:
            return None

    def _cipher(self, salt: bytes) -> AESGCM:
        return AESGCM(blake3(salt, key=self._key).digest())


class Encryption(Protection):
    encrypted = True
    overhead = _SALT_SIZE + _TAG_SIZE

    def __init__(self, master_key: bytes, repository: bytes) -> None:
        self.id_key = _derive("ids", master_key, repository)
        self.gear = _derive("gear", master_key, repository, GEAR_SIZE)
        self._names_key = _derive("names", master_key, repository)
        self._sealer = _Sealer("objects", master_key, repository)

    def seal(self, data: bytes, key: str, offset: int = 0) -> bytes:
        return self._sealer.seal(data, _place(key, offset))

    def unseal(self, stored: bytes | memoryview, key: str, offset: int = 0) -> bytes:
        data = self._sealer.unseal(stored, _place(key, offset))
        if data is None:
            where = f"{key} at byte {offset}" if offset else key
            raise DamagedError(f"{where} fails authentication: it was damaged, altered or swapped")
        return data

    def spell(self, name: str) -> str:
        return blake3(name.encode(), key=self._names_key).hexdigest(_SPELLING_SIZE)


def _place(key: str, offset: int) -> bytes:
    return offset.to_bytes(8, "little") + key.encode()


def wrap_new_master_key(user_key: bytes, repository: bytes) -> bytes:
    return _Sealer("wrapping", user_key, repository).seal(os.urandom(KEY_SIZE), b"")


def unwrap_master_key(wrapped: bytes, user_key: bytes, repository: bytes) -> bytes | None:
    """Return the master key, or None if `user_key` is not the key that wrapped it."""
    return _Sealer("wrapping", user_key, repository).unseal(wrapped, b"")
