"""The entries that a restore is to bring back."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable, Iterable

from vhs import _core
from vhs.arguments.host_paths import names_below
from vhs.errors import DamagedError
from vhs.format import paths
from vhs.format.records import Record
from vhs.manifest.cursor import index_of
from vhs.manifest.key_set import KeySet
from vhs.snapshot.lookup import no_such_path
from vhs.snapshot.reader import Reader


def chosen_paths(
    given: Iterable[bytes], top: bytes | None, holds: Callable[[bytes], bool]
) -> list[list[bytes]]:
    """Split each `--path` into names. It counts from the tree's top, if the tree `holds` that key.

    If not, it may be the host's path of something in the directory `top`, as a shell completes it.
    """

    def names_in(path: bytes) -> list[bytes]:
        if top and path.startswith((b"/", b"./", b"../", b"~")) and b"\0" not in path:
            below = names_below(top, os.path.abspath(os.path.expanduser(os.fsdecode(path))))
            if below and (b".." in path.split(b"/") or not holds(paths.key_of(paths.split_path(path)))):
                return paths.split_path("/".join(below))
        return paths.split_path(path)

    return list(map(names_in, given))


def select(
    reader: Reader, chosen: list[list[bytes]], within: KeySet | None = None
) -> tuple[_core.Table, list[bytes]]:
    """Return the entries, and the keys of the directories that are there only to hold chosen paths.

    Of a tree, only entries `within` some keys are returned. The chosen paths' own must be among those.
    """
    if reader.snapshot.file_name:
        for names in chosen:
            if names not in ([], [reader.snapshot.file_name]):
                raise no_such_path(reader.snapshot.id, names)
        table = reader.cursor.load()
        if len(table) != 2 or not stat.S_ISREG(Record(*table.entry(1)).mode):
            raise DamagedError("its manifest is malformed: it should hold exactly one file")
        return table, [b""]
    if not chosen or [] in chosen:
        return reader.cursor.select(within) if within else reader.cursor.load(), []

    holders = {paths.key_of(names[:depth]) for names in chosen for depth in range(len(names))}
    keys = [paths.key_of(names) for names in chosen]
    ranges = [*map(paths.own_range, holders.union(keys)), *map(paths.descendants_range, chosen)]
    table = reader.cursor.select(KeySet(ranges) & within if within else ranges)
    for names, key in zip(chosen, keys, strict=True):
        if index_of(table, key) is None:
            raise no_such_path(reader.snapshot.id, names)

    def is_inside_chosen(key: bytes) -> bool:
        return any(paths.names_of(key)[: len(names)] == names for names in chosen)

    return table, [key for key in holders if not is_inside_chosen(key)]
