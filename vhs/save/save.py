"""The course of any save, whatever it reads: find the lineage, produce content, commit, and retry."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial

from vhs import _core
from vhs.arguments.checks import whole_number
from vhs.arguments.durations import Duration, parse_lifetime
from vhs.cache.index import HostIndex
from vhs.catalog.markers import marker_keys
from vhs.catalog.publication import Publication
from vhs.catalog.publish import ATTEMPTS, PacksLostError, publish
from vhs.catalog.refs import Located, check_ref, located_in, resolve
from vhs.catalog.reservation import Reservation
from vhs.catalog.roots import StoredRoot, key_of_name, read_control, read_root, recent_control
from vhs.catalog.syntax import check_id_prefix, check_name, check_tags
from vhs.context import Call
from vhs.errors import ConflictError, DamagedError, StoreUnavailableError, UsageError, VhsError
from vhs.format.control import Control
from vhs.format.frames import MAX_LEVEL
from vhs.format.pages import PageRef
from vhs.format.snapshots import Exclusions, SnapshotRecord
from vhs.format.wire import MAX_NUMBER
from vhs.manifest.writer import ManifestWriter
from vhs.packs.writer import PackWriter
from vhs.results import SavedSnapshot
from vhs.runtime.job import Tasks
from vhs.save.credentials import new_credentials, warn_of_credentials
from vhs.save.fragmentation import is_scattered, slack_after
from vhs.save.reuse import Reuse
from vhs.snapshot.entries import describe
from vhs.value import Value


class SaveOptions(Value):
    publication: Publication
    parent: str | None
    bases: tuple[str, ...]
    level: int
    on_source_read: Callable[[], object] | None
    pin: str | None = None  # The key of a root that the producer will ask for, as `Attempt.pinned`.

    @staticmethod
    def check(
        *,
        name: str | None,
        parent: str | None,
        bases: Iterable[str],
        tags: Mapping[str, str] | None,
        if_current: str | None,
        level: int,
        on_source_read: Callable[[], object] | None,
        expires: Duration | None = None,
        token: bytes | None = None,
    ) -> SaveOptions:
        if token is not None and name is None:
            raise UsageError("--lease is the right to move a name, so it needs --name")
        if if_current is not None and name is None:
            raise UsageError("--if-current says where a name must be, so it needs --name")
        return SaveOptions(
            publication=Publication(
                name=None if name is None else check_name(name),
                tags=check_tags(tags),
                if_current=None if if_current is None else check_id_prefix(if_current),
                lifetime_ns=parse_lifetime(expires),
                token=token,
            ),
            parent=None if parent is None else check_ref(parent),
            bases=tuple(map(check_ref, bases)),
            level=whole_number(level, "the level", 0, MAX_LEVEL),
            on_source_read=on_source_read,
        )


class Content(Value):
    """What a producer made of its source. Every frame that `edits` points to has been added to the packs."""

    edits: _core.Table
    base: Located | None  # What the edits apply to. It has been admitted, with its pages.
    bytes_read: int
    newly_read: _core.Table | None = None  # If given, all other chunks of `edits` are admitted snapshots'.
    file_name: bytes = b""
    exclusions: Exclusions = Exclusions()
    oldest_stamp: int | None = None  # Of the cached hints that were followed.
    changed: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()
    excluded: Callable[[], Iterable[bytes]] = tuple  # Lists the paths left out by patterns, or as vhs's own.
    remember: Callable[[SnapshotRecord], None] | None = None  # Runs on the CPU pool, beside the commit.


class Attempt:
    """One try at a save. A producer uses the public attributes."""

    def __init__(
        self,
        call: Call,
        options: SaveOptions,
        control: Control,
        banned: set[bytes],
        index: HostIndex,
        uploads: Tasks,
        reservation: Reservation,
        built_on: set[str],
    ) -> None:
        self._built_on = built_on  # Shared with the save's other attempts.
        self.call = call
        self._options = options
        self._stamp = control.epoch
        self._index = index
        self._uploads = uploads
        self._reservation = reservation
        self._writer_id = reservation.writer
        self.packs = PackWriter(call.repo, uploads, self._writer_id, options.level, self._reserve)
        self._manifests = ManifestWriter(call, self.packs)
        self.reuse = Reuse(call, control, banned, index, self._manifests)
        self.source_released = False

        def read(key: str | None) -> StoredRoot | None:
            return read_root(call.repo, key) if key else None

        name = options.publication.name
        keys = [key_of_name(call.repo, name) if name else None, options.pin]
        self._name_root, pin = call.map_io(read, keys) if all(keys) else map(read, keys)
        self.pinned = located_in(pin) if pin else None
        self.parent = self.named = located_in(self._name_root) if self._name_root else None
        if options.parent is not None and (options.parent != name or self.parent is None):
            self.parent = resolve(call.repo, options.parent)
        self.relatives = [*filter(None, [self.parent]), *(resolve(call.repo, base) for base in options.bases)]

    def fixed_parent(self) -> Located | None:
        """The parent, for a source that holds only changes to it, and so cannot follow a name that moves."""
        if self.parent:
            self._built_on.add(self.parent.snapshot.id)
        if len(self._built_on) > 1:
            raise ConflictError(
                "the parent's name moved during the save; save again with its old ID as --parent"
            )
        return self.parent

    def _reserve(self) -> None:
        self._reservation.hold(self.reuse.live.copy())

    def run(self, produce: Callable[[Attempt], Content], setbacks: int) -> SavedSnapshot:
        """`setbacks` counts the earlier attempts. A first one reserves nothing until it fills a pack."""
        if setbacks:
            self._reservation.hold(pack for found in self.relatives for pack in found.snapshot.packs())
        self.reuse.only_related = setbacks > 1
        for base in self.relatives[bool(self.parent) :]:
            self.reuse.admit(base)
        self.reuse.index_admitted()  # Asked for by name, so whatever it costs.
        if self.parent:
            self.reuse.admit(self.parent)
        content = produce(self)
        manifest = self._write_manifest(content)
        self.packs.flush()
        parent = self.parent.snapshot if self.parent else None
        snapshot = SnapshotRecord.create(
            self.call.repo.protection,
            manifest,
            parent.id if parent else None,
            # A host whose clock is behind still lists after its parent.
            min(max(time.time_ns(), parent.time_ns + 1 if parent else 0), MAX_NUMBER),
            content.file_name,
            content.exclusions,
        )
        if forerunner := content.base or self.parent:
            old = self.reuse.admit(forerunner)
            leaves = (old.leaves() if old else (), self._manifests.written_leaves)
            snapshot = snapshot.replace(slack=slack_after(forerunner.snapshot, snapshot, *leaves))
        earlier = map(self.reuse.admit, filter(None, [*self.relatives, content.base]))
        credentials = new_credentials(content.edits, filter(None, earlier))
        try:
            saved = self._commit(snapshot, content)
        except ConflictError:
            warn_of_credentials(credentials)  # The snapshot was kept.
            raise
        warn_of_credentials(credentials)
        gathered = self._defragment(saved) if is_scattered(snapshot) else 0
        return SavedSnapshot(
            **vars(describe(self.call.repo, saved)),
            repository=self.call.repo.store.location,
            bytes_read=content.bytes_read,
            bytes_stored=self.packs.bytes_stored + gathered,
            changed_during_read=content.changed,
            left_out=content.left_out,
            new_credentials=credentials,
        )

    def _defragment(self, saved: Located) -> int:
        """The save has succeeded whatever happens here, and the next one would try again."""
        from vhs.save.defragment import defragment

        keys = [root.key for root in (saved.holder, self._name_root) if root]
        try:
            return defragment(self.call, saved.snapshot, keys)
        except VhsError:
            return 0

    def _write_manifest(self, content: Content) -> PageRef:
        if content.base is None:
            return self._manifests.write(content.edits)
        try:
            return self._manifests.write(content.edits, self.reuse.admit(content.base))
        except DamagedError as error:
            raise self.reuse.lost(content.base, error) from error

    def _commit(self, snapshot: SnapshotRecord, content: Content) -> Located:
        call, wanted = self.call, self._options.publication
        stamp = self._stamp if content.oldest_stamp is None else min(self._stamp, content.oldest_stamp)
        hinted = snapshot.packs().keys() - self.reuse.live

        def await_packs(epoch: int) -> None:
            # Only now is it sure that the source will not have to be read again.
            if self._options.on_source_read:
                self.source_released = True
                call.caller.call_back(self._options.on_source_read)
            self._uploads.wait()
            chunks = content.edits if content.newly_read is None else content.newly_read
            completes = [snapshot.manifest] if self.reuse.has_indexed_all() else []
            caching.start(
                call.host.cpu, partial(self._index.add, chunks, epoch, completes, self.reuse.banned)
            )

        call.phase("commit", "bytes", lambda: (self.packs.bytes_stored, None))
        with Tasks(call.detached()) as caching:
            if content.remember:
                caching.start(call.host.cpu, partial(content.remember, snapshot))
            own, *_ = publish(
                call,
                snapshot,
                stamp,
                wanted.updates(snapshot, self._name_root),
                writer=self._writer_id,
                markers=marker_keys(call.repo.protection, snapshot, wanted.name),
                unproven=[pack for pack in hinted if not pack.startswith(self._writer_id)],
                await_packs=await_packs,
            )
        return Located(snapshot=snapshot, holder=own)


def save(call: Call, options: SaveOptions, produce: Callable[[Attempt], Content]) -> SavedSnapshot:
    """`produce` is called again, from the start, if gc or damage takes a pack that it relied on."""
    banned: set[bytes] = set()
    built_on: set[str] = set()
    call.check()
    call.repo.store.expect_writes()
    control = recent_control(call.repo)
    for setbacks in range(ATTEMPTS):
        with HostIndex(call.host.cache, call.repo.scope) as index:
            attempt = None
            try:
                with Reservation(call.repo) as reservation, Tasks(call) as uploads:
                    attempt = Attempt(call, options, control, banned, index, uploads, reservation, built_on)
                    return attempt.run(produce, setbacks)
            except PacksLostError as lost:
                if attempt and attempt.source_released:
                    break
                if lost.cache_was_wrong:
                    index.reset()
                banned |= lost.packs
        control, _ = read_control(call.repo)
    raise StoreUnavailableError("gc deleted data that this save needed before it could commit; save again")
