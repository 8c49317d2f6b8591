"""The removal of snapshots and names. The name goes first, then snapshots' roots, then markers.

Intents stay where they are, so a writer that is under way meets a conflict and loses nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

from vhs.catalog.markers import id_at, marked_positions, marker_keys
from vhs.catalog.roots import StoredRoot, read_root, update_root
from vhs.context import Call, Repo
from vhs.errors import AccessDeniedError, DamagedError
from vhs.format import layout
from vhs.format.roots import Root, Stub
from vhs.runtime.messages import warn


def _forgotten(seen: Root, successor: str | None, root: Root) -> Root:
    # One that a copy has brought back on other terms is not the one that was chosen.
    if root.snapshot is None or (root.name, root.expires_ns) != (seen.name, seen.expires_ns):
        return root
    stub = Stub(ancestor=successor, time_ns=root.snapshot.time_ns) if successor else Stub.of(root.snapshot)
    return Root(intents=root.intents, name=root.name, tags=root.tags, stub=stub)


def forget_snapshots(call: Call, roots: Iterable[StoredRoot], successor: str | None = None) -> list[str]:
    """Turn snapshots' own roots into stubs, and return their IDs. Names and pins keep what they hold.

    Their descendants are led to a `successor`, if one has taken their place.
    """
    repo = call.repo
    live = [(own, own.root.snapshot) for own in roots if own.root.snapshot]
    left = call.map_io(
        lambda pair: update_root(repo, pair[0], partial(_forgotten, pair[0].root, successor)), live
    )
    gone = [pair for pair, now in zip(live, left, strict=True) if now.root.snapshot is None]
    markers = (key for own, snapshot in gone for key in marker_keys(repo.protection, snapshot, own.root.name))
    with suppress(AccessDeniedError):  # The snapshots are gone, and gc clears markers that stay.
        repo.store.delete(markers)
    return [snapshot.id for _, snapshot in gone]


def saved_under(call: Call, name: str) -> list[StoredRoot]:
    """The roots of the live snapshots that belong to a name."""

    def read(position: str) -> StoredRoot | None:
        try:
            own = read_root(call.repo, layout.snapshot_key(id_at(position)))
        except DamagedError as error:
            warn(f"{error}, so that snapshot is passed over; remove it with `vhs forget`")
            return None
        return own if own.root.snapshot and own.root.name == name else None

    return list(filter(None, call.map_io(read, marked_positions(call.repo, name))))


def clear_name(repo: Repo, seen: StoredRoot, may_go: Callable[[Root], bool]) -> bool:
    """Empty a name's root, unless it has changed since it was `seen` or `may_go` refuses. Say if it went."""

    def cleared(root: Root) -> Root:
        empty = Root(intents=root.intents)
        unchanged = root.changed_ns == seen.root.changed_ns and _held_id(root) == _held_id(seen.root)
        return empty if root != empty and unchanged and may_go(root) else root

    # With nothing to clear there is no swap, which would have shown that the name has been made since.
    is_empty = seen.root == Root(intents=seen.root.intents)
    left = update_root(repo, read_root(repo, seen.key) if is_empty else seen, cleared).root
    return left == Root(intents=left.intents)


def discard_if_damaged(repo: Repo, key: str) -> bool:
    """Remove a root if it cannot be read, and say whether it was so."""
    if stored := repo.store.read(key):
        try:
            read_root(repo, key)
        except DamagedError as error:
            # The version guards against a repair that has come in between.
            unreadable = Root(changed_ns=1)
            seen = StoredRoot(key=key, root=unreadable, version=stored.version)
            update_root(repo, seen, lambda root: Root() if root is unreadable else root)
            warn(f"{error}, so it was discarded")
            return True
    return False


def _held_id(root: Root) -> str | None:
    return root.snapshot.id if root.snapshot else None
