"""Atomic changes to an object of a local store, with or without a condition.

Functions here raise `OSError`, and leave it to the caller to sync the folder.
"""

from __future__ import annotations

import errno
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from xxhash import xxh3_128_hexdigest

from vhs.store.local.files import discard, lock_object, read_bytes, stage, unlock
from vhs.store.local.owner import Owner

NOT_A_FILE = (errno.EISDIR, errno.ELOOP, errno.ENXIO)


def publish(
    folder: int,
    name: str,
    parts: Sequence[bytes],
    conditional: bool,
    expected: str | None,
    owner: Owner | None,
) -> bool:
    """Write an object, and return False if the condition failed. Writing and syncing precede any lock."""
    temporary = stage(folder, parts, owner)
    rename = partial(os.rename, temporary, name, src_dir_fd=folder, dst_dir_fd=folder)
    renamed = False
    try:
        if not conditional:
            rename()
            renamed = True
        elif expected is None:
            return _link_if_absent(folder, temporary, name)
        else:
            renamed = bool(_if_unchanged(folder, name, expected, rename))
        return renamed
    finally:
        if not renamed:
            discard(folder, temporary)


def _link_if_absent(folder: int, temporary: str, name: str) -> bool:
    """Create an object unless it exists. Unlike rename, link refuses to replace, so this needs no lock."""
    try:
        os.link(temporary, name, src_dir_fd=folder, dst_dir_fd=folder, follow_symlinks=False)
    except FileExistsError:
        return False
    except OSError as error:
        if error.errno == errno.EPERM:  # How link says that the file system has none.
            raise OSError(errno.EOPNOTSUPP, "no hard links") from error
        raise
    return True


def _if_unchanged(folder: int, name: str, expected: str, change: Callable[[], None]) -> bool | None:
    """Make the change under the object's lock, and say whether it was made. None means there is no object."""
    locked = lock_object(folder, name)
    if locked is None:
        return None
    file, size = locked
    try:
        if xxh3_128_hexdigest(read_bytes(file, 0, size)) != expected:
            return False
        change()
        return True
    finally:
        unlock(file)


def unlink_if_unchanged(folder: int, name: str, expected: str) -> bool:
    """Delete an object if it is at version `expected`, and return whether it is gone."""
    return _if_unchanged(folder, name, expected, partial(os.unlink, name, dir_fd=folder)) is not False


def unlink(folder: int, name: str) -> None:
    """Delete an object under its lock, or a swap that has already compared versions would bring it back."""
    file = None
    try:
        locked = lock_object(folder, name)
        if locked is None:
            return
        file = locked[0]
    except OSError as error:
        if error.errno not in (*NOT_A_FILE, errno.EACCES):  # No swap can lock these either.
            raise
    try:
        with suppress(FileNotFoundError):
            os.unlink(name, dir_fd=folder)
    finally:
        if file is not None:
            unlock(file)
