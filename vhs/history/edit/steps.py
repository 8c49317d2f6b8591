"""The steps of an edit, as a caller gives them, checked."""

from __future__ import annotations

from typing import NamedTuple

from vhs.catalog.refs import check_ref
from vhs.errors import UsageError, wrong_value
from vhs.format.paths import AnyPath, key_of, split_path
from vhs.history.edit.new_files import NewFile
from vhs.runtime.messages import printable

_MAX_PATH = 4096


class Put(NamedTuple):
    key: bytes
    file: NewFile


class Mkdir(NamedTuple):
    key: bytes


class Remove(NamedTuple):
    key: bytes


class Graft(NamedTuple):
    key: bytes
    readings: list[tuple[str, str]]  # Each REF and path that its source may stand for.


Step = Put | Mkdir | Remove | Graft


def checked_key(path: AnyPath) -> bytes:
    if not path:  # As from a variable that is not set. It would stand for the whole tree.
        raise wrong_value(path, "a path is empty; the top directory is '.'")
    if len(key := key_of(split_path(path))) > _MAX_PATH + 1:
        raise wrong_value(path, f"a path in an edit may have up to {_MAX_PATH:,} bytes")
    return key


def file_key(path: AnyPath) -> bytes:
    if not (key := checked_key(path)) or str(path).endswith("/"):
        raise wrong_value(path, f"'{printable(str(path))}' names a directory; add the name of a file in it")
    return key


def readings_of(source: str) -> list[tuple[str, str]]:
    """List the ways to read `REF[:PATH]`, since a name may hold a colon too."""
    readings: list[tuple[str, str]] = []
    for at in [*(at for at, letter in enumerate(source) if letter == ":"), len(source)]:
        try:
            readings.append((check_ref(source[:at]), source[at + 1 :]))
        except UsageError:
            if not readings:
                raise
            break
    return readings
