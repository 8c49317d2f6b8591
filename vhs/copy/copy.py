"""`copy`: the transfer of snapshots, with their tags and names, to another repository."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import islice

from vhs.catalog.fence import admit
from vhs.catalog.markers import marker_keys, newest_first
from vhs.catalog.publication import Publication
from vhs.catalog.publish import ATTEMPTS, PacksLostError, Update, publish
from vhs.catalog.refs import Located, find_by_id, located_in, own_root_of, resolve
from vhs.catalog.reservation import Reservation
from vhs.catalog.roots import StoredRoot, key_of_name, read_control, read_root
from vhs.context import Call, Repo
from vhs.copy.receipts import Receipts
from vhs.copy.rekey import Rekeyer, find_rekeyed, find_rekeyed_parent, have_same_ids
from vhs.copy.transfer import Transfer
from vhs.errors import ConflictError, DamagedError, StoreUnavailableError, UsageError
from vhs.format import layout
from vhs.format.frames import DEFAULT_LEVEL
from vhs.format.roots import Root
from vhs.format.snapshots import SnapshotRecord
from vhs.manifest.cursor import Cursor
from vhs.packs.chunk_sets import Holdings
from vhs.packs.writer import PackWriter
from vhs.results.upkeep import Copied, CopiedSnapshot
from vhs.runtime.job import Tasks
from vhs.runtime.messages import printable
from vhs.snapshot.reader import Reader

_NEWEST_OFFERED = 16
_ANCESTORS_TRIED = 16


def resolve_all(source: Repo, refs: Sequence[str]) -> list[Located]:
    if not refs:
        raise UsageError("name at least one snapshot to copy")
    return [resolve(source, ref) for ref in dict.fromkeys(refs)]


def copy(source: Call, destination: Call, wanted: Sequence[Located], related: Sequence[str] = ()) -> Copied:
    """Copy snapshots. `related` are the IDs of some in the destination that may share data with the first."""
    if source.repo.store.identity == destination.repo.store.identity:
        raise UsageError(f"{printable(source.repo.store.location)} is both the source and the destination")
    done: dict[str, CopiedSnapshot] = {}
    previous = related
    # Parents go first, so that their children find them there.
    for located in sorted(wanted, key=lambda located: located.snapshot.time_ns):
        copied = done[located.holder.key] = _Copy(source, destination, located, previous).run()
        previous = [copied.id]
    return Copied(
        repository=destination.repo.store.location,
        items=tuple(done[located.holder.key] for located in wanted),
        bytes_stored=sum(copied.bytes_stored for copied in done.values()),
    )


class _Copy:
    """The copy of one snapshot and, if it was asked for by a name, of that name."""

    def __init__(self, source: Call, destination: Call, located: Located, related: Sequence[str]) -> None:
        self._source, self._destination = source, destination
        self._reader = Reader(source, located)
        self._related = related
        self._same_ids = have_same_ids(source.repo, destination.repo)
        holder = located.holder
        self._name = holder.root if holder.key.startswith(layout.NAMES) else None
        self._own = own_root_of(source.repo, located)
        self._banned: set[bytes] = set()
        self._bytes_stored = 0

    def run(self) -> CopiedSnapshot:
        for attempt in range(ATTEMPTS):
            try:
                return self._reader.read(partial(self._attempt, attempt > 0))
            except PacksLostError as lost:
                self._banned |= lost.packs
        raise StoreUnavailableError(
            "gc deleted data that this copy needed before it could commit; copy again"
        )

    def _attempt(self, is_retry: bool, cursor: Cursor) -> CopiedSnapshot:
        destination, repo, original = self._destination, self._destination.repo, self._reader.snapshot
        control, _ = read_control(repo)
        self._banned |= control.unusable()
        name_root = read_root(repo, key_of_name(repo, self._name.name)) if self._name else None
        there = self._already_there(original)
        if there and not name_root:
            return self._outcome(there.snapshot)
        with Reservation(repo) as reservation, Tasks(destination) as uploads:
            offered = [] if there else self._relatives(original, name_root)
            relied_on = {pack for snapshot in offered for pack in snapshot.packs()}
            if is_retry:
                reservation.hold(relied_on)
            packs = PackWriter(
                repo, uploads, reservation.writer, DEFAULT_LEVEL, lambda: reservation.hold(relied_on)
            )
            receipts = Receipts(destination, uploads, control)

            def resume(holdings: Holdings, lacking: int) -> None:
                if found := receipts.offer(self._banned, holdings, lacking):
                    relied_on.update(found)
                    reservation.hold(relied_on)

            if there:
                snapshot = there.snapshot
            else:
                kind = Transfer if self._same_ids else Rekeyer
                sender = kind(self._source, destination, packs, offered)
                snapshot = sender.run(original, resume, receipts.note)
            packs.flush()
            if updates := self._updates(snapshot, there is None, name_root):
                publish(
                    destination,
                    snapshot,
                    control.epoch,
                    updates,
                    writer=reservation.writer,
                    markers=[] if there else marker_keys(repo.protection, snapshot, self._own.name),
                    await_packs=lambda _: uploads.wait(),
                )
            self._bytes_stored += packs.bytes_stored
            receipts.discard(snapshot.packs())
        return self._outcome(snapshot)

    def _already_there(self, original: SnapshotRecord) -> Located | None:
        """Find an earlier copy. A damaged one does not count, so copying it again repairs it."""
        repo, wanted = self._destination.repo, original.id
        found = find_by_id(repo, wanted) if self._same_ids else find_rekeyed(repo, wanted, original.time_ns)
        return found if found and self._banned.isdisjoint(found.snapshot.packs()) else None

    def _relatives(self, original: SnapshotRecord, name_root: StoredRoot | None) -> list[SnapshotRecord]:
        """The snapshots in the destination that are likeliest to share data with this one, best first."""
        found = [located_in(name_root) if name_root else None]
        with suppress(DamagedError):
            found.insert(0, self._nearest_ancestor(original))
            found += (find_by_id(self._destination.repo, snapshot_id) for snapshot_id in self._related)
        found += islice(newest_first(self._destination, batch=_NEWEST_OFFERED), _NEWEST_OFFERED)
        snapshots = {located.snapshot.id: located.snapshot for located in found if located}
        return [snapshot for snapshot in snapshots.values() if self._banned.isdisjoint(snapshot.packs())]

    def _nearest_ancestor(self, original: SnapshotRecord) -> Located | None:
        source, destination = self._source.repo, self._destination.repo
        if not self._same_ids:
            return find_rekeyed_parent(source, destination, original.parent)
        ancestor = original.parent
        for _ in range(_ANCESTORS_TRIED):
            if ancestor is None:
                break
            if found := find_by_id(destination, ancestor):
                return found
            root = read_root(source, layout.snapshot_key(ancestor)).root
            ancestor = root.snapshot.parent if root.snapshot else root.stub.ancestor if root.stub else None
        return None

    def _updates(self, snapshot: SnapshotRecord, is_new: bool, name_root: StoredRoot | None) -> list[Update]:
        wanted = Publication(name=self._own.name, tags=self._own.tags, lifetime_ns=self._own.lifetime_ns)
        missing = StoredRoot(key=layout.snapshot_key(snapshot.id))
        own = Update(missing, lambda root: root if root.snapshot else wanted.own_root(snapshot, root))
        updates = [own] if is_new else []
        if name_root and name_root.root.snapshot != snapshot:
            updates.append(Update(name_root, partial(self._move_name, snapshot)))
        return updates

    def _move_name(self, snapshot: SnapshotRecord, root: Root) -> Root:
        name = self._name
        assert name
        if root.snapshot and root.snapshot.id == snapshot.id:
            return root
        try:
            root = admit(root, name.name, None)
        except ConflictError as refusal:
            raise ConflictError(f"{refusal}; the snapshot was copied as {snapshot.id}", snapshot.id) from None
        return root.replace(
            name=name.name,
            tags=name.tags,
            changed_ns=time.time_ns(),
            lifetime_ns=name.lifetime_ns,
            keep_last=name.keep_last,
        )

    def _outcome(self, snapshot: SnapshotRecord) -> CopiedSnapshot:
        return CopiedSnapshot(
            id=snapshot.id,
            source_id=self._reader.snapshot.id,
            name=self._name.name if self._name else None,
            bytes_stored=self._bytes_stored,
        )
