"""The `config` object, which makes a place a repository. It is written once."""

from __future__ import annotations

import os

from vhs.errors import EncryptionKeyError
from vhs.format import wire
from vhs.format.protection import Protection
from vhs.value import Value

_MAGIC = b"VHSC"
_ENCRYPTED = 1  # A required flag.
ID_SIZE = 16


class Config(Value):
    id: bytes
    wrapped_key: bytes | None = None  # The master key, if the repository is encrypted.

    @staticmethod
    def create(key: bytes | None) -> Config:
        repository = os.urandom(ID_SIZE)
        if key is None:
            return Config(id=repository)
        from vhs.format.encryption import wrap_new_master_key

        return Config(id=repository, wrapped_key=wrap_new_master_key(key, repository))

    def unlock(self, key: bytes | None, where: str) -> Protection:
        """Check `key`, and return the repository's protection. `where` names the repository in errors."""
        if self.wrapped_key is None:
            if key is None:
                return Protection()
            # Or whoever can write to the store could have the next save made in the clear.
            raise EncryptionKeyError(
                f"{where} is not encrypted, but a key is set; if it is meant to be plain, "
                "unset VHS_KEY_FILE, or copy to it with --to-plain"
            )
        if key is None:
            raise EncryptionKeyError(f"{where} is encrypted; set VHS_KEY_FILE to the file that holds its key")
        from vhs.format.encryption import Encryption, unwrap_master_key

        master_key = unwrap_master_key(self.wrapped_key, key, self.id)
        if master_key is None:
            raise EncryptionKeyError(
                f"this is not the key of {where}; check VHS_KEY_FILE, or the key given for it"
            )
        return Encryption(master_key, self.id)

    def encode(self) -> bytes:
        if self.wrapped_key is not None:
            return wire.wrap(_MAGIC, self.id + wire.string(self.wrapped_key), _ENCRYPTED)
        return wire.wrap(_MAGIC, self.id)

    @staticmethod
    def decode(data: bytes, what: str) -> Config:
        reader = wire.unwrap(_MAGIC, data, what, _ENCRYPTED)
        config = Config(
            id=reader.fixed(ID_SIZE), wrapped_key=reader.string() if reader.flags & _ENCRYPTED else None
        )
        if config.wrapped_key is None and not reader.at_end():
            raise reader.malformed("it holds a key, but does not say that it is encrypted")
        return config


def is_foreign(data: bytes) -> bool:
    """Tell whether an object called `config` is some other program's, not a damaged one of ours."""
    return len(data) >= len(_MAGIC) and sum(a != b for a, b in zip(data, _MAGIC, strict=False)) > 1
