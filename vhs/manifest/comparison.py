"""The comparison of two manifests, in only the pages that they do not share."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from vhs import _core
from vhs.errors import DamagedError
from vhs.format.pages import MAX_LEVEL, PageRef
from vhs.format.records import Record
from vhs.manifest.cursor import Cursor, Row, index_of, record_of, row_at

Piece = tuple[int, int, int, int, bytes]  # The fields of an `Extent` that are content.

_FEW = 8  # Copying more entries one by one takes longer than copying their leaf.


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
    """The entries of some leaves that may differ from another manifest's. A file may go on in others."""

    def __init__(self) -> None:
        self.entries = _core.Table()
        self.continued: dict[bytes, list[Piece]] = {}  # Extents that are not in their entry's leaf.
        self._last_keys: set[bytes] = set()

    def add(self, leaf: _core.Table, only: Iterable[bytes] | None = None) -> None:
        """Take the next leaf's entries, or those that it has of some sorted keys."""
        if is_continuation := _is_continuation(leaf):
            self.continued.setdefault(leaf.key(0), []).extend(pieces_of(leaf, 0))
        try:
            if only is None:
                self.entries.extend(leaf, is_continuation, len(leaf))
            for key in only or ():
                if (index := index_of(leaf, key)) is not None:
                    self.entries.extend(leaf, index, index + 1)
        except ValueError:
            raise DamagedError("its manifest is malformed: its entries are out of order") from None
        self._last_keys.add(leaf.key(len(leaf) - 1))

    def record(self, key: bytes) -> Record | None:
        return record_of(self.entries, key)

    def pieces(self, key: bytes) -> list[Piece]:
        first = [] if (index := index_of(self.entries, key)) is None else pieces_of(self.entries, index)
        return first + self.continued.get(key, [])

    def row(self, key: bytes, cursor: Cursor) -> Row | None:
        """Give an entry with all of its extents, from its manifest's `cursor` if they may be elsewhere."""
        index = index_of(self.entries, key)
        return cursor.row(key) if index is None or key in self._last_keys else row_at(self.entries, index)


def _is_continuation(leaf: _core.Table) -> bool:
    return bool(leaf.entry(0)[-1] & _core.ENTRY_PARTIAL)


def unshared_entries(a: Iterator[_core.Table], b: Iterator[_core.Table]) -> tuple[Unshared, Unshared]:
    """Collect the leaves of two manifests. Of a pair that differs in few entries, only those are kept."""
    old, new = Unshared(), Unshared()
    left, right = next(a, None), next(b, None)
    while left or right:
        if left and right and left.key(0) == right.key(0):
            only = _few_keys_apart(left, right)
            old.add(left, only)
            new.add(right, only)
            left, right = next(a, None), next(b, None)
        elif left and not (right and right.key(0) < left.key(0)):
            old.add(left)
            left = next(a, None)
        elif right:
            new.add(right)
            right = next(b, None)
    return old, new


def _few_keys_apart(a: _core.Table, b: _core.Table) -> list[bytes] | None:
    """List the keys in which two leaves differ, if they are few, and their last, whose files may go on."""
    if _is_continuation(a) or _is_continuation(b):
        return None
    gone, changed = _core.changed_entries(a, [(0, len(a))], b)
    if len(gone) + len(changed) > _FEW:
        return None
    return sorted({*map(a.key, [*gone, len(a) - 1]), *map(b.key, [*changed, len(b) - 1])})


def changed_keys(a: Unshared, b: Unshared) -> set[bytes]:
    """Find the entries that only one side has, or that differ in a field or in how they are cut."""
    gone, changed = _core.changed_entries(a.entries, [(0, len(a.entries))], b.entries)
    return {*map(a.entries.key, gone), *map(b.entries.key, changed), *a.continued, *b.continued}


def changed_rows(a: Cursor, b: Cursor) -> dict[bytes, tuple[Row | None, Row | None]]:
    """Give each of `changed_keys` with what two manifests have there."""
    leaves = zip((a, b), unshared_leaves(a, b), strict=True)
    old, new = unshared_entries(*((leaf.table for leaf in each.pages.leaves(refs)) for each, refs in leaves))

    def row(side: Unshared, cursor: Cursor, key: bytes) -> Row | None:
        may_exist = key in old.continued or key in new.continued or index_of(side.entries, key) is not None
        return side.row(key, cursor) if may_exist else None

    return {key: (row(old, a, key), row(new, b, key)) for key in changed_keys(old, new)}
