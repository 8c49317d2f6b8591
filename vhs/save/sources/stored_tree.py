"""Looking up many scattered entries of a stored snapshot, decoding only the pages that hold them."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import NamedTuple

from vhs import _core
from vhs.format.pages import PageRef
from vhs.format.records import Record
from vhs.manifest.cursor import KeyRange, Manifest


class Held(NamedTuple):
    """An entry, and the table and index that have its extents."""

    record: Record
    data: tuple[_core.Table, int]


def held_at(table: _core.Table, index: int) -> Held:
    return Held(Record(*table.entry(index)), (table, index))


def below(folder: bytes) -> KeyRange:
    """The range of everything inside a folder."""
    return folder + b"\0", folder[:-1] + b"\1" if folder else None


def bounds_in(table: _core.Table, keys: KeyRange) -> tuple[int, int]:
    start, stop = keys
    return table.lower_bound(start), len(table) if stop is None else table.lower_bound(stop)


class StoredTree:
    """For one thread. Keeps what it has decoded."""

    def __init__(self, manifest: Manifest) -> None:
        self.manifest = manifest
        self._runs: list[list[PageRef]] = []  # Of leaves, such that no file straddles two runs.
        for leaf in manifest.leaves():
            if not leaf.first_offset:
                self._runs.append([])
            self._runs[-1].append(leaf)
        self._firsts = [run[0].first_key for run in self._runs]
        self._places = [0, *accumulate(sum(leaf.entries for leaf in run) for run in self._runs)]
        self._tables: dict[int, _core.Table] = {}

    def fetch(self, keys: Iterable[bytes]) -> None:
        """Get the pages for some keys together, which saves a round trip for each."""
        self._fetch_runs({bisect_right(self._firsts, key) - 1 for key in keys})

    def find(self, key: bytes) -> Held | None:
        table = self._table(bisect_right(self._firsts, key) - 1)
        index = table.lower_bound(key)
        return held_at(table, index) if index < len(table) and table.key(index) == key else None

    def at(self, place: int) -> Held | None:
        """Give the entry that has so many before it."""
        if not 0 <= place < self._places[-1]:
            return None
        number = bisect_right(self._places, place) - 1
        table, index = self._table(number), place - self._places[number]
        return held_at(table, index) if index < len(table) else None

    def tables(self, keys: KeyRange) -> list[_core.Table]:
        """Those that may hold anything in a range."""
        start, stop = keys
        end = len(self._runs) if stop is None else bisect_left(self._firsts, stop)
        numbers = range(bisect_right(self._firsts, start) - 1, end)
        self._fetch_runs(numbers)
        return [self._table(number) for number in numbers]

    def entries(self, keys: KeyRange) -> Iterator[Held]:
        for table in self.tables(keys):
            for index in range(*bounds_in(table, keys)):
                yield held_at(table, index)

    def _fetch_runs(self, numbers: Iterable[int]) -> None:
        missing = [number for number in numbers if number not in self._tables]
        if len(missing) > 1:
            self.manifest.frames.load({leaf.frame for number in missing for leaf in self._runs[number]})

    def _table(self, number: int) -> _core.Table:
        if number not in self._tables:
            self._tables[number] = self.manifest.decode(self._runs[number])
        return self._tables[number]
