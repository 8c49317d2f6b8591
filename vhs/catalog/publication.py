"""What a new snapshot writes into its own root and, if it has one, into its name's."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial

from vhs.catalog.fence import admit
from vhs.catalog.publish import Update
from vhs.catalog.roots import StoredRoot
from vhs.catalog.syntax import short
from vhs.errors import ConflictError
from vhs.format import layout
from vhs.format.roots import Root
from vhs.format.snapshots import SnapshotRecord
from vhs.value import Value


class Publication(Value):
    """The name, tags and conditions that the caller gave a new snapshot, already checked."""

    name: str | None
    tags: Mapping[str, str]
    if_current: str | None = None
    lifetime_ns: int | None = None  # The snapshot's.
    token: bytes | None = None  # Of a lease on the name.
    settings: Callable[[Root], Root] | None = None  # Changes the name's root in the swap that moves it.

    def updates(self, snapshot: SnapshotRecord, name_root: StoredRoot | None) -> list[Update]:
        """List the roots to publish, given the name's as it was when the save began.

        The snapshot's own comes first, so it stands even if the name then raises `ConflictError`.
        """
        own = Update(StoredRoot(key=layout.snapshot_key(snapshot.id)), partial(self.own_root, snapshot))
        if name_root is None:
            return [own]
        return [own, Update(name_root, partial(self._move_name, snapshot, name_root.root))]

    def own_root(self, snapshot: SnapshotRecord, root: Root) -> Root:
        return root.replace(
            name=self.name or "",
            tags=self.tags,
            changed_ns=snapshot.time_ns,
            lifetime_ns=self.lifetime_ns,
            stub=None,
        )

    def _move_name(self, snapshot: SnapshotRecord, first_seen: Root, root: Root) -> Root:
        def conflict(reason: str) -> ConflictError:
            return ConflictError(f"{reason}; the snapshot was kept as {snapshot.id}", snapshot.id)

        assert self.name
        now, before = (held.snapshot.id if held.snapshot else "" for held in (root, first_seen))
        if now != snapshot.id:
            try:
                root = admit(root, self.name, self.token)
            except ConflictError as refusal:
                raise conflict(str(refusal)) from None
            where = f"at {short(now)}" if now else "not set"
            if now != before:
                raise conflict(f"the name {self.name} was changed during the save, and is now {where}")
            if self.if_current and not now.startswith(self.if_current):
                raise conflict(f"the name {self.name} is {where}, not at {short(self.if_current)}")
        if self.settings:
            root = self.settings(root)
        return root.replace(name=self.name, changed_ns=max(root.changed_ns, snapshot.time_ns))
