"""The comparison of two manifests, in only the pages that they do not share."""

from __future__ import annotations

from collections.abc import Iterable

from vhs import _core
from vhs.errors import DamagedError
from vhs.format.pages import MAX_LEVEL, PageRef
from vhs.format.records import Record
from vhs.manifest.cursor import Cursor, Row, index_of, row_at

Piece = tuple[int, int, int, int, bytes]  # The fields of an `Extent` that are content.


def pieces_of(table: _core.Table, index: int) -> list[Piece]:
    return [extent[:5] for extent in table.extents(index)]


def unshared_leaves(a: Cursor, b: Cursor) -> list[list[PageRef]]:
    """List the leaves that each has and the other lacks. Nothing under a shared page is looked at."""
    fronts, above = [[a.top], [b.top]], [MAX_LEVEL + 1] * 2
    while True:
        shared = {ref[:3] for ref in fronts[0]}.intersection(ref[:3] for ref in fronts[1])
        fronts = [[ref for ref in front if ref[:3] not in shared] for front in fronts]
        if (highest := max(above)) <= 1:
            return fronts
        for side, cursor in enumerate((a, b)):
            if above[side] == highest:
                fronts[side], above[side] = cursor.children(fronts[side], highest)


class Unshared:
    """What some leaves of one manifest hold, given as a table each. The rest of a file may lie in others."""

    def __init__(self, leaves: Iterable[_core.Table]) -> None:
        self.entries = _core.Table()
        self.continued: dict[bytes, list[Piece]] = {}  # Extents that are not in their entry's leaf.
        self._last_keys: set[bytes] = set()
        for table in leaves:
            if is_continuation := bool(table.entry(0)[-1] & _core.ENTRY_PARTIAL):
                self.continued.setdefault(table.key(0), []).extend(pieces_of(table, 0))
            try:
                self.entries.extend(table, is_continuation, len(table))
            except ValueError:
                raise DamagedError("its manifest is malformed: its entries are out of order") from None
            self._last_keys.add(table.key(len(table) - 1))

    def record(self, key: bytes) -> Record | None:
        return None if (index := index_of(self.entries, key)) is None else Record(*self.entries.entry(index))

    def pieces(self, key: bytes) -> list[Piece]:
        first = [] if (index := index_of(self.entries, key)) is None else pieces_of(self.entries, index)
        return first + self.continued.get(key, [])

    def row(self, key: bytes, cursor: Cursor) -> Row | None:
        """Give an entry with all of its extents, from its manifest's `cursor` if they may be elsewhere."""
        index = index_of(self.entries, key)
        return cursor.row(key) if index is None or key in self._last_keys else row_at(self.entries, index)


def changed_keys(a: Unshared, b: Unshared) -> set[bytes]:
    """Find the entries that only one side has, or that differ in a field or in how they are cut."""
    gone, changed = _core.changed_entries(a.entries, [(0, len(a.entries))], b.entries)
    return {*map(a.entries.key, gone), *map(b.entries.key, changed), *a.continued, *b.continued}


def changed_rows(a: Cursor, b: Cursor) -> dict[bytes, tuple[Row | None, Row | None]]:
    """Give each of `changed_keys` with what two manifests have there."""
    leaves = zip((a, b), unshared_leaves(a, b), strict=True)
    old, new = (Unshared(leaf.table for leaf in cursor.pages.leaves(refs)) for cursor, refs in leaves)

    def row(side: Unshared, cursor: Cursor, key: bytes) -> Row | None:
        may_exist = key in old.continued or key in new.continued or index_of(side.entries, key) is not None
        return side.row(key, cursor) if may_exist else None

    return {key: (row(old, a, key), row(new, b, key)) for key in changed_keys(old, new)}
