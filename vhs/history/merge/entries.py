"""The three-way merge of the entries at one key."""

from __future__ import annotations

import stat
import time
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from vhs import _core
from vhs.arguments.durations import SECOND
from vhs.format.records import Extent, Record
from vhs.format.xattrs import decode_xattrs, encode_xattrs
from vhs.history.diff.differences import same_content
from vhs.history.diff.side import Read
from vhs.history.lines import MAX_TEXT, Prefer, lines_of, merge_lines
from vhs.history.merge.values import pick, pick_each
from vhs.manifest.comparison import pieces_of
from vhs.manifest.cursor import Row
from vhs.packs.fetcher import Fetcher
from vhs.results.history import ConflictKind
from vhs.snapshot.files import read_extents, read_files

Item = TypeVar("Item")

_MAX_XATTRS = 1 << 20


class Versions(NamedTuple):
    ancestor: Row | None
    ours: Row | None
    theirs: Row | None

    def only(self, directories: bool) -> Versions:
        """Leave out those that are directories, or those that are not."""
        return Versions(
            *(row if row and stat.S_ISDIR(row.record.mode) == directories else None for row in self)
        )


class EntryMerger:
    """The rules for one key. After a conflict they go on with the side that is preferred, or else ours."""

    def __init__(self, frames: Fetcher, prefer: Prefer) -> None:
        self._frames, self.prefer = frames, prefer
        self._now = divmod(time.time_ns(), SECOND)
        self.conflicts: dict[bytes, ConflictKind] = {}
        # Files whose lines are still to be merged. Their rows have all else, but ours as their data.
        self.texts: dict[bytes, Versions] = {}

    def settle(self, key: bytes, kind: ConflictKind, ours: Item, theirs: Item) -> Item:
        if kind != "both changed" or key not in self.conflicts:
            self.conflicts[key] = kind
        return theirs if self.prefer == "theirs" else ours

    def merge(self, key: bytes, versions: Versions) -> Row | None:
        """Merge entries that are all directories, or of which none is."""
        old, ours, theirs = versions
        if ours is old or theirs is old:
            return theirs if ours is old else ours
        if not (ours and theirs):
            left = ours or theirs
            if old and left and not self._same_but_for_time(old, left):
                return self.settle(key, "changed and deleted", ours, theirs)
            return None if old else left
        if _type_of(ours) != _type_of(theirs):
            if old and self._same_but_for_time(old, ours):
                return theirs
            if old and self._same_but_for_time(old, theirs):
                return ours
            return self.settle(key, "both changed", ours, theirs)
        old = old if old and _type_of(old) == _type_of(ours) else None
        content = self._content(key, old, ours, theirs)
        return Row(
            self._metadata(content.record, old and old.record, ours.record, theirs.record), content.data
        )

    def _content(self, key: bytes, old: Row | None, ours: Row, theirs: Row) -> Row:
        """Choose the entry that gives its content, and with that its time."""
        if self.same_content(ours, theirs):
            if old and _time_of(old) in map(_time_of, (ours, theirs)):
                return theirs if _time_of(ours) == _time_of(old) else ours
            return max(ours, theirs, key=_time_of)
        if old and self.same_content(old, ours):
            return theirs
        if old and self.same_content(old, theirs):
            return ours
        if not stat.S_ISREG(ours.record.mode):
            return self.settle(key, "both changed", ours, theirs)
        records = [row.record for row in (old, ours, theirs) if row]
        if any(record.size > MAX_TEXT or record.flags & _core.ENTRY_ALIGNED for record in records):
            return self.settle(key, "binary", ours, theirs)
        self.texts[key] = Versions(old, ours, theirs)
        return Row(ours.record._replace(mtime=self._now[0], mtime_ns=self._now[1]), ours.data)

    def _metadata(self, content: Record, old: Record | None, ours: Record, theirs: Record) -> Record:
        def settle(ours: Item, theirs: Item) -> Item:
            return self.settle(content.key, "both changed", ours, theirs)

        def by_name(a: bytes, b: bytes) -> bytes:
            each = map(decode_xattrs, (old.xattrs if old else b"", a, b))
            merged = encode_xattrs(
                pick_each(next(each), next(each), next(each), lambda _, x, y: settle(x, y))
            )
            return merged if len(merged) <= _MAX_XATTRS else settle(a, b)

        uid, gid = pick(old and (old.uid, old.gid), (ours.uid, ours.gid), (theirs.uid, theirs.gid), settle)
        links = pick(
            old and _links_of(old), _links_of(ours), _links_of(theirs), lambda a, b: a if a[1] else b
        )
        return content._replace(
            mode=pick(old and old.mode, ours.mode, theirs.mode, settle),
            uid=uid,
            gid=gid,
            xattrs=pick(old and old.xattrs, ours.xattrs, theirs.xattrs, by_name),
            link_group=links[0],
            link_count=links[1],
        )

    def files_of(self, keys: Sequence[bytes]) -> list[Row]:
        """List what `merge_text` will read for some of `texts`."""
        return [row for key in keys for row in self.texts[key] if row]

    def merge_text(self, key: bytes, data: Sequence[bytes] | None = None) -> bytes | Row:
        """Merge the lines of one of `texts`, given its `files_of` if they are at hand. Or choose a side."""
        old, ours, theirs = self.texts[key]
        assert ours and theirs
        data = data or list(read_files(self._frames, self.files_of([key])))
        base, a, b = map(lines_of, data if old else [b"", *data])
        if base is None or a is None or b is None:
            return self.settle(key, "binary", ours, theirs)
        merged, has_conflict = merge_lines(base, a, b, self.prefer)
        return self.settle(key, "both changed", merged, merged) if has_conflict else merged

    def _same_but_for_time(self, a: Row, b: Row) -> bool:
        x, y = a.record, b.record
        return (x.mode, x.uid, x.gid, x.xattrs) == (y.mode, y.uid, y.gid, y.xattrs) and self.same_content(
            a, b
        )

    def same_content(self, a: Row, b: Row) -> bool:
        reads, pieces = (self._reading(a), self._reading(b)), (pieces_of(*a.data), pieces_of(*b.data))
        return same_content(self._frames.call, reads, (a.record, b.record), pieces)

    def _reading(self, row: Row) -> Read:
        def read(_: Record, start: int, length: int) -> bytearray:
            (table, index), buffer = row.data, bytearray(length)
            extents = map(Extent._make, table.extents(index, start, start + length))
            read_extents(self._frames, extents, memoryview(buffer), start)
            return buffer

        return read


def _type_of(row: Row) -> int:
    return stat.S_IFMT(row.record.mode)


def _time_of(row: Row) -> tuple[int, int]:
    return row.record.mtime, row.record.mtime_ns


def _links_of(record: Record) -> tuple[int, int]:
    return record.link_group, record.link_count
