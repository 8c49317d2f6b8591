"""The upkeep of the catalog's own records: markers, stubs and abandoned leases.

None of them keeps data alive. The next run puts back a marker or a stub, but not all that a stub knew.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import compress

from vhs.catalog.lineage import Lineage
from vhs.catalog.markers import image_marker, marker_keys
from vhs.catalog.root_scan import list_roots
from vhs.catalog.roots import StoredRoot, read_root, update_root
from vhs.context import Call
from vhs.format import layout
from vhs.format.protection import Protection
from vhs.format.roots import Root, Stub


def prune_catalog(call: Call, roots: Sequence[StoredRoot], now_ns: int) -> None:
    """Repair markers, and drop unneeded stubs and leases. `roots` is every root, read after retention."""
    _repair_markers(call, roots)
    _prune_stubs(call, roots)

    def without_lease(root: Root) -> Root:
        abandoned = root.lease and not root.snapshot and not root.intents and not root.is_leased(now_ns)
        return Root() if abandoned else root

    leased = [seen for seen in roots if seen.root.lease and seen.key.startswith(layout.NAMES)]
    call.map_io(lambda seen: update_root(call.repo, seen, without_lease), leased)


def _markers_of(protection: Protection, own: StoredRoot) -> list[str]:
    snapshot = own.root.snapshot
    return marker_keys(protection, snapshot, own.root.name) if snapshot else []


def _repair_markers(call: Call, roots: Sequence[StoredRoot]) -> None:
    store, protection = call.repo.store, call.repo.protection
    own_roots = [own for own in roots if own.key.startswith(layout.SNAPSHOTS)]
    wanted = {key for own in own_roots for key in _markers_of(protection, own)}
    present = {item.key for item in store.list(layout.MARKERS)}
    call.map_io(lambda key: store.put(key, []), wanted - present)

    def is_needed(marker: str) -> bool:
        snapshot_id = marker.rpartition("-")[2]
        if len(snapshot_id) != 2 * layout.SNAPSHOT_ID_SIZE or not layout.is_hex(snapshot_id):
            return False
        own = read_root(call.repo, layout.snapshot_key(snapshot_id))
        if not own.root.snapshot:
            return bool(own.root.intents)
        return marker in (*_markers_of(protection, own), image_marker(protection, own.root.snapshot))

    def needed_among(markers: set[str]) -> set[str]:
        return set(compress(markers, call.map_io(is_needed, markers)))

    stray = present - wanted
    stray -= needed_among(stray)
    store.delete(stray)
    # A writer that had been fenced may have come back meanwhile.
    call.map_io(lambda key: store.put(key, []), needed_among(stray))


def _prune_stubs(call: Call, roots: Sequence[StoredRoot]) -> None:
    lineage = Lineage(roots)
    needed = lineage.needed_stubs()
    unneeded = lineage.forgotten - needed.keys()
    if unneeded:
        # One pass can miss a snapshot that goes from a root which it has yet to read to one that it has read.
        keys = list_roots(call, layout.ROOT_PREFIXES)
        again = call.map_io(partial(read_root, call.repo), keys)
        if not _name_and_pin_writers(roots).isdisjoint(_name_and_pin_writers(again)):
            return
        lineage = Lineage([*roots, *again])
        needed = lineage.needed_stubs()
        unneeded -= needed.keys() | lineage.listed
        roots = again
    own_roots = {own.key: own for own in roots}

    def settle(snapshot_id: str) -> None:
        key = layout.snapshot_key(snapshot_id)
        stub = needed.get(snapshot_id)
        update_root(call.repo, own_roots.get(key, StoredRoot(key=key)), partial(_with_stub, stub))

    # The stubs that stay must point past the others before those go.
    call.map_io(settle, needed)
    call.map_io(settle, unneeded)


def _name_and_pin_writers(roots: Sequence[StoredRoot]) -> set[bytes]:
    """Find the writers that are moving a name or a pin to a stored snapshot. No intent says to which."""
    writers = {intent.writer for seen in roots for intent in seen.root.intents}
    own_roots = (own.root for own in roots if own.key.startswith(layout.SNAPSHOTS))
    return writers - {intent.writer for root in own_roots for intent in root.intents}


def _with_stub(stub: Stub | None, root: Root) -> Root:
    if root.snapshot or root.stub == stub:
        return root
    return root.replace(stub=stub) if stub else Root(intents=root.intents)
