"""The tree that an overlay shows, worked out as edits to its lower snapshot."""

from __future__ import annotations

import stat
from collections.abc import Callable, Iterable, Mapping

from vhs import _core
from vhs.format.paths import names_of
from vhs.format.records import Record
from vhs.format.xattrs import decode_xattrs, encode_xattrs
from vhs.save.sources.overlay_marks import Dialect, MarkError, Marks, folder_of, lower_key, split_marks
from vhs.save.sources.stored_tree import Held, StoredTree, below, bounds_in, held_at

IGNORE_FILE = b".vhsignore"
_WRONG_LOWER = "so --parent does not name this overlay's lower layer"
_KEPT_BY_COPY_UP = (b"user.", b"trusted.", b"security.", b"system.posix_acl_")

# Given the `origin` mark of a copy and the key that its path suggests, gives its original.
FindOriginal = Callable[[bytes, bytes | None], Held | None]


class LayerError(Exception):
    """The key of an entry that cannot be merged, and the reason."""

    args: tuple[bytes, str]


class MergedView:
    """Call `lay`, `exclude`, `regroup_links` and `edits`, in that order."""

    def __init__(self, lower: StoredTree, dialect: Dialect, find_original: FindOriginal | None) -> None:
        self._lower = lower
        self._dialect = dialect
        self._find_original = find_original
        self._upper: dict[bytes, Held] = {}
        self._moved: dict[bytes, Held] = {}  # Lower entries by their new keys. Records keep the old ones.
        self._removed: dict[bytes, Record] = {}  # Lower entries that are no longer where they were.
        self._regrouped: dict[bytes, Held] = {}
        self._is_indexed = False
        self.has_marks = False

    def lay(self, upper: Iterable[Held], hidden: Iterable[bytes]) -> None:
        """`upper` is in key order. `hidden` are the keys of upper entries that are not to be saved."""
        showing: dict[bytes, bytes | None] = {b"": b""}  # For each upper folder, the lower one under it.
        in_place = {b""}  # The folders where that is itself, all the way from the top.
        covered = set(hidden)
        for held in upper:
            record, key = held.record, held.record.key
            covered.add(key)
            if stat.S_ISCHR(record.mode) and not record.size:  # A whiteout.
                continue
            outer, _, name = key.rpartition(b"\0")
            try:
                marks, held = self._unmarked(held)
                under = lower_key(marks, showing[outer], name) if key else key
                if original := self._original(marks, under):
                    under, held = original.record.key, _with_foreign_xattrs(held, original.record)
                if not key:
                    self._is_indexed = b"origin" in marks
                elif stat.S_ISDIR(record.mode):
                    folder = folder_of(key)
                    showing[folder] = self._folder_under(marks, under)
                    if outer in in_place and showing[folder] == folder:
                        in_place.add(folder)
                elif b"metacopy" in marks and stat.S_ISREG(record.mode):
                    held = self._with_lower_data(held.record, under)
            except MarkError as error:
                raise LayerError(key, str(error)) from None
            self._upper[key] = held
        for key in covered:
            if key.rpartition(b"\0")[0] in in_place and folder_of(key) not in in_place:
                self._remove(key)
        for folder, source in showing.items():
            if source is not None and folder not in in_place:
                self._move(source, folder, covered)

    def _unmarked(self, held: Held) -> tuple[Marks, Held]:
        if not held.record.xattrs:
            return {}, held
        marks, shown = split_marks(decode_xattrs(held.record.xattrs), self._dialect)
        self.has_marks |= bool(marks)
        return marks, Held(held.record._replace(xattrs=encode_xattrs(shown)), held.data)

    def _original(self, marks: Marks, likely: bytes | None) -> Held | None:
        is_copy = b"origin" in marks and marks.get(b"opaque") != b"y"
        return self._find_original(marks[b"origin"], likely) if is_copy and self._find_original else None

    def _folder_under(self, marks: Marks, key: bytes | None) -> bytes | None:
        found = None if key is None else self._lower.find(key)
        if found and stat.S_ISDIR(found.record.mode):
            return folder_of(found.record.key)
        if key is not None and b"redirect" in marks:
            raise MarkError(f"it was renamed from a directory that the parent lacks, {_WRONG_LOWER}")
        return None

    def _with_lower_data(self, record: Record, key: bytes | None) -> Held:
        found = None if key is None else self._lower.find(key)
        if not (found and stat.S_ISREG(found.record.mode) and found.record.size == record.size):
            raise MarkError(f"it is a metacopy of a file that the parent lacks, {_WRONG_LOWER}")
        return Held(record._replace(flags=found.record.flags), found.data)

    def _remove(self, key: bytes) -> None:
        if key not in self._removed and (found := self._lower.find(key)):
            self._removed[key] = found.record
            if stat.S_ISDIR(found.record.mode):
                self._removed.update((old.key, old) for old, _ in self._lower.entries(below(folder_of(key))))

    def _move(self, source: bytes, folder: bytes, covered: set[bytes]) -> None:
        """Show in `folder` those of the lower `source`'s children that the upper does not cover."""
        for child in self._lower.entries((source + b"\0", source + b"\1")):
            if folder + child.record.key[len(source) :] not in covered:
                is_directory = stat.S_ISDIR(child.record.mode)
                inside = self._lower.entries(below(folder_of(child.record.key))) if is_directory else ()
                for held in (child, *inside):
                    self._moved[folder + held.record.key[len(source) :]] = held

    def lower_ignore_files(self, stored: Mapping[bytes, bytes]) -> dict[bytes, bytes]:
        """Of the lower's ignore files, by folder, those that show, by the folder that they show in."""
        shown = {
            folder: text
            for folder, text in stored.items()
            if folder + b"\0" + IGNORE_FILE not in self._removed
        }
        for key, held in self._moved.items() if stored else ():
            outer, _, name = held.record.key.rpartition(b"\0")
            if name == IGNORE_FILE and outer in stored:
                shown[key.rpartition(b"\0")[0]] = stored[outer]
        return shown

    def exclude(self, rules: list[tuple[bytes, bytes]], unjudged: Iterable[bytes]) -> None:
        """Drop lower entries that are excluded where they now are, or by rules that are new.

        `rules` are folders with their patterns, the weakest first. `unjudged` are the folders with new rules.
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
        for folder in unjudged:
            for table in self._lower.tables(below(folder)):
                for index in _ignored(table, rules):
                    self._remove(table.key(index))

    def has_directory(self, key: bytes) -> bool:
        return key in self._upper or key in self._moved or key not in self._removed

    def regroup_links(self, aliases_linked: bool) -> None:
        """Count and name again each group of lower hard links that has lost or moved a member."""
        gone: dict[int, list[Record]] = {}
        for record in self._removed.values():
            if record.link_count:
                gone.setdefault(record.link_group, []).append(record)
        members: dict[int, dict[bytes, Held]] = {group: {} for group in gone}
        for key, held in self._moved.items():
            if held.record.link_count:
                members.setdefault(held.record.link_group, {})[key] = held
        # Nothing leads from one link to the others, so those still in place take a look at every page.
        if any(group not in gone or len(gone[group]) < gone[group][0].link_count for group in members):
            for table in self._lower.tables(below(b"")):
                for held in (held_at(table, index) for index in _core.linked_entries(table)):
                    if held.record.link_group in members and held.record.key not in self._removed:
                        members[held.record.link_group][held.record.key] = held
        for group in filter(None, members.values()):
            first, count = min(group), len(group)
            if self._is_indexed and not aliases_linked and count < group[first].record.link_count:
                raise LayerError(
                    first,
                    "another of its hard links was changed under index=on, which keeps their data "
                    "outside the upper directory; mount with index=off, or save the merged directory",
                )
            name, count = _core.link_group(first, count), count if count > 1 else 0
            for key, held in group.items():
                self._regrouped[key] = Held(
                    held.record._replace(link_group=name, link_count=count), held.data
                )

    def edits(self) -> _core.Table:
        shown = self._moved | self._regrouped | self._upper
        edits = _core.Table()
        for key in sorted(shown.keys() | self._removed.keys()):
            if held := shown.get(key):
                edits.append((key, *held.record[1:]), [])
                if held.record.size and stat.S_ISREG(held.record.mode):
                    _core.take_extents(edits, held.data)
            else:
                edits.append(Record(key, 0, flags=_core.ENTRY_DELETE), [])
        return edits


def _with_foreign_xattrs(copy: Held, original: Record) -> Held:
    """Give a copy back the xattrs that no Linux file system takes, such as those of macOS."""
    had = decode_xattrs(original.xattrs) if original.xattrs else {}
    if not (foreign := {name: had[name] for name in had if not name.startswith(_KEPT_BY_COPY_UP)}):
        return copy
    xattrs = encode_xattrs(foreign | decode_xattrs(copy.record.xattrs))
    return Held(copy.record._replace(xattrs=xattrs), copy.data)


def _ignored(table: _core.Table, rules: list[tuple[bytes, bytes]]) -> list[int]:
    verdicts: dict[int, bool] = {}
    for folder, text in rules:
        start, stop = bounds_in(table, below(folder))
        if start < stop:
            verdicts.update(_core.judge_entries(table, start, stop, text, len(folder)))
    return sorted(index for index, ignored in verdicts.items() if ignored)


def path_of_folder(folder: bytes) -> bytes:
    return b"/".join(names_of(folder))
