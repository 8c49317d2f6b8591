"""The three-way merge of manifests, in only the entries that a side has changed."""

from __future__ import annotations

import stat
from collections import defaultdict
from collections.abc import Hashable, Iterator
from itertools import islice

from vhs.format.paths import names_of, parent_of, path_of
from vhs.format.records import Record
from vhs.history.lines import Prefer
from vhs.history.merge.entries import EntryMerger, Versions
from vhs.manifest.comparison import changed_rows, pieces_of
from vhs.manifest.cursor import Cursor, Row
from vhs.results.history import Conflict
from vhs.save.hard_links import Group, changed_groups, regrouped
from vhs.snapshot.files import read_files

_KEPT_TEXT = 64 << 20  # Merged texts beyond this are made again when they are stored.


class TreeMerge:
    """A merge, worked out in full without writing anything.

    `rows` has the outcome at each key of `versions`. Those in `texts` are to get their data from `text`.
    """

    def __init__(self, ancestor: Cursor, ours: Cursor, theirs: Cursor, prefer: Prefer) -> None:
        self._ancestor, self._frames = ancestor, ancestor.pages.frames
        self._entries = EntryMerger(self._frames, prefer)
        self.versions = _versions(ancestor, ours, theirs)
        self.rows: dict[bytes, Row | None] = {}
        self.texts: dict[bytes, bytes | None] = {}
        self._merge_entries()
        self._merge_texts()

    def conflicts(self) -> tuple[Conflict, ...]:
        found = self._entries.conflicts
        return tuple(Conflict(path=path_of(key), kind=found[key]) for key in sorted(found, key=names_of))

    def text(self, key: bytes) -> bytes:
        text = self._entries.merge_text(key) if self.texts[key] is None else self.texts[key]
        assert isinstance(text, bytes)
        return text

    def _merge_entries(self) -> None:
        """Merge a key's directory and its file apart, as git does, and children before their parents."""
        entries, rows = self._entries, self.rows
        occupied: set[bytes] = set()  # Directories in which a changed entry stays, or is in dispute.
        for key in sorted(self.versions, reverse=True):
            self._frames.call.check()
            directories = self.versions[key].only(directories=True)
            directory = entries.merge(key, directories)
            file = entries.merge(key, self.versions[key].only(directories=False))
            if key in occupied:
                directory = directory or directories.ours or directories.theirs
            if directory and (file or (key in entries.conflicts and self._has_file(key))):
                sides = (directory, file) if directories.ours else (file, directory)
                rows[key] = entries.settle(key, "file and directory", *sides)
            else:
                rows[key] = directory or file
            if rows[key] or (key in entries.conflicts and not entries.prefer):
                occupied.add(parent_of(key))
        for key in sorted(rows):  # What lay in a directory that has lost to a file goes too.
            if (above := parent_of(key)) in rows and not _is_directory(rows[above]):
                rows[key] = None

    def _has_file(self, key: bytes) -> bool:
        return any(row and not _is_directory(row) for row in self.versions[key][1:])

    def _merge_texts(self) -> None:
        entries, room = self._entries, _KEPT_TEXT
        keys = sorted(entries.texts)
        data = read_files(self._frames, entries.files_of(keys))
        for key in keys:
            self._frames.call.check()
            merged = entries.merge_text(key, list(islice(data, len(entries.files_of([key])))))
            if not (row := self.rows[key]):
                continue
            if isinstance(merged, Row):
                chosen = merged.record
                record = row.record._replace(size=chosen.size, mtime=chosen.mtime, mtime_ns=chosen.mtime_ns)
                self.rows[key] = Row(record, merged.data)
            else:
                room -= len(merged)
                self.texts[key] = merged if room >= 0 else None
                self.rows[key] = Row(row.record._replace(size=len(merged)), row.data)

    def relink(self) -> None:
        """Count and name again the groups of hard links that the outcome has not taken whole from one side.

        Before a save, call it once the rows of `texts` have their data.
        """
        tangled = self._tangled_groups()
        removed: dict[bytes, Record] = {
            key: old.record for key, (old, _, _) in self.versions.items() if old and _group_of(old) in tangled
        }
        linked = {key: row for key, row in self.rows.items() if row and _group_of(row) in tangled}
        for group in changed_groups(self._ancestor, removed, {}):  # Names that neither side has changed.
            for key, row in group.items():
                self.versions[key], linked[key] = Versions(row, row, row), row
        inodes: dict[Hashable, Group] = defaultdict(dict)
        for key, row in linked.items():
            inodes[row.record._replace(key=b"", link_count=0), tuple(pieces_of(*row.data))][key] = row
        for group in inodes.values():
            self.rows.update(regrouped(group))

    def _tangled_groups(self) -> set[int | None]:
        def changed_by(side: int) -> Iterator[int | None]:
            for key, versions in self.versions.items():
                if versions[side] is not versions.ancestor or self.rows[key] is not versions[3 - side]:
                    yield from map(_group_of, versions)

        return set(changed_by(1)).intersection(changed_by(2)) - {None}


def _versions(ancestor: Cursor, ours: Cursor, theirs: Cursor) -> dict[bytes, Versions]:
    """Give the three entries at each key that a side has changed. The other side has the very ancestor's."""
    versions = {key: Versions(old, new, old) for key, (old, new) in changed_rows(ancestor, ours).items()}
    for key, (old, new) in changed_rows(ancestor, theirs).items():
        versions[key] = versions.get(key, Versions(old, old, old))._replace(theirs=new)
    return versions


def _is_directory(row: Row | None) -> bool:
    return bool(row and stat.S_ISDIR(row.record.mode))


def _group_of(row: Row | None) -> int | None:
    return row.record.link_group if row and row.record.link_count else None
