"""Compaction: an ordinary writer that gives snapshots a new placement, wherever they are held."""

from __future__ import annotations

from collections.abc import Mapping, Set

from vhs.catalog.publish import publish_placement
from vhs.catalog.reservation import Reservation
from vhs.catalog.roots import StoredRoot, read_control
from vhs.context import Call
from vhs.errors import DamagedError, VhsError
from vhs.format.control import Control
from vhs.format.frames import DEFAULT_LEVEL
from vhs.format.layout import WRITER_ID_SIZE
from vhs.gc import candidates
from vhs.gc.inventory import Inventory
from vhs.manifest.occupancy import Occupancy
from vhs.packs.writer import PackWriter
from vhs.runtime.job import Tasks
from vhs.store import ObjectInfo


class Compaction:
    """One pass, which only reads until `run`. `control` was read before `inventory`, so it is the stamp."""

    def __init__(
        self,
        call: Call,
        control: Control,
        inventory: Inventory,
        packs: Mapping[bytes, ObjectInfo],
        thorough: bool,
    ) -> None:
        self._call = call
        self._stamp = control.epoch
        self._thorough = thorough
        self._roots: list[StoredRoot] = []
        self.stuck: set[bytes] = set()
        """The packs of damaged snapshots, which stay as they are."""
        for seen in inventory.roots:
            needed = seen.root.snapshot.packs().keys() if seen.root.snapshot else set[bytes]()
            if not needed.isdisjoint(packs):
                self._roots.append(seen)
                if not control.damaged.isdisjoint(needed):
                    self.stuck.update(needed)

        tops = [seen.root.snapshot.manifest for seen in self._roots if seen.root.snapshot]
        self._occupancy = Occupancy(call, tops, _newest_first(packs, last=control.damaged))
        self.stuck |= self._occupancy.stuck_packs()
        self.dirty = candidates.with_dead_bytes(call, self._occupancy, packs) if thorough else set()
        """If thorough, the packs that hold any byte which no snapshot uses."""
        self._live = candidates.live_data(self._occupancy) + self._occupancy.page_bytes()
        used = {frame.pack for frame in self._occupancy.needs} | {r.frame.pack for r in self._occupancy.pages}
        self._sizes = {pack: packs[pack].size for pack in used - self.stuck}
        self.leaving = candidates.wasteful(self._occupancy, self._sizes, self.dirty & self._sizes.keys())
        # Or the pages that are replaced would be the next run's dead bytes, and so on for ever.
        while thorough and (more := self._dirtied_by_leaving()):
            self.leaving |= more

    def _dirtied_by_leaving(self) -> set[bytes]:
        return (self._occupancy.packs_with_pages_over(self.leaving) & self._sizes.keys()) - self.leaving

    def bytes_to_move(self) -> int:
        return sum(self._live[pack] for pack in self.leaving)

    def restrict(self, limit: int) -> bool:
        """Keep to the deadest packs: one, and more up to `limit` bytes to move. Say if any was put off."""
        order = sorted(self.leaving, key=lambda pack: self._live[pack] / max(self._sizes[pack], 1))
        self.leaving = set()
        for pack in order:
            limit -= self._live[pack]
            if limit >= 0 or not self.leaving:
                self.leaving.add(pack)
        return len(self.leaving) < len(order)

    def run(self, reservation: Reservation) -> int:
        """Move the data, and return the bytes written. A root that has changed meanwhile is left as it is."""
        call = self._call
        # While these stand, a thorough collector knows that their bytes may still be copied.
        reservation.hold(self.leaving)
        with Tasks(call) as uploads:
            packs = PackWriter(call.repo, uploads, reservation.writer, DEFAULT_LEVEL)
            try:
                now = self._occupancy.evacuate(self.leaving, packs, redact=self._thorough)
            except DamagedError:
                return 0  # A page that was there a moment ago has gone, so another collector is ahead.
            packs.flush()

        def switch(seen: StoredRoot) -> None:
            snapshot = seen.root.snapshot
            if snapshot and snapshot.manifest in now:
                placed = snapshot.replace(manifest=now[snapshot.manifest])
                publish_placement(call, placed, self._stamp, seen, reservation.writer, self.leaving)

        call.map_io(switch, self._roots)
        return packs.bytes_stored

    def damage(self) -> list[VhsError]:
        """What could not be read, other than because a collector had just deleted it."""
        found = self._occupancy.damaged
        gone = read_control(self._call.repo)[0].doomed_packs() if found else ()
        return [error for pack, error in found.items() if pack not in gone]


def _newest_first(packs: Mapping[bytes, ObjectInfo], last: Set[bytes]) -> list[bytes]:
    """Rank packs so that a chunk's newer copy is kept, since a save may have made it to gather a snapshot.

    One writer's packs stay together, so that of two who stored the same tree, one's packs die whole.
    """
    finished: dict[bytes, float] = {}
    for pack, item in packs.items():
        finished[pack[:WRITER_ID_SIZE]] = max(item.modified, finished.get(pack[:WRITER_ID_SIZE], 0))
    return sorted(packs, key=lambda pack: (pack in last, -finished[pack[:WRITER_ID_SIZE]], pack))
