"""The entries that an edit's steps add, change and remove, as if each were taken on a disk."""

from __future__ import annotations

import os
import stat
import time
from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

from vhs import _core
from vhs.arguments.durations import SECOND
from vhs.errors import NotFoundError, UsageError
from vhs.format.paths import descendants_range, names_of, parent_of, path_of
from vhs.format.records import Record
from vhs.format.xattrs import decode_xattrs, encode_xattrs
from vhs.history.edit.new_files import NewFile
from vhs.manifest.cursor import Cursor, Row
from vhs.manifest.key_set import KeySet
from vhs.runtime.messages import printable
from vhs.save.edits import Data
from vhs.save.hard_links import Group, changed_groups, regrouped
from vhs.snapshot.images import images_in
from vhs.snapshot.lookup import ancestors_of, in_the_way

_DIRECTORY_MODE = stat.S_IFDIR | 0o755


class Planned(NamedTuple):
    record: Record
    data: Data | NewFile | None = None
    graft: int = 0  # Which graft brought it. Hard links stay together only within one.


class Plan:
    """Changes to the manifest `base`, or to an empty tree. Each step sees what the earlier ones have done."""

    def __init__(self, base: Cursor | None) -> None:
        self._base = base
        self._seconds, self._nanoseconds = divmod(time.time_ns(), SECOND)
        self._entries: dict[bytes, Planned | None] = {}  # None for one that is removed.
        self._gone: dict[bytes, Record] = {}  # The entries of `base` that were removed or replaced.
        self._grafts = 0
        self.rewritten: dict[bytes, Row] = {}  # The files of `base` that get new bytes.
        if base is None:
            self._set_touched(Record(b"", _DIRECTORY_MODE, os.geteuid(), os.getegid()))

    def put(self, key: bytes, file: NewFile) -> None:
        if not (old := self._find(key)):
            self._create(key, stat.S_IFREG | file.mode, self._made_parent("put", key), file)
            return
        if not stat.S_ISREG(old.mode):
            raise in_the_way("put", key, old)
        if key not in self._entries and self._base and (row := self._base.row(key)):
            self.rewritten[key], self._gone[key] = row, old
        xattrs = decode_xattrs(old.xattrs)
        xattrs.pop(b"security.capability", None)  # Linux too takes it from a file that is written.
        self._set_touched(Record(*old[:4], xattrs=encode_xattrs(xattrs), flags=old.flags), file)

    def mkdir(self, key: bytes) -> None:
        if not (old := self._find(key)):
            self._create(key, _DIRECTORY_MODE, self._made_parent("make", key))
        elif not stat.S_ISDIR(old.mode):
            raise in_the_way("make", key, old)

    def remove(self, key: bytes) -> None:
        if not key:
            raise UsageError("the top directory cannot be removed; start from nothing instead")
        if not (old := self._find(key)):
            self._made_parent("remove", key)  # For the better error.
            raise NotFoundError(f"cannot remove {printable(path_of(key))}: there is no such path")
        self._clear(old)
        self._set_touched(self._made_parent("remove", key))

    def graft(self, key: bytes, source: Cursor, top: Row) -> None:
        """Replace whatever is at `key` with the entry `top` of another manifest, and all under it."""
        if not (key or stat.S_ISDIR(top.record.mode)):
            raise UsageError("only a directory can be grafted at the top; add the name that it is to have")
        if key:
            self._set_touched(self._made_parent("graft at", key))
        if old := self._find(key):
            self._clear(old)
        self._grafts += 1
        self._entries[key] = Planned(top.record._replace(key=key), top.data, self._grafts)
        keys, (new_start, _) = (descendants_range(names_of(each)) for each in (top.record.key, key))
        for record, data in source.rows(keys) if stat.S_ISDIR(top.record.mode) else ():
            if len(moved := new_start[:-1] + record.key[len(keys[0]) - 1 :]) > _core.MAX_KEY:
                raise UsageError(f"a graft at {printable(path_of(key))} would make too long a path")
            self._entries[moved] = Planned(record._replace(key=moved), data, self._grafts)

    def finished(self) -> list[tuple[bytes, Planned | None]]:
        """List the changes in order. The other names of a hard link that has gone keep the old bytes."""
        grafted: dict[Hashable, Group] = defaultdict(dict)
        for key, entry in self._entries.items():
            if entry and entry.record.link_count and isinstance(entry.data, tuple):
                grafted[entry.graft, entry.record.link_group][key] = Row(entry.record, entry.data)
        left = changed_groups(self._base, self._gone, {}) if self._base else []
        relinked = (item for group in (*left, *grafted.values()) for item in regrouped(group).items())
        entries = self._entries | {key: Planned(*row) for key, row in relinked}
        return [(key, entries[key]) for key in sorted(entries) if entries[key] or key in self._gone]

    def _find(self, key: bytes) -> Record | None:
        if key in self._entries:
            return entry.record if (entry := self._entries[key]) else None
        return self._base.find(key) if self._base else None

    def _made_parent(self, verb: str, key: bytes) -> Record:
        """Give the directory that a key lies in, making those that are missing."""
        if (directory := self._find(parent_of(key))) and stat.S_ISDIR(directory.mode):
            return directory
        top, *below = ancestors_of(key)
        if self._base:
            self._base.prefetch([top, *below])
        directory = self._find(top)
        assert directory
        for step in below:
            directory = self._find(step) or self._create(step, _DIRECTORY_MODE, directory)
            if not stat.S_ISDIR(directory.mode):
                raise in_the_way(verb, key, directory)
        return directory

    def _clear(self, top: Record) -> None:
        keys, stored = [top.key], [self._base.find(top.key) if self._base else None]
        if stat.S_ISDIR(top.mode):
            inside = KeySet([below := descendants_range(names_of(top.key))])
            keys += filter(inside.__contains__, self._entries)
            stored += self._base.records(below) if self._base else ()
        for record in filter(None, stored):
            self._gone[record.key], self._entries[record.key] = record, None
        self._entries.update(dict.fromkeys(keys))

    def _create(self, key: bytes, mode: int, directory: Record, file: NewFile | None = None) -> Record:
        self._set_touched(directory)
        # One file of another kind would have a VM mounted as a tree.
        is_image = bool(file and not directory.key and self._base and images_in(self._base))
        record = Record(key, mode, directory.uid, directory.gid, flags=_core.ENTRY_ALIGNED * is_image)
        return self._set_touched(record, file)

    def _set_touched(self, record: Record, file: NewFile | None = None) -> Record:
        record = record._replace(mtime=self._seconds, mtime_ns=self._nanoseconds)
        self._entries[record.key] = Planned(record, file)
        return record
