"""The entries that a restore is to bring back."""

from __future__ import annotations

import stat

from vhs import _core
from vhs.catalog.refs import Located
from vhs.content.browsing import no_such_path
from vhs.content.manifest import KeyRange, Manifest
from vhs.errors import DamagedError
from vhs.format import paths
from vhs.format.records import Record


def select(
    manifest: Manifest, located: Located, chosen: list[list[bytes]]
) -> tuple[_core.Table, list[bytes]]:
    """Return the entries, and the keys of the directories that are there only to hold chosen paths."""
    if located.snapshot.file_name:
        for names in chosen:
            if names not in ([], [located.snapshot.file_name]):
                raise no_such_path(located, names)
        table = manifest.load()
        if len(table) != 2 or not stat.S_ISREG(Record(*table.entry(1)).mode):
            raise DamagedError("its manifest is malformed: it should hold exactly one file")
        return table, [b""]
    if not chosen or [] in chosen:
        return manifest.load(), []

    holders = {paths.key_of(names[:depth]) for names in chosen for depth in range(len(names))}
    keys = [paths.key_of(names) for names in chosen]
    ranges: list[KeyRange] = [
        *map(paths.own_range, holders.union(keys)),
        *map(paths.descendants_range, chosen),
    ]
    table = manifest.select(ranges)
    for names, key in zip(chosen, keys, strict=True):
        index = table.lower_bound(key)
        if index == len(table) or table.key(index) != key:
            raise no_such_path(located, names)

    def is_inside_chosen(key: bytes) -> bool:
        return any(paths.names_of(key)[: len(names)] == names for names in chosen)

    return table, [key for key in holders if not is_inside_chosen(key)]
