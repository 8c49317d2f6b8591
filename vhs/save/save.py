"""The course of any save, whatever it reads: find the lineage, produce content, commit, and retry."""

from __future__ import annotations

from contextlib import nullcontext
from functools import partial

from vhs.cache.index import HostIndex
from vhs.catalog.markers import image_marker, marker_keys
from vhs.catalog.publish import ATTEMPTS, PacksLostError, publish
from vhs.catalog.refs import Located
from vhs.catalog.reservation import Reservation
from vhs.catalog.roots import StoredRoot, read_control, recent_control
from vhs.context import Call
from vhs.errors import ConflictError, StoreUnavailableError, VhsError
from vhs.format.control import Control
from vhs.format.pages import PageRef
from vhs.format.snapshots import Annex, SnapshotRecord, time_after
from vhs.manifest.writer import ManifestWriter
from vhs.packs.writer import PackWriter
from vhs.results import SavedSnapshot
from vhs.runtime.job import Tasks
from vhs.save.attempt import Attempt
from vhs.save.credentials import new_credentials, warn_of_credentials
from vhs.save.fragmentation import is_scattered, slack_after
from vhs.save.options import SaveOptions
from vhs.save.producer import Content, Producer
from vhs.save.reuse import Reuse
from vhs.snapshot.entries import describe


def save(call: Call, options: SaveOptions, producer: Producer) -> SavedSnapshot:
    """Save what a producer makes, starting again whenever gc or damage takes a pack that it relied on."""
    banned: set[bytes] = set()
    built_on: set[str] = set()
    call.check()
    call.repo.store.expect_writes()
    control = recent_control(call.repo)
    for retries in range(ATTEMPTS):
        with HostIndex(call.host.cache, call.repo.scope) as index:
            writer = None
            try:
                with Reservation(call.repo) as reservation, Tasks(call) as uploads:
                    writer = _Writer(call, options, control, banned, index, uploads, reservation)
                    return writer.run(producer, built_on, retries)
            except PacksLostError as lost:
                if writer and writer.source_released:
                    break
                if lost.cache_was_wrong:
                    index.reset()
                banned |= lost.packs
        control, _ = read_control(call.repo)
    raise StoreUnavailableError("gc deleted data that this save needed before it could commit; save again")


