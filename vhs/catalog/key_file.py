"""The user's key: where it is found, and how a new one is written. No message here may show any of a key."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Literal

from vhs.arguments.host_paths import host_path
from vhs.errors import EncryptionKeyError, UsageError
from vhs.format.protection import KEY_SIZE
from vhs.runtime.folders import make_folders
from vhs.runtime.messages import printable

KeyChoice = bytes | Literal[False] | None  # The key itself; no key; or whatever the environment says.
KeyPath = str | os.PathLike[str]

_LONGEST_FILE = 1024


def chosen_file(key: KeyChoice, key_file: KeyPath | None) -> str | None:
    """The file that holds the key, unless the caller gave the key itself or wants none."""
    if key is not None and key_file is not None:
        raise UsageError("give either a key or a key file, not both")
    if key_file is not None:
        return host_path(key_file)
    return host_path(os.environ.get("VHS_KEY_FILE", "")) or None if key is None else None


def chosen_key(key: KeyChoice, key_file: KeyPath | None = None) -> bytes | None:
    path = chosen_file(key, key_file)
    if path is not None:
        return read_key(path)
    if key is None or key is False:
        return None
    if not isinstance(key, bytes) or len(key) != KEY_SIZE:
        raise UsageError(f"a key is {KEY_SIZE} random bytes, as from os.urandom({KEY_SIZE})")
    return key


def read_key(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            text = file.read(_LONGEST_FILE)
    except FileNotFoundError:
        raise EncryptionKeyError(
            f"the key file {printable(path)} does not exist; check VHS_KEY_FILE, "
            "or make a key and a repository with `vhs init --encrypt`"
        ) from None
    except OSError as error:
        raise EncryptionKeyError(f"cannot read the key file {printable(path)}: {error.strerror}") from error
    with suppress(ValueError):
        if len(key := bytes.fromhex(text.decode("utf-8-sig"))) == KEY_SIZE:
            return key
    cause = "a passphrase will not do" if text.strip() else "this one is empty"
    if b"\0" in text:
        cause = "this one is UTF-16 or binary, so save it as UTF-8 text"
    raise EncryptionKeyError(
        f"{printable(path)} is not a key file, which holds {2 * KEY_SIZE} hexadecimal digits; {cause}"
    )


def write_new_key(path: str) -> bool:
    """Write a key file, or return False if another process was first. Either way it is whole and durable."""
    folder = os.path.dirname(os.path.abspath(path))
    temporary = os.path.join(folder, f".vhs-key-{os.urandom(8).hex()}")
    try:
        make_folders(folder, 0o700)
        try:
            with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
                file.write(os.urandom(KEY_SIZE).hex() + "\n")
                file.flush()
                os.fsync(file.fileno())
            os.link(temporary, path)  # Unlike a rename, this never replaces a key.
            written = True
        except FileExistsError:
            written = False
        finally:
            with suppress(OSError):
                os.unlink(temporary)
        _sync_folders(folder)
    except OSError as error:
        raise EncryptionKeyError(f"cannot write the key file {printable(path)}: {error.strerror}") from error
    return written


def _sync_folders(folder: str) -> None:
    """Sync a folder and its ancestors. Any may be new, and no crash may leave a repository keyless."""
    while True:
        with suppress(PermissionError):  # One that cannot be read is not one that was just made.
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
        parent = os.path.dirname(folder)
        if parent == folder or os.path.ismount(folder):
            return
        folder = parent
