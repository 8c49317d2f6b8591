"""Paths within a snapshot, and the manifest keys that they sort by. cext/base/key.h explains the order."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Annotated, TypeAlias

from vhs.arguments.host_paths import AnyPath as AnyPath
from vhs.errors import wrong_value
from vhs.runtime.messages import printable

MAX_NAME = 255

# In the signature of a method of `Repository`, any other path is one on the host.
InnerPath: TypeAlias = Annotated[AnyPath, "A path in the snapshot."]


def is_valid_name(name: bytes) -> bool:
    return 0 < len(name) <= MAX_NAME and name not in (b".", b"..") and b"/" not in name and b"\0" not in name


def split_path(path: AnyPath) -> list[bytes]:
    """Split a user's path into names. It counts from the snapshot's top, with or without a slash."""
    names = [name for name in os.fsencode(path).split(b"/") if name not in (b"", b".")]
    if not all(map(is_valid_name, names)):
        rule = "'..' is not allowed" if b".." in names else f"a name has up to {MAX_NAME} bytes, and no NUL"
        raise wrong_value(path, f"'{printable(os.fsencode(path))}' is not a path in a snapshot; {rule}")
    return names


def key_of(names: Sequence[bytes]) -> bytes:
    return _folder(names[:-1]) + b"\0" + names[-1] if names else b""


def names_of(key: bytes) -> list[bytes]:
    return [name for name in key.split(b"\0") if name]


def path_of(key: bytes) -> str:
    return os.fsdecode(b"/".join(names_of(key))) or "."


def own_range(key: bytes) -> tuple[bytes, bytes]:
    """The half-open range that holds one key and no other."""
    return key, key + b"\0"


def children_range(names: Sequence[bytes]) -> tuple[bytes, bytes]:
    return _folder(names) + b"\0", _folder(names) + b"\1"


def descendants_range(names: Sequence[bytes]) -> tuple[bytes, bytes | None]:
    return _folder(names) + b"\0", _folder(names)[:-1] + b"\1" if names else None


def _folder(names: Sequence[bytes]) -> bytes:
    return b"".join(name + b"\0" for name in names)


def parent_of(key: bytes) -> bytes:
    """Give the key of the directory that an entry lies in. The top directory is its own."""
    outer, separator, name = key.rpartition(b"\0")[0][:-1].rpartition(b"\0")
    return outer + separator + b"\0" + name if name else b""
