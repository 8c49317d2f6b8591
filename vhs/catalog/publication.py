"""Committing a new snapshot: its own root, its markers and, if it has one, its name."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import partial

from vhs.catalog.commit import Commit, PacksLostError
from vhs.catalog.fence import admit
from vhs.catalog.markers import marker_keys
from vhs.catalog.roots import StoredRoot
from vhs.catalog.syntax import short
from vhs.context import Repo
from vhs.errors import ConflictError
from vhs.format import layout
from vhs.format.roots import Root
from vhs.format.snapshots import SnapshotRecord
from vhs.runtime.cancellation import shielded
from vhs.runtime.job import Job, Tasks
from vhs.value import Value


class Publication(Value):
    """What the caller asked for, already checked."""

    name: str | None
    tags: Mapping[str, str]
    if_current: str | None
    lifetime_ns: int | None = None  # The snapshot's.
    token: bytes | None = None  # Of a lease on the name.
    settings: Callable[[Root], Root] | None = None  # Changes the name's root in the swap that moves it.


class Publisher:
    """Call `secure`, then wait until the packs are durable, then call `finish`; all inside `commit`."""

    def __init__(
        self,
        repo: Repo,
        commit: Commit,
        snapshot: SnapshotRecord,
        publication: Publication,
        name_root: StoredRoot | None,
    ) -> None:
        self._repo = repo
        self._commit = commit
        self._snapshot = snapshot
        self._publication = publication
        self._name_root = name_root  # As it was when the save began.

    def secure(self, job: Job, unproven_packs: Iterable[bytes]) -> int:
        """W2 to W4, in two round trips. Return an epoch at which none of the packs was doomed.

        `unproven_packs` are known only from a cache. That one exists proves nothing, but one that does
        not, as after a repository was put back from a backup, must never be pointed to.
        """
        roots = [StoredRoot(key=layout.snapshot_key(self._snapshot.id)), self._name_root]
        steps: list[Callable[[], None]] = [
            *(partial(self._commit.declare, root) for root in roots if root),
            *(partial(self._check_exists, pack) for pack in unproven_packs),
        ]
        job.map(self._repo.io, lambda step: step(), steps)
        # Markers follow the intent, since gc deletes one whose root shows no sign of a snapshot.
        with Tasks(job) as marking:
            self._start_markers(marking)
            return self._commit.confirm().epoch

    def _start_markers(self, tasks: Tasks) -> None:
        for key in marker_keys(self._repo, self._snapshot, self._publication.name):
            tasks.start(self._repo.io, partial(self._repo.store.put, key, []))

    def _check_exists(self, pack: bytes) -> None:
        if not self._repo.store.read_range(layout.pack_key(pack), 0, 1):
            raise PacksLostError([pack], cache_was_wrong=True)

    def finish(self) -> StoredRoot:
        """W5. Return the snapshot's root, which stands even if the name then raises `ConflictError`."""
        return shielded(self._publish)

    def _publish(self) -> StoredRoot:
        own = self._commit.publish(
            layout.snapshot_key(self._snapshot.id), self._snapshot, self._fill_own_root
        )
        if self._commit.was_fenced:
            with Tasks(Job(detached=True)) as marking:
                self._start_markers(marking)
        if self._name_root:
            self._commit.publish(self._name_root.key, self._snapshot, self._move_name)
        return own

    def _fill_own_root(self, root: Root) -> Root:
        wanted = self._publication
        return root.replace(
            name=wanted.name or "",
            tags=wanted.tags,
            changed_ns=self._snapshot.time_ns,
            lifetime_ns=wanted.lifetime_ns,
            stub=None,
        )

    def _move_name(self, root: Root) -> Root:
        name, expected = self._publication.name, self._publication.if_current
        assert self._name_root and name
        now, before = (held.snapshot.id if held.snapshot else "" for held in (root, self._name_root.root))
        if now != self._snapshot.id:
            try:
                root = admit(root, name, self._publication.token)
            except ConflictError as refusal:
                raise self._conflict(str(refusal)) from None
            where = f"at {short(now)}" if now else "not set"
            if now != before:
                raise self._conflict(f"the name {name} was changed during the save, and is now {where}")
            if expected and not now.startswith(expected):
                raise self._conflict(f"the name {name} is {where}, not at {short(expected)}")
        if self._publication.settings:
            root = self._publication.settings(root)
        return root.replace(name=name, changed_ns=max(root.changed_ns, self._snapshot.time_ns))

    def _conflict(self, reason: str) -> ConflictError:
        return ConflictError(f"{reason}; the snapshot was kept as {self._snapshot.id}", self._snapshot.id)
