"""The steps of a gc. Those that only free space precede those that need some, so a full disk is no bar."""

from __future__ import annotations

import time
from collections.abc import Iterator, Set

from vhs.catalog.reservation import Reservation
from vhs.catalog.roots import StoredRoot, read_control
from vhs.context import Call
from vhs.errors import ConflictError, DamagedError, NoSpaceError
from vhs.format import layout
from vhs.gc import stalled_writers
from vhs.gc.compaction import Compaction
from vhs.gc.inventory import Inventory, list_packs, take_inventory
from vhs.gc.prune import prune_catalog
from vhs.gc.retention import Retention, apply_retention, plan_retention
from vhs.gc.sweep import reclaim
from vhs.results.upkeep import Collected
from vhs.runtime.messages import warn
from vhs.store import ObjectInfo

_PACKS_PER_PASS = 2048  # Bounds the memory that the chunks in use take.
_THOROUGH_ROUNDS = 7
_THOROUGH_PAUSE_SECONDS = 0.1  # Doubles with each round.

Packs = dict[bytes, ObjectInfo]


class Collector:
    """One gc of a repository. Call either `run` or `dry_run`, once."""

    def __init__(self, call: Call, grace_ns: int, thorough: bool) -> None:
        self._call, self._repo, self._store = call, call.repo, call.repo.store
        self._thorough = thorough
        self._grace_ns = 0 if thorough else grace_ns
        self._now_ns = time.time_ns()
        self._control, _ = read_control(call.repo)
        self._inventory = take_inventory(call)  # Before anything goes, so a bad root stops it all.
        self._own_writers: set[bytes] = set()
        self._deleted: Packs = {}
        self._compacted: set[bytes] = set()
        self._written = 0
        self._swept = 0
        self._stuck: set[bytes] = set()

    def run(self) -> Collected:
        call = self._call
        retention = apply_retention(call, self._inventory.roots, self._now_ns)
        stalled = stalled_writers.find_stalled(call, self._inventory, self._grace_ns)
        stalled_writers.fence(call, self._inventory, stalled)
        expected = None
        if retention.names or retention.snapshots or stalled:
            # Enough to suggest packs, none of which goes until the roots have been read again.
            expected = self._inventory = self._expected_after(retention, stalled)
        self._reclaim()
        if self._inventory is expected:
            self._read_again()
        self._sweep()
        due = self._due(list_packs(self._store))
        dirty = self._compact_all(due)
        if self._thorough:
            dirty = self._finish_erasing(dirty, examined=set(due))
        listed = list_packs(self._store)
        self._clear_hints(listed)
        try:
            prune_catalog(call, self._inventory.roots, self._now_ns)
        except NoSpaceError as error:
            warn(f"listings were not repaired: {error}")
        if self._thorough:
            self._raise_if_not_erased(listed.keys() & self._stuck, listed.keys() & dirty)
        return self._outcome(retention, stalled, listed, dry_run=False)

    def dry_run(self) -> Collected:
        call, found = self._call, self._inventory
        retention = plan_retention(found.roots, self._now_ns)
        stalled = stalled_writers.find_stalled(call, found, self._grace_ns)
        self._inventory = self._expected_after(retention, stalled)
        listed = list_packs(self._store)
        due = self._due(listed)
        self._deleted = {pack: item for pack, item in due.items() if not self._inventory.holds(pack)}
        for group in _groups({pack: item for pack, item in due.items() if pack not in self._deleted}):
            compaction = self._plan(group)
            self._compacted |= compaction.leaving
            self._deleted |= {pack: listed[pack] for pack in compaction.leaving}
            self._written += compaction.bytes_to_move()
        return self._outcome(retention, stalled, listed, dry_run=True)

    def _expected_after(self, retention: Retention, stalled: Set[bytes]) -> Inventory:
        found, expired = self._inventory, {seen.key for seen in (*retention.names, *retention.snapshots)}

        def afterwards(seen: StoredRoot) -> StoredRoot:
            root = stalled_writers.without_writers(seen.root, stalled)
            return seen.replace(root=root.replace(snapshot=None) if seen.key in expired else root)

        return Inventory(map(afterwards, found.roots), map(afterwards, found.reservations))

    def _finish_erasing(self, dirty: set[bytes], examined: set[bytes]) -> set[bytes]:
        """Go on until a round finds nothing to do, and return the packs that are still dirty.

        Saves that were under way may have pointed to the old packs once more, and another collector may
        have copied forgotten bytes out of them into packs that were not there to be examined.
        """
        for number in range(_THOROUGH_ROUNDS):
            dirty -= self._stuck | self._deleted.keys()
            if dirty:
                time.sleep(_THOROUGH_PAUSE_SECONDS * 2**number)
            self._read_again()
            self._reclaim()
            committed, listed = self._inventory.committed, list_packs(self._store)
            suspects = dirty | {pack for pack in committed - examined if not self._is_own(pack)}
            examined |= suspects
            dirty = self._compact_all({pack: listed[pack] for pack in suspects & listed.keys()})
            moved_meanwhile = (suspects & committed) - listed.keys()
            if dirty <= self._stuck and not moved_meanwhile:
                break
        return dirty

    def _read_again(self) -> None:
        self._control, _ = read_control(self._repo)
        self._inventory = take_inventory(self._call)

    def _is_past_grace(self, item: ObjectInfo) -> bool:
        # The store has its own clock, which must not keep anything from a gc with no grace.
        return not self._grace_ns or self._now_ns - item.modified * 1e9 >= self._grace_ns

    def _is_own(self, pack: bytes) -> bool:
        return pack[: layout.WRITER_ID_SIZE] in self._own_writers

    def _is_due(self, pack: bytes, item: ObjectInfo) -> bool:
        return self._is_past_grace(item) or self._is_own(pack)

    def _due(self, packs: Packs) -> Packs:
        busy = self._inventory.is_being_written
        return {pack: item for pack, item in packs.items() if self._is_due(pack, item) and not busy(pack)}

    def _reclaim(self) -> None:
        deleted, self._inventory = reclaim(self._call, self._inventory, self._is_due)
        self._deleted |= deleted
        if read_control(self._repo)[0].horizon > self._control.epoch:
            self._read_again()  # Compaction could commit nothing under the old stamp.

    def _sweep(self) -> None:
        """Delete temporary files. A writer that loses one must write it again, so any at work get time."""
        least = stalled_writers.STALL_SECONDS if self._inventory.writers else 0
        self._swept = self._store.sweep(max(self._grace_ns / 1e9, least))

    def _plan(self, packs: Packs) -> Compaction:
        return Compaction(self._call, self._control, self._inventory, packs, self._thorough)

    def _compact_all(self, packs: Packs) -> set[bytes]:
        """Compact packs. If the run is thorough, return those that were found to hold dead bytes."""
        try:
            return set[bytes]().union(*map(self._compact, _groups(packs)))
        except NoSpaceError as error:
            if self._thorough:
                raise
            warn(f"unused packs were deleted, but there is no room to compact the rest: {error}")
            return set()

    def _compact(self, packs: Packs) -> set[bytes]:
        """Compact one group. On a full disk, go on in smaller steps, each making room for the next."""
        dirty: set[bytes] = set()
        limit = None
        while True:
            compaction = self._plan(packs)
            dirty |= compaction.dirty
            more = limit is not None and compaction.restrict(limit)
            full = self._carry_out(compaction) if compaction.leaving else None
            if damage := compaction.damage():
                warn(f"{damage[0]}, so some packs were not compacted; run `vhs verify --read-data`")
            if damage or self._control.damaged:
                stuck = compaction.stuck | compaction.leaving if damage else compaction.stuck
                self._stuck |= compaction.dirty & stuck
            if full and len(compaction.leaving) == 1:
                raise full
            if full:
                limit = compaction.bytes_to_move() // 4
            elif more:
                packs = {pack: item for pack, item in packs.items() if pack not in compaction.leaving}
            else:
                return dirty

    def _carry_out(self, compaction: Compaction) -> NoSpaceError | None:
        full = None
        try:
            with Reservation(self._repo) as reservation:
                self._own_writers.add(reservation.writer)
                self._written += compaction.run(reservation)
            self._compacted |= compaction.leaving
        except NoSpaceError as error:
            full = error
            self._written += sum(item.size for item in self._store.list(layout.pack_key(reservation.writer)))
        self._read_again()
        # Its writer has ended, so whatever it failed to withdraw only keeps the old packs alive.
        if reservation.writer in self._inventory.writers:
            stalled_writers.fence(self._call, self._inventory, {reservation.writer})
            self._read_again()
        self._reclaim()
        return full

    def _clear_hints(self, packs: Packs) -> None:
        """Delete the receipts of packs that are gone or committed, and read-ahead lists that lack a root."""
        store, inventory = self._store, self._inventory
        keys = []
        for item in store.list(layout.RECEIPTS):
            pack = layout.pack_of(item.key, layout.RECEIPTS)
            spent = pack and (pack in self._deleted or pack not in packs or inventory.holds(pack))
            if pack and spent and not inventory.is_being_written(pack) and self._is_past_grace(item):
                keys.append(item.key)
        live = {layout.PREFETCH + seen.key for seen in inventory.roots if seen.root.snapshot}
        if self._thorough:  # Any list may have the paths of a snapshot that has been forgotten.
            live.clear()
        store.delete([*keys, *(item.key for item in store.list(layout.PREFETCH) if item.key not in live)])

    def _raise_if_not_erased(self, damaged: Set[bytes], busy: Set[bytes]) -> None:
        if damaged:
            raise DamagedError(
                f"forgotten bytes remain in {layout.pack_key(min(damaged))}, which a damaged snapshot needs; "
                "forget what `vhs verify --read-data` lists, then run gc --thorough again"
            )
        if busy:
            raise ConflictError(
                f"forgotten bytes remain in {layout.pack_key(min(busy))}, which a running save or gc "
                "still uses; run gc --thorough again once it has ended"
            )

    def _outcome(self, retention: Retention, stalled: Set[bytes], listed: Packs, dry_run: bool) -> Collected:
        unused = (item for pack, item in listed.items() if not self._inventory.holds(pack))
        return Collected(
            dry_run=dry_run,
            expired_names=tuple(sorted(seen.root.name for seen in retention.names)),
            expired_snapshots=tuple(own.key.removeprefix(layout.SNAPSHOTS) for own in retention.snapshots),
            writers_cleared=len(stalled),
            packs_deleted=len(self._deleted),
            packs_compacted=len(self._compacted & self._deleted.keys()),
            bytes_written=self._written,
            bytes_freed=sum(item.size for item in self._deleted.values()) + self._swept - self._written,
            bytes_in_grace=sum(item.size for item in unused if not self._is_past_grace(item)),
        )


def _groups(packs: Packs) -> Iterator[Packs]:
    """Group packs by age, since those of one age are the likeliest to hold copies of one chunk."""
    by_age = sorted(packs.items(), key=lambda pair: pair[1].modified)
    for start in range(0, len(by_age), _PACKS_PER_PASS):
        yield dict(by_age[start : start + _PACKS_PER_PASS])
