"""The cursor through which one manifest is read: by key, by place or by range, in only the pages needed."""

import stat
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from operator import itemgetter
from typing import NamedTuple

from vhs import _core
from vhs.errors import DamagedError
from vhs.format import limits
from vhs.format.pages import MAX_LEVEL, Interior, PageRef
from vhs.format.paths import own_range
from vhs.format.records import Record
from vhs.manifest.key_set import KeyRange as KeyRange
from vhs.manifest.key_set import KeySet
from vhs.manifest.pages import PageReader, malformed

Position = tuple[bytes, int]  # A key, and an offset in that file.

EVERYTHING: KeyRange = (b"", None)
KEPT_LEAVES = 16

position: Callable[[PageRef], Position] = itemgetter(0, 1)


class Row(NamedTuple):
    """An entry, with the table and the index that have all of its extents."""

    record: Record
    data: tuple[_core.Table, int]


def row_at(table: _core.Table, index: int) -> Row:
    return Row(Record(*table.entry(index)), (table, index))


def index_of(table: _core.Table, key: bytes) -> int | None:
    index = table.lower_bound(key)
    return index if index < len(table) and table.key(index) == key else None


def record_of(table: _core.Table, key: bytes) -> Record | None:
    return None if (index := index_of(table, key)) is None else Record(*table.entry(index))


def bounds_in(table: _core.Table, keys: KeyRange) -> tuple[int, int]:
    start, stop = keys
    return table.lower_bound(start), len(table) if stop is None else table.lower_bound(stop)


def run_id(run: Sequence[PageRef], placed: bool = False) -> bytes:
    """Give what two runs have in common if they hold the same entries and, with `placed`, the same frames."""
    if len(run) == 1 and not placed:
        return run[0].content_id
    return b"".join(
        b"%b%d,%d;" % (leaf.content_id, leaf.first_offset, leaf.checksum * placed) for leaf in run
    )


def check_tree(table: _core.Table, is_file: bool) -> None:
    """Refuse a whole manifest that a restore would refuse, such as one with a child under a symlink."""
    if is_file and (len(table) != 2 or not stat.S_ISREG(Record(*table.entry(1)).mode)):
        raise DamagedError("its manifest is malformed: it should hold exactly one file")
    try:
        _core.Target(table, [b""] if is_file else [], is_file)
    except _core.Failure as failure:
        raise malformed(failure) from None


