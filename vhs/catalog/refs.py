"""From what a user calls a snapshot to a root that holds it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from vhs.catalog.roots import StoredRoot, key_of_name, read_root
from vhs.catalog.spelling import check_name, looks_like_id, short
from vhs.context import Context
from vhs.errors import DamagedError, NotFoundError, UsageError
from vhs.format import layout
from vhs.format.snapshots import SnapshotRecord
from vhs.value import Value

Result = TypeVar("Result")


class Located(Value):
    """A snapshot, and the root in which it was found alive."""

    snapshot: SnapshotRecord
    holder: StoredRoot


def check_ref(ref: str) -> str:
    return ref.lower() if isinstance(ref, str) and looks_like_id(ref) else check_name(ref)


def located_in(holder: StoredRoot) -> Located | None:
    snapshot = holder.root.snapshot
    return Located(snapshot=snapshot, holder=holder) if snapshot else None


def find_by_id(context: Context, snapshot_id: str) -> Located | None:
    return located_in(read_root(context, layout.snapshot_key(snapshot_id)))


def resolve(context: Context, ref: str) -> Located:
    """`ref` is a name, a snapshot ID or a unique prefix of one."""
    ref = check_ref(ref)
    if not looks_like_id(ref):
        found = located_in(read_root(context, key_of_name(context, ref)))
    elif len(ref) == 2 * layout.SNAPSHOT_ID_SIZE:
        found = find_by_id(context, ref)
    else:
        keys = (item.key for item in context.store.list(layout.snapshot_key(ref)))
        matches = filter(None, (located_in(read_root(context, key)) for key in keys))
        found = next(matches, None)
        if next(matches, None):
            raise UsageError(f"more than one snapshot starts with {ref}; give more of its ID")
    if found is None:
        kind = "snapshot" if looks_like_id(ref) else "name"
        raise NotFoundError(f"there is no {kind} {ref} in {context.store.location}; see `vhs list`")
    return found


def relocate(context: Context, located: Located) -> Located | None:
    """Read a snapshot's root again. Return the snapshot if its data has been moved since."""
    snapshot = located.snapshot
    alive = False
    for key in dict.fromkeys((located.holder.key, layout.snapshot_key(snapshot.id))):
        now = located_in(read_root(context, key))
        if now and now.snapshot.id == snapshot.id:
            if now.snapshot.manifest != snapshot.manifest:
                return now
            alive = True
    if not alive:
        raise NotFoundError(f"snapshot {short(snapshot.id)} was forgotten while it was being read")
    return None


def read_through_moves(context: Context, located: Located, read: Callable[[Located], Result]) -> Result:
    """Call `read`, and again whenever it failed only because the snapshot's data had been moved."""
    while True:
        try:
            return read(located)
        except DamagedError as error:
            moved = relocate(context, located)
            if moved is None:
                raise DamagedError(
                    f"snapshot {short(located.snapshot.id)} is damaged: {error}; "
                    "`vhs verify --read-data` lists all that is hit"
                ) from error
            located = moved
