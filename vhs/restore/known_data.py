"""The entries that say what the files in a mount hold, which spares reading them."""

from __future__ import annotations

import stat
from array import array
from contextlib import suppress
from itertools import chain

from vhs import _core
from vhs.cache.stats import CachedTree
from vhs.catalog.refs import find_by_id
from vhs.errors import DamagedError
from vhs.format.layout import PACK_ID_SIZE
from vhs.format.records import Extent, Frame, Record
from vhs.format.redaction import merged
from vhs.manifest.cursor import Cursor, index_of
from vhs.manifest.key_set import KeySet
from vhs.restore.baseline import Baseline, Written
from vhs.snapshot.reader import Reader

_NO_CHUNK = bytes(32)
_NO_FRAME = Frame(bytes(PACK_ID_SIZE), 0, 1, _core.MAX_CHUNK)
_SLICE = _core.MAX_CHUNK // 2


def unchanged_entries(baseline: Baseline, cursor: Cursor, keys: KeySet) -> _core.Table:
    """Load the baseline's entries at those of some keys that have not changed since.

    What was written to an image becomes slices of a chunk that no file has, so only reading can settle it.
    """
    table, edits = cursor.select(keys & ~baseline.changed), _core.Table()
    for key, written in sorted(baseline.written.items()):
        if (index := index_of(table, key)) is not None and stat.S_ISREG(Record(*table.entry(index)).mode):
            _add_written(edits, table, index, written)
    return table.edited(edits, 0, len(edits)) if len(edits) else table


def _add_written(edits: _core.Table, table: _core.Table, index: int, written: Written) -> None:
    record = Record(*table.entry(index))._replace(size=written.size)
    ranges = [
        (start, min(stop, record.size)) for start, stop in merged(written.ranges) if start < record.size
    ]
    (unknown := _core.Table()).append(
        record,
        [
            Extent(at, min(_SLICE, stop - at), 0, _core.MAX_CHUNK, _NO_CHUNK, _NO_FRAME, 0)
            for start, stop in ranges
            for at in range(start, stop, _SLICE)
        ],
    )
    edits.append(record, [])
    _core.take_extents(edits, (table, index), (unknown, 0), array("Q", chain(*ranges)).tobytes())


def cached_entries(cached: CachedTree, keys: KeySet, at_hand: Reader) -> _core.Table:
    """Load the entries at some keys of the snapshot that a stat cache speaks of, if it can still be read."""
    if cached.content_id == at_hand.snapshot.manifest.content_id:
        return at_hand.cursor.select(keys)
    with suppress(DamagedError):
        if cached.snapshot_id and (located := find_by_id(at_hand.call.repo, cached.snapshot_id)):
            return Reader(at_hand.call, located).cursor.select(keys)
    return _core.Table()