class Cursor:
    """The entries of one placement of a manifest. An entry's *place* is the number of those before it.

    Lookups keep `kept_leaves` decoded leaves, or all for None. It is as thread-safe as `pages`.
    """

    def __init__(self, pages: PageReader, top: PageRef, kept_leaves: int | None = KEPT_LEAVES) -> None:
        self.pages = pages
        self.top = top
        self.table = lru_cache(kept_leaves)(pages.table)

    def leaves(self, start: Position = (b"", 0), stop: Position | None = None) -> list[PageRef]:
        """List the leaves that may hold anything in a half-open range, in one round trip a level."""
        refs, above = [self.top], MAX_LEVEL + 1
        while above > 1 and refs:
            refs, above = self.children(refs, above, start, stop)
        return refs

    def children(
        self, refs: Sequence[PageRef], above: int, start: Position = (b"", 0), stop: Position | None = None
    ) -> tuple[list[PageRef], int]:
        """List the children of some pages of one level, which is less than `above`. Give that level too."""
        limits.check_pages_to_read(refs, 1)
        below: list[PageRef] = []
        level = 0
        for ref, page in self.pages.interiors(refs):
            if page.level >= above or level not in (0, page.level):
                self.pages.fail(ref, _out_of_order("levels"))
            elif below and position(below[-1]) >= position(ref):
                self.pages.fail(ref, _out_of_order("pages"))
            else:
                level = page.level
                below += _overlapping(page.children, start, stop)
                if len(below) > limits.MAX_PAGES:
                    limits.check_pages_to_read(below, level - 1)
        if level == 1:
            limits.check_pages_to_read(below, 0)
        return below, level

    def seek(self, key: bytes) -> tuple[int, _core.Table, int]:
        """Give the place of the first entry whose key is not less, its leaf's table and its index there."""
        leaf, first = self._leaf_at((key, 0))
        index = (table := self.table(leaf)).lower_bound(key)
        return first + max(0, index - bool(leaf.first_offset)), table, index

    def table_at(self, wanted: Position) -> _core.Table:
        """Give the leaf that has a position, decoded."""
        return self.table(self._leaf_at(wanted)[0])

    def starting_at(self, place: int) -> Iterator[tuple[_core.Table, int]]:
        """Yield each entry from a place on, as its first leaf's table and its index there."""
        while place < self.top.entries:
            leaf, first = self._leaf_at(place)
            table = self.table(leaf)
            yield from ((table, at) for at in range(place - first + bool(leaf.first_offset), len(table)))
            place = first + leaf.entries

    def find(self, key: bytes) -> Record | None:
        return record_of(self.table(self._leaf_at((key, 0))[0]), key)

    def row(self, key: bytes) -> Row | None:
        """Find an entry with its extents, which a large file has in further leaves."""
        table = self.table(self._leaf_at((key, 0))[0])
        if table.lower_bound(key) == len(table) - 1:
            table = self.table(*self._leaves_in(own_range(key)))
        return None if (index := index_of(table, key)) is None else row_at(table, index)

    def prefetch(self, keys: Iterable[bytes]) -> None:
        """Get the leaves of many keys together, which saves a round trip for each."""
        leaves = self.leaves()
        frames = {leaf.frame for key in keys for leaf in _overlapping(leaves, (key, 0), (key + b"\0", 0))}
        self.pages.frames.load(frames)

    def runs(self, keys: KeyRange = EVERYTHING) -> list[list[PageRef]]:
        """Group the leaves of a range such that no file goes on from one group to the next."""
        runs: list[list[PageRef]] = []
        for leaf in self._leaves_in(keys):
            if not (runs and leaf.first_offset):
                runs.append([])
            runs[-1].append(leaf)
        return runs

    @cached_property
    def runs_by_id(self) -> dict[bytes, list[PageRef]]:
        """All runs, in order."""
        return {run_id(run): run for run in self.runs()}

    def tables(self, keys: KeyRange = EVERYTHING) -> Iterable[_core.Table]:
        """Give small tables that together have a range's entries, each whole, and some neighbours."""
        runs = self.runs(keys)
        return [self.table(*runs[0])] if len(runs) == 1 else self.pages.tables(runs)

    def rows(self, keys: KeyRange) -> Iterator[Row]:
        for table in self.tables(keys):
            yield from (row_at(table, index) for index in range(*bounds_in(table, keys)))

    def records(self, keys: KeyRange = EVERYTHING) -> Iterator[Record]:
        """Yield a range's entries, without reading the further leaves of large files."""
        for _, _, table in self.pages.leaves(leaf for leaf in self._leaves_in(keys) if leaf.entries):
            records = (Record(*table.entry(index)) for index in range(*bounds_in(table, keys)))
            yield from (record for record in records if not record.flags & _core.ENTRY_PARTIAL)

    def load(self) -> _core.Table:
        """Decode every entry into a new table."""
        return self.pages.table(*self.leaves())

    def select(self, ranges: Iterable[KeyRange]) -> _core.Table:
        """Decode the entries in some ranges, which may overlap, into a new table. Each leaf is read once."""
        runs: list[list[PageRef]] = []
        inside: list[list[KeyRange]] = []
        for keys in KeySet(ranges):
            leaves = self._leaves_in(keys)
            if runs and runs[-1][-1:] == leaves[:1]:
                runs[-1] += leaves[1:]
                inside[-1].append(keys)
            else:
                runs.append(leaves)
                inside.append([keys])
        selected = _core.Table()
        for table, wanted in zip(self.pages.tables(runs), inside, strict=True):
            for keys in wanted:
                selected.extend(table, *bounds_in(table, keys))
        return selected

    def _leaves_in(self, keys: KeyRange) -> list[PageRef]:
        return self.leaves((keys[0], 0), None if keys[1] is None else (keys[1], 0))

    def _leaf_at(self, wanted: Position | int) -> tuple[PageRef, int]:
        """Go down to the leaf that has a position or a place. Give it with the place of its first entry."""
        ref, first, above = self.top, 0, MAX_LEVEL + 1
        while above > 1:
            level, children, places = self.pages.interior.get(ref) or self._read_interior(ref)
            if level >= above:
                raise _out_of_order("levels")
            if isinstance(wanted, int):
                child = bisect_right(places, wanted - first) - 1
            else:
                child = bisect_right(children, wanted, 1, key=position) - 1
            ref, first, above = children[child], first + places[child], level
        return ref, first

    def _read_interior(self, ref: PageRef) -> Interior:
        limits.check_pages_to_read([ref], 1)
        return next(self.pages.interiors([ref]))[1]


def _overlapping(refs: Sequence[PageRef], start: Position, stop: Position | None) -> Sequence[PageRef]:
    first = max(0, bisect_right(refs, start, key=position) - 1)
    return refs[first : len(refs) if stop is None else bisect_left(refs, stop, key=position)]


def _out_of_order(what: str) -> DamagedError:
    return DamagedError(f"its manifest is malformed: its {what} are out of order")
