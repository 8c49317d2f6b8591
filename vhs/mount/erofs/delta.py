"""The layer that turns one manifest's image into another's, found in the pages that they do not share."""

import stat
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import chain
from typing import NamedTuple

from vhs import _core
from vhs.errors import DamagedError
from vhs.format.pages import PageRef
from vhs.format.paths import parent_of
from vhs.format.records import Record
from vhs.manifest.cursor import Cursor, record_of

_ALWAYS_SMALL = 512
_SHARE = 16  # A delta may have one entry for so many. Each mount has its own, and a base is shared.


class Delta(NamedTuple):
    layer: _core.Table  # With the directories above each change, and a deletion for each whiteout.
    changed: _core.Table


class Base:
    """The entries of a base. A process that meets one again keeps it all, since more siblings will come."""

    def __init__(self, cursor: Cursor, may_keep: bool) -> None:
        call, self._pages = cursor.pages.frames.call, cursor.pages
        key = call.repo.scope, cursor.top.content_id
        held = call.host.manifests.get(key)
        if not held and may_keep and call.host.interiors.get((call.repo.scope, cursor.top)):
            call.host.manifests.add(key, held := (cursor.load(), cursor.runs_by_id))
        self.whole = held[0] if held else None
        self.runs = held[1] if held else cursor.runs_by_id

    def rows(self, runs: Sequence[Sequence[PageRef]]) -> tuple[_core.Table, list[tuple[int, int]]]:
        """Give a table, and the ranges of it that some runs hold."""
        if self.whole is None:
            return (table := self._pages.table(*chain.from_iterable(runs))), [(0, len(table))]
        starts = [(self.whole.lower_bound(run[0].first_key), run) for run in runs]
        return self.whole, [(start, start + sum(leaf.entries for leaf in run)) for start, run in starts]


def delta_from(base: Base, cursor: Cursor) -> Delta | None:
    """Give what a manifest has otherwise than `base`, unless it had better be a base itself."""
    old, ranges = base.rows(_without(base.runs, cursor.runs_by_id))
    new = cursor.pages.table(*chain.from_iterable(_without(cursor.runs_by_id, base.runs)))
    removed, changed = _core.changed_entries(old, ranges, new)
    if len(removed) + len(changed) > max(_ALWAYS_SMALL, cursor.top.entries // _SHARE):
        return None
    records = [Record(*new.entry(index)) for index in changed]
    # Nothing leads from one name of a hard link to the others, and all must be in one layer.
    names = Counter(record.link_group for record in records if record.link_count)
    if any(names[record.link_group] < record.link_count for record in records):
        return None

    gone = list(map(old.key, removed))
    gone_keys = set(gone)

    def find(key: bytes) -> Record | None:
        for table in filter(None, (new, None if key in gone_keys else base.whole)):
            if record := record_of(table, key):
                return record
        return cursor.find(key)

    rows = {record.key: index for record, index in zip(records, changed, strict=True)}
    others = _whiteouts_and_directories(gone, records, find)
    delta = Delta(_core.Table(), _core.Table())
    for key in sorted(rows.keys() | others.keys()):
        if (index := rows.get(key)) is None:
            delta.layer.append(others[key], [])
        else:
            for table in delta:
                table.extend(new, index, index + 1)
    return delta


def _without(runs: dict[bytes, list[PageRef]], others: dict[bytes, list[PageRef]]) -> list[list[PageRef]]:
    return [run for name, run in runs.items() if name not in others]


def _whiteouts_and_directories(
    removed: list[bytes], changed: list[Record], find: Callable[[bytes], Record | None]
) -> dict[bytes, Record]:
    gone = {*removed, *(record.key for record in changed if not stat.S_ISDIR(record.mode))}
    found = {key: Record(key, 0, flags=_core.ENTRY_DELETE) for key in removed if parent_of(key) not in gone}
    for key in [b"", *map(parent_of, [*found, *(record.key for record in changed)])]:
        while not (key in found and stat.S_ISDIR(found[key].mode)):
            if not ((directory := find(key)) and stat.S_ISDIR(directory.mode)):
                raise DamagedError("its manifest is malformed: an entry does not lie in a directory")
            found[key], key = directory, parent_of(key)
    return found
