"""The tree that an overlay shows, worked out as edits to its lower snapshot."""

from __future__ import annotations

import stat
from collections.abc import Callable, Iterable, Mapping

from vhs import _core
from vhs.format.records import Record
from vhs.format.xattrs import decode_xattrs, encode_xattrs
from vhs.manifest.cursor import Cursor, Row, bounds_in
from vhs.save.edits import Edits
from vhs.save.hard_links import changed_groups, regrouped
from vhs.save.sources.overlay_marks import Dialect, MarkError, Marks, below, folder_of, lower_key, split_marks

IGNORE_FILE = b".vhsignore"
_WRONG_LOWER = "so --parent does not name this overlay's lower layer"
_KEPT_BY_COPY_UP = (b"user.", b"trusted.", b"security.", b"system.posix_acl_")

# Given the `origin` mark of a copy and the key that its path suggests, gives its original.
FindOriginal = Callable[[bytes, bytes | None], Row | None]


class LayerError(Exception):
    """An entry that cannot be merged, as its key and the reason."""

    args: tuple[bytes, str]


class MergedView:
    """An upper layer over a snapshot. Call `lay`, `exclude`, `regroup_links` and `write`, in that order.

    The edits apply to the lower snapshot, unless `lay_changes` takes the place of `lay` and `exclude`.
    """

    def __init__(self, lower: Cursor, dialect: Dialect, find_original: FindOriginal | None) -> None:
        self._lower = self._base = lower
        self._dialect = dialect
        self._find_original = find_original
        self._upper: dict[bytes, Row] = {}
        self._moved: dict[bytes, Row] = {}  # Lower entries by their new keys. Records keep the old ones.
        self._removed: dict[bytes, Record] = {}  # The base's entries that are no longer where they were.
        self._regrouped: dict[bytes, Row] = {}
        self._is_indexed = False
        self.has_marks = False

    def lay(self, upper: Iterable[Row], hidden: Iterable[bytes]) -> None:
        """Lay `upper`, in key order, over the lower. `hidden` are the keys of upper entries not to save."""
        showing, in_place, covered = self._take(upper)
        covered.update(hidden)
        for key in covered:
            if key.rpartition(b"\0")[0] in in_place and folder_of(key) not in in_place:
                self._remove(key)
        for folder, source in showing.items():
            if source is not None and folder not in in_place:
                self._move(source, folder, covered)

    def lay_changes(self, upper: Iterable[Row], earlier: Cursor, replaced: Iterable[bytes]) -> None:
        """Lay part of `upper`, with the directories above it, over an `earlier` merge of the same layers.

        At and below the `replaced` keys, nothing shows but what is given.
        """
        self._base = earlier
        self._take(upper)
        for key in replaced:
            self._remove(key)

    def _take(self, upper: Iterable[Row]) -> tuple[dict[bytes, bytes | None], set[bytes], set[bytes]]:
        """Follow the upper entries' marks. Return what lies under which folder, and the keys covered."""
        showing: dict[bytes, bytes | None] = {b"": b""}  # For each upper folder, the lower one under it.
        in_place = {b""}  # The folders where that is itself, all the way from the top.
        covered = set()
        for row in upper:
            record, key = row.record, row.record.key
            covered.add(key)
            if stat.S_ISCHR(record.mode) and not record.size:  # A whiteout.
                continue
            outer, _, name = key.rpartition(b"\0")
            try:
                marks, row = self._unmarked(row)
                under = lower_key(marks, showing[outer], name) if key else key
                if original := self._original(marks, under):
                    under, row = original.record.key, _with_foreign_xattrs(row, original.record)
                if not key:
                    self._is_indexed = b"origin" in marks
                elif stat.S_ISDIR(record.mode):
                    folder = folder_of(key)
                    showing[folder] = self._folder_under(marks, under)
                    if outer in in_place and showing[folder] == folder:
                        in_place.add(folder)
                elif b"metacopy" in marks and stat.S_ISREG(record.mode):
                    row = self._with_lower_data(row.record, under)
            except MarkError as error:
                raise LayerError(key, str(error)) from None
            self._upper[key] = row
        return showing, in_place, covered

    def _unmarked(self, row: Row) -> tuple[Marks, Row]:
        if not row.record.xattrs:
            return {}, row
        marks, shown = split_marks(decode_xattrs(row.record.xattrs), self._dialect)
        self.has_marks |= bool(marks)
        return marks, Row(row.record._replace(xattrs=encode_xattrs(shown)), row.data)

    def _original(self, marks: Marks, likely: bytes | None) -> Row | None:
        is_copy = b"origin" in marks and marks.get(b"opaque") != b"y"
        return self._find_original(marks[b"origin"], likely) if is_copy and self._find_original else None

    def _folder_under(self, marks: Marks, key: bytes | None) -> bytes | None:
        found = None if key is None else self._lower.row(key)
        if found and stat.S_ISDIR(found.record.mode):
            return folder_of(found.record.key)
        if key is not None and b"redirect" in marks:
            raise MarkError(f"it was renamed from a directory that the parent lacks, {_WRONG_LOWER}")
        return None

    def _with_lower_data(self, record: Record, key: bytes | None) -> Row:
        found = None if key is None else self._lower.row(key)
        if not (found and stat.S_ISREG(found.record.mode) and found.record.size == record.size):
            raise MarkError(f"it is a metacopy of a file that the parent lacks, {_WRONG_LOWER}")
        return Row(record._replace(flags=found.record.flags), found.data)

    def _remove(self, key: bytes) -> None:
        if key not in self._removed and (found := self._base.row(key)):
            self._removed[key] = found.record
            if stat.S_ISDIR(found.record.mode):
                self._removed.update((old.key, old) for old, _ in self._base.rows(below(folder_of(key))))

    def _move(self, source: bytes, folder: bytes, covered: set[bytes]) -> None:
        """Show in `folder` those of the lower `source`'s children that the upper does not cover."""
        for child in self._lower.rows((source + b"\0", source + b"\1")):
            if folder + child.record.key[len(source) :] not in covered:
                is_directory = stat.S_ISDIR(child.record.mode)
                inside = self._lower.rows(below(folder_of(child.record.key))) if is_directory else ()
                for row in (child, *inside):
                    self._moved[folder + row.record.key[len(source) :]] = row

    def lower_ignore_files(self, stored: Mapping[bytes, bytes]) -> dict[bytes, bytes]:
        """Pick the lower's ignore files that show, by the folder that they show in. `stored` is by folder."""
        shown = {
            folder: text
            for folder, text in stored.items()
            if folder + b"\0" + IGNORE_FILE not in self._removed
        }
        for key, row in self._moved.items() if stored else ():
            outer, _, name = row.record.key.rpartition(b"\0")
            if name == IGNORE_FILE and outer in stored:
                shown[key.rpartition(b"\0")[0]] = stored[outer]
        return shown

    def exclude(self, rules: list[tuple[bytes, bytes]], changed: Iterable[bytes]) -> None:
        """Drop lower entries that are excluded where they now are, or by rules that are new.

        `rules` are folders with their patterns, the weakest first. `changed` are the folders with new rules.
        """
        if not rules:
            return
        moved = _core.Table()
        for key in sorted(self._moved):
            moved.append(self._moved[key].record._replace(key=key), [])
        dropped = set()
        for index in _ignored(moved, rules):
            dropped.add(index)
            dropped.update(range(*bounds_in(moved, below(folder_of(moved.key(index))))))
        for index in dropped:
            del self._moved[moved.key(index)]
        for folder in changed:
            for table in self._lower.tables(below(folder)):
                for index in _ignored(table, rules):
                    self._remove(table.key(index))

    def has_directory(self, key: bytes) -> bool:
        return key in self._upper or key in self._moved or key not in self._removed

    def regroup_links(self, aliases_linked: bool) -> None:
        """Count and name again each group of lower hard links that has lost or moved a member."""
        for group in changed_groups(self._base, self._removed, self._moved):
            first, count = min(group), len(group)
            if self._is_indexed and not aliases_linked and count < group[first].record.link_count:
                raise LayerError(
                    first,
                    "another of its hard links was changed under index=on, which keeps their data "
                    "outside the upper directory; mount with index=off, or save the merged directory",
                )
            self._regrouped |= regrouped(group)

    def write(self, edits: Edits) -> None:
        shown = self._moved | self._regrouped | self._upper
        for key in sorted(shown.keys() | self._removed.keys()):
            if row := shown.get(key):
                has_data = row.record.size and stat.S_ISREG(row.record.mode)
                edits.put(Record(key, *row.record[1:]), row.data if has_data else None)
            else:
                edits.remove(key)


def _with_foreign_xattrs(copy: Row, original: Record) -> Row:
    """Give a copy back the xattrs that no Linux file system takes, such as those of macOS."""
    had = decode_xattrs(original.xattrs) if original.xattrs else {}
    if not (foreign := {name: had[name] for name in had if not name.startswith(_KEPT_BY_COPY_UP)}):
        return copy
    xattrs = encode_xattrs(foreign | decode_xattrs(copy.record.xattrs))
    return Row(copy.record._replace(xattrs=xattrs), copy.data)


def _ignored(table: _core.Table, rules: list[tuple[bytes, bytes]]) -> list[int]:
    verdicts: dict[int, bool] = {}
    for folder, text in rules:
        start, stop = bounds_in(table, below(folder))
        if start < stop:
            verdicts.update(_core.judge_entries(table, start, stop, text, len(folder)))
    return sorted(index for index, ignored in verdicts.items() if ignored)
