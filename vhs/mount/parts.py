"""The parts of a save that lie in mounts, of which only what was written is read."""

from __future__ import annotations

import os
import stat
import time
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

from vhs import _core
from vhs.catalog.refs import Located
from vhs.context import Call
from vhs.errors import SourceError
from vhs.format.paths import descendants_range, key_of, names_of, own_range
from vhs.format.records import Record
from vhs.manifest.cursor import Row, index_of
from vhs.mount.baseline import baseline_of
from vhs.mount.state.folder import state_at
from vhs.mount.state.places import place_in_mount
from vhs.restore.baseline import Baseline
from vhs.save.attempt import Attempt
from vhs.save.edits import Data, Edits
from vhs.save.sources.origins import Sources
from vhs.save.sources.patches import Patch, Patches, pack_ranges

# A save that has locked one mount waits no longer for another, whose own save may be waiting for the first.
_LOCK_SECONDS = 5.0


class _Place(NamedTuple):
    file: int  # The part, open.
    directory: str  # Of a mount.
    below: list[bytes]  # The names that lead from there to a part.


def with_mounted_parts(call: Call, parts: Patches, locked: str | None = None) -> Patches:
    """Have a producer take from snapshots all that mounts show of them. The caller has a mount `locked`."""
    scan, places, provisional = parts.scan, {}, dict[bytes, Patch | None]()
    for name, file, _ in () if scan.rehash else scan.sources.origins:
        if name in parts.patches or not (found := place_in_mount(file)) or found[0] == locked:
            continue
        directory, path = found
        places[name] = place = _Place(file, directory, os.fsencode(path[len(directory) :]).split(b"/")[1:])
        provisional[name] = None
        # Asking also flushes what was written through a mapping, which must come before the walk.
        if _serves_images(directory) and (baseline := _baseline(call, directory, locked)) and place.below:
            written = baseline.written.get(key := key_of(place.below))
            ranges = pack_ranges(written.ranges if written else ())
            provisional[name] = Patch(
                ranges=ranges, under=baseline.located, key=key, resizes=True, found_early=True
            )
    find_known = partial(_Unwritten, places, locked) if places else None
    return parts.replace(scan=scan.replace(find_known=find_known), in_mounts=provisional)


def _serves_images(directory: str) -> bool:
    """Say whether a mount is a FUSE mount of its own, whose files change only as images do."""
    record = state.read() if (state := state_at(directory)) else None
    return record is not None and record.kind in ("images", "read-only")


def _baseline(call: Call, directory: str, locked: str | None) -> Baseline | None:
    deadline = time.monotonic() + _LOCK_SECONDS

    def check() -> None:
        call.check()
        if locked and time.monotonic() > deadline:
            raise SourceError("it is being saved")

    return baseline_of(call, directory, directory, check)


class _Unwritten:
    """The files of one attempt that a mount's snapshot has.

    Mounts are asked after the walk. A later write is then one that the capture sees.
    """

    def __init__(
        self,
        places: Mapping[bytes, _Place],
        locked: str | None,
        sources: Sources,
        attempt: Attempt,
        edits: Edits,
    ) -> None:
        # A part that has been staged is no longer what its mount shows.
        self._places = {
            name: places[name]
            for name, file, _ in sources.origins
            if name in places and places[name].file == file
        }
        self._locked, self._attempt, self._edits = locked, attempt, edits
        self._spared: dict[int, Data] = {}  # By edit.
        self._confined: dict[int, tuple[Data, bytes]] = {}

    def spare(self, capture: _core.Capture) -> None:
        directories = {place.directory for place in self._places.values()}
        baselines = {each: _baseline(self._attempt.call, each, self._locked) for each in directories}
        for name, place in self._places.items():
            if (baseline := baselines[place.directory]) and self._attempt.reuse.admit(baseline.located):
                for row in self._rows(baseline.located, place.below):
                    below = names_of(row.record.key)[len(place.below) :]
                    self._spare(capture, key_of([name, *below] if name else below), row, baseline)

    def _rows(self, located: Located, names: list[bytes]) -> list[Row]:
        with self._attempt.reuse.building_on(located) as cursor:
            ranges = own_range(key_of(names)), descendants_range(names)
            return [row for keys in ranges for row in cursor.rows(keys) if stat.S_ISREG(row.record.mode)]

    def _spare(self, capture: _core.Capture, key: bytes, row: Row, baseline: Baseline) -> None:
        index = index_of(self._edits.table, key)
        if index is None or row.record.key in baseline.changed:
            return
        if written := baseline.written.get(row.record.key):
            if capture.confine(index, ranges := pack_ranges(written.ranges)):
                self._confined[index] = row.data, ranges
        elif capture.spare(index, row.record.size):
            self._spared[index] = row.data

    def fill_in(self) -> None:
        if not (self._spared or self._confined):
            return
        edits = self._edits
        captured = edits.restart(edits.base)
        by_link: dict[int, Data] = {}  # A hard link's other names have the flag of its first.
        for index in range(len(captured)):
            record = Record(*captured.entry(index))
            data = self._spared.get(index) or by_link.get(record.link_group)
            if data and record.flags & _core.ENTRY_SAME_DATA:
                edits.put(record._replace(flags=record.flags & ~_core.ENTRY_SAME_DATA), data)
                if record.link_group:
                    by_link[record.link_group] = data
            elif index in self._confined and stat.S_ISREG(record.mode):
                under, ranges = self._confined[index]
                edits.put_patched(record, under, (captured, index), ranges)
            else:
                edits.put_back(captured, index, index + 1)
