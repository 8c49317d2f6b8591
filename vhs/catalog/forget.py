"""`forget`: the removal of snapshots by ID."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from vhs.catalog.refs import holders, no_such, own_root, resolve
from vhs.catalog.removal import discard_if_damaged, forget_snapshots
from vhs.catalog.roots import StoredRoot, read_root
from vhs.context import Call
from vhs.errors import DamagedError
from vhs.format import layout
from vhs.results import Page
from vhs.results.names import Forgotten


def forget(call: Call, id_prefixes: Sequence[str]) -> Page[Forgotten]:
    """Forget snapshots. All are looked up first, so that a mistyped ID stops the call before any goes."""
    owns = {_id_of(own): own for own in (_look_up(call, prefix) for prefix in id_prefixes)}
    names: dict[str, list[str]] = defaultdict(list)
    pins: dict[str, list[str]] = defaultdict(list)
    for found in holders(call):
        if found.holder.key.startswith(layout.NAMES):
            names[found.snapshot.id].append(found.holder.root.name)
        else:
            pins[found.snapshot.id].append(found.holder.key.removeprefix(layout.PINS))
    for snapshot_id, own in owns.items():
        if own.root.stub and not own.root.snapshot and not names[snapshot_id] and not pins[snapshot_id]:
            raise no_such(call.repo.store, snapshot_id)
    call.check()
    for own in owns.values():
        if own.version is None:
            discard_if_damaged(call.repo, own.key)
    forget_snapshots(call.detached(), owns.values())
    return Page(
        items=tuple(Forgotten(id=key, names=tuple(sorted(names[key])), pins=tuple(pins[key])) for key in owns)
    )


def _id_of(own: StoredRoot) -> str:
    return own.key.removeprefix(layout.SNAPSHOTS)


def _look_up(call: Call, id_prefix: str) -> StoredRoot:
    """Find a snapshot's own root. An unreadable one comes back as missing, so that it can be discarded."""
    call.check()
    try:
        own = own_root(call.repo, id_prefix)
    except DamagedError:
        keys = [item.key for item in call.repo.store.list(layout.snapshot_key(id_prefix))]
        if len(keys) != 1:
            raise
        return StoredRoot(key=keys[0])
    return own or read_root(call.repo, layout.snapshot_key(resolve(call.repo, id_prefix).snapshot.id))