class _Writer:
    """The side of one attempt that no producer sees: its manifest and its commit."""

    def __init__(
        self,
        call: Call,
        options: SaveOptions,
        control: Control,
        banned: set[bytes],
        index: HostIndex,
        uploads: Tasks,
        reservation: Reservation,
    ) -> None:
        self._call, self._options, self._stamp = call, options, control.epoch
        self._index, self._uploads, self._reservation = index, uploads, reservation
        self._packs = PackWriter(call.repo, uploads, reservation.writer, options.level, self._reserve)
        self._manifests = ManifestWriter(call, self._packs)
        self._reuse = Reuse(call, control, banned, index, self._manifests)
        self.source_released = False

    def _reserve(self) -> None:
        self._reservation.hold(self._reuse.live.copy())

    def run(self, producer: Producer, built_on: set[str], retries: int) -> SavedSnapshot:
        reuse = self._reuse
        attempt = Attempt(self._call, self._options, self._packs, reuse, built_on)
        if retries:  # A first attempt reserves nothing until it fills a pack.
            self._reservation.hold(pack for found in attempt.relatives for pack in found.snapshot.packs())
        reuse.only_related = retries > 1
        for base in attempt.relatives[bool(attempt.parent) :]:
            reuse.admit(base)
        reuse.index_admitted()  # Asked for by name, so whatever it costs.
        if attempt.parent:
            reuse.admit(attempt.parent)
        content = producer.produce(attempt)
        snapshot = self._write_snapshot(content, attempt.parent)
        earlier = map(reuse.admit, filter(None, [*attempt.relatives, content.edits.base]))
        credentials = new_credentials(content.edits.table, filter(None, earlier))
        try:
            roots = self._commit(snapshot, content, attempt.name_root)
        except ConflictError:
            warn_of_credentials(credentials)  # The snapshot was kept.
            raise
        warn_of_credentials(credentials)
        gathered = self._defragment(snapshot, roots) if is_scattered(snapshot) else 0
        return SavedSnapshot(
            **vars(describe(self._call.repo, Located(snapshot=snapshot, holder=roots[0]))),
            repository=self._call.repo.store.location,
            bytes_read=content.edits.bytes_read,
            bytes_stored=self._packs.bytes_stored + gathered,
            changed_during_read=content.changed,
            left_out=content.left_out,
            new_credentials=credentials,
        )

    def _write_snapshot(self, content: Content, parent: Located | None) -> SnapshotRecord:
        edits = content.edits
        with self._reuse.building_on(edits.base) if edits.base else nullcontext() as base:
            manifest = self._manifests.write(edits.table, base)
        self._packs.flush()
        snapshot = SnapshotRecord.create(
            self._call.repo.protection,
            manifest,
            parent.snapshot.id if parent else None,
            time_after(
                *(each.time_ns for each in (parent and parent.snapshot, content.second_parent) if each)
            ),
            content.file_name,
            content.exclusions,
            self._annex(content, parent.snapshot if parent else None, manifest),
        )
        if previous := edits.base or parent:
            old = self._reuse.admit(previous)
            leaves = (old.leaves() if old else (), self._manifests.written_leaves)
            return snapshot.replace(slack=slack_after(previous.snapshot, snapshot, *leaves))
        return snapshot

    def _annex(self, content: Content, parent: SnapshotRecord | None, manifest: PageRef) -> Annex:
        inherited, change = parent.annex if parent else Annex(), self._options.config_change
        config = inherited.config if content.config is None else content.config
        is_unchanged = parent and parent.manifest.content_id == manifest.content_id
        return Annex(
            second_parent=content.second_parent.id if content.second_parent else None,
            config=change.applied_to(config) if change else config,
            image=content.image or (inherited.image if is_unchanged else ""),
        )

    def _commit(
        self, snapshot: SnapshotRecord, content: Content, name_root: StoredRoot | None
    ) -> list[StoredRoot]:
        call, reuse = self._call, self._reuse
        wanted, writer = self._options.publication, self._reservation.writer

        def await_packs(epoch: int) -> None:
            # Only now is it sure that the source will not have to be read again.
            if self._options.on_source_read:
                self.source_released = True
                call.caller.call_back(self._options.on_source_read)
            self._uploads.wait()
            completes = [snapshot.manifest] if reuse.has_indexed_all() else []
            add = partial(self._index.add, content.edits.newly_read, epoch, completes, reuse.banned)
            caching.start(call.host.cpu, add)

        markers = marker_keys(call.repo.protection, snapshot, wanted.name)
        markers += [image_marker(call.repo.protection, snapshot)] if content.image else []
        if self._options.before_commit:
            self._options.before_commit(snapshot)
        call.phase("commit", "bytes", lambda: (self._packs.bytes_stored, None))
        with Tasks(call.detached()) as caching:
            if content.remember:
                caching.start(call.host.cpu, partial(content.remember, snapshot))
            return publish(
                call,
                snapshot,
                min([self._stamp, *content.edits.stamps]),
                wanted.updates(snapshot, name_root),
                writer=writer,
                markers=markers,
                unproven=[
                    pack for pack in snapshot.packs().keys() - reuse.live if not pack.startswith(writer)
                ],
                await_packs=await_packs,
            )

    def _defragment(self, snapshot: SnapshotRecord, roots: list[StoredRoot]) -> int:
        from vhs.save.defragment import defragment

        try:
            return defragment(self._call, snapshot, [root.key for root in roots], self._packs.bytes_stored)
        except VhsError:  # The save has succeeded whatever happens here, and the next one tries again.
            return 0
