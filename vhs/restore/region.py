"""The keys at which a directory with a baseline may differ from a snapshot."""

from __future__ import annotations

import stat
from collections.abc import Iterable, Iterator
from heapq import merge
from itertools import groupby
from operator import itemgetter

from vhs import _core
from vhs.cache.stats import CachedTree, IdRanges, Origin, StatCache
from vhs.errors import DamagedError, NotFoundError
from vhs.format import paths
from vhs.format.records import Record
from vhs.manifest.cursor import EVERYTHING, Cursor
from vhs.manifest.key_set import KeyRange, KeySet
from vhs.restore.baseline import Baseline
from vhs.restore.known_data import cached_entries, unchanged_entries
from vhs.runtime.job import Job
from vhs.snapshot.reader import Reader
from vhs.value import Value


class Region(Value):
    """Keys outside of which the directory, its baseline and the snapshot are all the same.

    With each key come the directories above it, and the other names of a hard link.
    """

    keys: KeySet
    baseline: Baseline
    wanted: Reader  # The snapshot.
    unchanged: _core.Table  # The baseline's entries at those of `keys` that have not changed since.

    def stats(self, origins: list[Origin]) -> StatCache:
        """Give the stat cache of the last rollback. It lists only a region, so no save may have it."""
        repo = self.wanted.call.repo
        return StatCache(repo.host.cache, f"{repo.scope}/rollback", repo.protection, origins, [])

    def known_data(self, cached: CachedTree) -> _core.Table:
        """Give the entries whose data the files hold, as far as the baseline or `cached` vouches for them."""
        rolled_back = cached_entries(cached, self.keys & self.baseline.changed, self.wanted)
        return self.unchanged.edited(rolled_back, 0, len(rolled_back))


def region_of(
    baseline: Baseline, wanted: Reader, idmap: IdRanges, also: Iterable[KeyRange] = ()
) -> Region | None:
    """Find the region for a snapshot that is shifted by `idmap`. None means that a manifest has gone."""
    base = Reader(wanted.call, baseline.located)
    same_ids = sorted(idmap) == sorted(baseline.idmap)
    given = [*baseline.changed, *baseline.touched, *also] if same_ids else [EVERYTHING]

    def find(cursor: Cursor) -> Region:
        differing = _differing_ranges(wanted.call, cursor, wanted.cursor) if same_ids else ()
        keys = with_holders([paths.own_range(b""), *given, *differing])
        if links := _other_links(keys, cursor, wanted.cursor):
            keys |= with_holders(map(paths.own_range, links))
        return Region(
            keys=keys, baseline=baseline, wanted=wanted, unchanged=unchanged_entries(baseline, cursor, keys)
        )

    try:
        return base.read(find, wanted)
    except (DamagedError, NotFoundError):  # If it was the snapshot's, the caller will run into that too.
        return None


def region_of_image(baseline: Baseline, wanted: Reader, name: bytes) -> Region | None:
    """Give the region that is all of one image in a mount. None means that the baseline has gone."""
    keys = with_holders([paths.own_range(paths.key_of([name]))])
    try:
        unchanged = Reader(wanted.call, baseline.located).read(
            lambda cursor: unchanged_entries(baseline, cursor, keys)
        )
    except (DamagedError, NotFoundError):
        return None
    return Region(keys=keys, baseline=baseline, wanted=wanted, unchanged=unchanged)


def _differing_ranges(job: Job, first: Cursor, second: Cursor) -> Iterator[KeyRange]:
    """Yield the ranges in which two manifests differ, reading only the leaves that they do not share."""
    if first.top.content_id == second.top.content_id:
        return
    cursors = first, second
    leaves = [cursor.leaves() for cursor in cursors]
    shared = {ref[:3] for ref in leaves[0]}.intersection(ref[:3] for ref in leaves[1])

    def pieces(side: int) -> Iterator[tuple[bytes, int, Record, object]]:
        for leaf in cursors[side].pages.leaves(ref for ref in leaves[side] if ref[:3] not in shared):
            job.check()
            for index in range(len(table := leaf.table)):
                extents = [extent[:5] for extent in table.extents(index)]
                yield table.key(index), side, Record(*table.entry(index)), extents

    for key, group in groupby(merge(pieces(0), pieces(1), key=itemgetter(0)), key=itemgetter(0)):
        sides: tuple[list[object], list[object]] = [], []
        directories = 0
        for _, side, record, extents in group:
            sides[side].append((record, extents))
            directories += stat.S_ISDIR(record.mode)
        if sides[0] != sides[1]:
            yield paths.own_range(key)
        if directories == 1:  # All below it differs, and one range is quicker to use than many.
            yield paths.descendants_range(paths.names_of(key))


def with_holders(ranges: Iterable[KeyRange]) -> KeySet:
    """Add the directories above all keys in some ranges."""
    whole: list[KeyRange] = []
    holders: set[bytes] = set()
    for start, stop in ranges:
        if (start, stop) == paths.own_range(start):
            names = paths.names_of(start)[:-1]
        else:
            names = _directory_around(start, stop)
            if (start, stop) != paths.children_range(names):
                start, stop = paths.descendants_range(names)
        whole.append((start, stop))
        while (key := paths.key_of(names)) not in holders:
            holders.add(key)
            names = names[:-1]
    return KeySet([*whole, *map(paths.own_range, holders)])


def _directory_around(start: bytes, stop: bytes | None) -> list[bytes]:
    """Find the deepest directory that has all of a range below it."""
    names = paths.names_of(start.partition(b"\0\0")[0]) if stop and not start.startswith(b"\0") else []
    while names and not _is_within((start, stop), paths.descendants_range(names)):
        names.pop()
    return names


def _is_within(inner: KeyRange, outer: KeyRange) -> bool:
    return outer[0] <= inner[0] and (outer[1] is None or (inner[1] is not None and inner[1] <= outer[1]))


def _other_links(keys: KeySet, base: Cursor, wanted: Cursor) -> list[bytes]:
    """List the keys outside a region that are hard links of those in it, in either manifest.

    Nothing leads from one link to the others. So if any is missing, this reads leaves until it has them all.
    """
    missing: dict[int, int] = {}
    for cursor in (base, wanted):
        lacking: dict[int, int] = {}
        for link in _links_in(cursor.select(keys)):
            lacking[link.link_group] = lacking.get(link.link_group, link.link_count) - 1
        missing |= {group: count for group, count in lacking.items() if count > 0}
    found: list[bytes] = []
    if not missing:
        return found
    for leaf in wanted.pages.leaves(leaf for leaf in wanted.leaves() if leaf.entries):
        for link in _links_in(leaf.table):
            if link.link_group in missing and link.key not in keys:
                found.append(link.key)
        if len(found) >= sum(missing.values()):
            break
    return found


def _links_in(table: _core.Table) -> list[Record]:
    return [Record(*table.entry(index)) for index in _core.linked_entries(table)]
