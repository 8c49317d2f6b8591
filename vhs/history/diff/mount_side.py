"""The two sides of a diff with a mount, each cut down to the region in which they may differ."""

from __future__ import annotations

import stat
from collections.abc import Iterator

from vhs import _core
from vhs.cache.stats import CachedTree
from vhs.format import paths
from vhs.format.records import Record
from vhs.history.diff.disk_side import Disk, DiskSide
from vhs.history.diff.side import Side, StoredSide
from vhs.manifest.cursor import EVERYTHING, Row, index_of, row_at
from vhs.manifest.key_set import KeyRange, KeySet
from vhs.restore.baseline import Baseline
from vhs.restore.known_data import cached_entries
from vhs.restore.region import Region, region_of, region_of_image, with_holders
from vhs.save.sources.merged_view import IGNORE_FILE
from vhs.snapshot.reader import Reader


def mount_sides(disk: Disk, baseline: Baseline) -> tuple[Side, Side] | None:
    """Give the sides of the snapshot and of the mount, or None if the baseline can no longer be read."""
    other = disk.other
    if name := disk.sources.file_name:
        if not (region := region_of_image(baseline, other, name)):
            return None
        walk = disk.walk(CachedTree(), without_data=True)
        return StoredSide(other), DiskSide(disk, walk, _with_data(disk, walk, region, _core.Table()))
    hidden_anew: list[KeyRange] = []
    while region := region_of(baseline, other, disk.idmap, hidden_anew):
        walk = disk.walk(CachedTree(), region.keys, without_data=True)
        is_first = disk.ignore_files and not hidden_anew
        if is_first and (hidden_anew := list(_under_new_rules(walk, other, region.keys))):
            continue
        wanted = other.cursor.select(region.keys)
        return StoredSide(other, wanted), DiskSide(disk, walk, _with_data(disk, walk, region, wanted))
    return None


def _under_new_rules(walk: _core.Walk, other: Reader, seen: KeySet) -> Iterator[KeyRange]:
    """Yield the ranges in which the mount's ignore files may hide what has not changed."""
    recorded, found = dict(other.snapshot.exclusions.ignore_files), dict(walk.ignore_files())
    if found and not recorded:  # One anywhere else may show that the snapshot's save applied none.
        yield EVERYTHING
    for folder in recorded | found:
        names = paths.split_path(folder)
        if folder in found:
            is_new = found[folder] != recorded.get(folder)
        else:  # Dropping a file can only hide more if it made an exception.
            key = paths.key_of([*names, IGNORE_FILE])
            is_new = b"!" in recorded[folder] and (key in seen or not other.cursor.find(key))
        if is_new:
            yield paths.descendants_range(names)


def _with_data(disk: Disk, walk: _core.Walk, region: Region, wanted: _core.Table) -> _core.Table:
    """List a walk's entries. A changed file gets its extents only if it has the size of the `wanted` one."""
    listed = disk.capture(walk)
    rows = [row for index in range(len(listed)) if not _is_gone(row := row_at(listed, index))]
    files = [row.record for row in rows if row.record.size and stat.S_ISREG(row.record.mode)]
    changed = region.baseline.changed
    in_doubt = [file for file in files if file.key in changed and _file_like(file, wanted)]
    data = {file.key: _file_like(file, region.unchanged) for file in files} | _read(disk, region, in_doubt)
    table = _core.Table()
    for record, own in rows:
        source = None if own[0].extents(own[1]) else data.get(record.key)
        flags = (source.record if source else record).flags & _core.ENTRY_ALIGNED
        table.append(record._replace(flags=flags), [])
        if record.key in data:
            _core.take_extents(table, source.data if source else own)
    return table


def _read(disk: Disk, region: Region, files: list[Record]) -> dict[bytes, Row | None]:
    """Find the extents of some files, by reading those that are not as the last rollback left them."""
    if not files:
        return {}
    keys = KeySet(paths.own_range(file.key) for file in files)
    cached = region.stats(disk.sources.origins).load().replace(same_ids=False)
    known = cached_entries(cached, keys, disk.other)
    walk = disk.replace(ignore_files=False).walk(cached if len(known) else CachedTree(), with_holders(keys))
    read = disk.capture(walk)
    rows = {file: _file_like(file, read) for file in files}
    return {
        file.key: _file_like(file, known) if row and row.record.flags & _core.ENTRY_SAME_DATA else row
        for file, row in rows.items()
    }


def _is_gone(row: Row) -> bool:
    return bool(row.record.flags & _core.ENTRY_DELETE)


def _file_like(file: Record, table: _core.Table) -> Row | None:
    """Find the entry at a file's key, if that is a file of the same size."""
    row = None if (index := index_of(table, file.key)) is None else row_at(table, index)
    is_like = row and not _is_gone(row) and stat.S_ISREG(row.record.mode) and row.record.size == file.size
    return row if is_like else None
