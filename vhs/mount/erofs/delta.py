"""The layer that turns one manifest's image into another's, found in the pages that they do not share."""

from __future__ import annotations

import stat
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from vhs import _core
from vhs.errors import DamagedError
from vhs.format.pages import PageRef
from vhs.format.paths import key_of, names_of
from vhs.format.records import Record
from vhs.manifest.cursor import Cursor, index_of, run_id

_ALWAYS_SMALL = 512
_SHARE = 16  # A delta may have one entry for so many. Each mount has its own, and a base is shared.


class Delta(NamedTuple):
    layer: _core.Table  # With the directories above each change, and a deletion for each whiteout.
    changed: _core.Table


def delta_from(base: Cursor, cursor: Cursor) -> Delta | None:
    """Give what a manifest has otherwise than `base`, unless it had better be a base itself."""
    old_runs, new_runs = ({run_id(run): run for run in each.runs()} for each in (base, cursor))
    gone, come = _without(old_runs, new_runs), _without(new_runs, old_runs)
    cursor.pages.frames.load({leaf.frame for leaf in (*gone, *come)} if len(come) < 256 else ())
    old, new = base.pages.table(*gone), cursor.pages.table(*come)
    removed, changed = _core.changed_entries(old, new)
    if len(removed) + len(changed) > max(_ALWAYS_SMALL, cursor.top.entries // _SHARE):
        return None
    records = [Record(*new.entry(index)) for index in changed]
    # Nothing leads from one name of a hard link to the others, and all must be in one layer.
    names = Counter(record.link_group for record in records if record.link_count)
    if any(names[record.link_group] < record.link_count for record in records):
        return None

    def find(key: bytes) -> Record | None:
        return cursor.find(key) if (index := index_of(new, key)) is None else Record(*new.entry(index))

    rows = {record.key: index for record, index in zip(records, changed, strict=True)}
    others = _whiteouts_and_directories(list(map(old.key, removed)), records, find)
    delta = Delta(_core.Table(), _core.Table())
    for key in sorted(rows.keys() | others.keys()):
        if (index := rows.get(key)) is None:
            delta.layer.append(others[key], [])
        else:
            for table in delta:
                table.extend(new, index, index + 1)
    return delta


def _without(runs: dict[bytes, list[PageRef]], others: dict[bytes, list[PageRef]]) -> list[PageRef]:
    return [leaf for name, run in runs.items() if name not in others for leaf in run]


def _parent_of(key: bytes) -> bytes:
    return key_of(names_of(key)[:-1])


def _whiteouts_and_directories(
    removed: list[bytes], changed: list[Record], find: Callable[[bytes], Record | None]
) -> dict[bytes, Record]:
    gone = {*removed, *(record.key for record in changed if not stat.S_ISDIR(record.mode))}
    found = {key: Record(key, 0, flags=_core.ENTRY_DELETE) for key in removed if _parent_of(key) not in gone}
    for key in [b"", *map(_parent_of, [*found, *(record.key for record in changed)])]:
        while not (key in found and stat.S_ISDIR(found[key].mode)):
            if not ((directory := find(key)) and stat.S_ISDIR(directory.mode)):
                raise DamagedError("its manifest is malformed: an entry does not lie in a directory")
            found[key], key = directory, _parent_of(key)
    return found
