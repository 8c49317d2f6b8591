"""The stages that make a target equal to a table of entries, as cext/restore/target.h describes them."""

from __future__ import annotations

import os
from contextlib import ExitStack
from typing import TYPE_CHECKING

from vhs import _core
from vhs.cache.index import HostIndex
from vhs.cache.stats import CachedTree, IdRanges, Origin, StatCache, trust_of
from vhs.context import Call
from vhs.errors import DamagedError, TargetError
from vhs.format import paths
from vhs.format.layout import pack_key
from vhs.format.records import Frame, Record
from vhs.format.redaction import serves
from vhs.format.snapshots import SnapshotRecord
from vhs.manifest.pages import malformed
from vhs.packs.fetcher import Fetcher, FrameError
from vhs.restore.destination import Destination, explain, open_destination
from vhs.results import Change, Restored
from vhs.runtime.job import Tasks
from vhs.runtime.messages import printable, warn
from vhs.snapshot.reader import load_if_at_hand
from vhs.value import Value

if TYPE_CHECKING:
    from vhs.restore.region import Region

_LEAST_CLONED = 8 << 20  # A smaller image is decoded about as quickly.


class RestoreOptions(Value):
    target: bytes
    overwrite: bool
    keep: bytes
    paths: list[bytes]  # As the user gave them.
    idmap: IdRanges
    dry_run: bool
    rehash: bool
    sync: bool
    salvage: bool = False


def nothing_done(snapshot_id: str, target: bytes) -> Restored:
    return Restored(
        id=snapshot_id,
        target=os.fsdecode(target),
        created=0,
        updated=0,
        removed=0,
        bytes_read=0,
        bytes_written=0,
        not_restored=(),
        changes=None,
    )


class Stages:
    def __init__(
        self,
        call: Call,
        snapshot: SnapshotRecord,
        options: RestoreOptions,
        wanted: _core.Table,
        partial: list[bytes],
        stamp: int | None,
        region: Region | None = None,
    ) -> None:
        self._call = call
        self._snapshot = snapshot
        self._options = options
        self._stamp = stamp  # None if `wanted` is not what the snapshot holds: no cache is asked or told.
        self._region = region  # If given, `wanted` has only its entries, and nothing else is looked at.
        self._is_file = bool(snapshot.file_name)
        self._wanted, self._partial = wanted, partial
        self._wanted.shift_ids(options.idmap)

    def run(self, exists: bool, in_use: bool = False) -> Restored:
        """Run the stages. If the target is `in_use`, directories above the chosen paths stay as they are."""
        options = self._options
        try:
            target = _core.Target(self._wanted, self._partial, self._is_file, in_use)
        except _core.Failure as failure:
            raise malformed(failure) from None
        if options.dry_run and not exists:
            return self._all_new()
        size = Record(*self._wanted.entry(1)).size if self._is_file else None
        with (
            open_destination(options.target, size, exists, unlock=not options.dry_run) as destination,
            ExitStack() as held,
        ):
            if self._is_file:
                self._wanted.rename_last(paths.key_of([destination.file_name]))
                target = _core.Target(self._wanted, self._partial, True)
            try:
                return self._apply(target, destination, held)
            except _core.Failure as failure:
                code, what, path = failure.args
                if code == _core.FAILURE_REFUSED:
                    raise TargetError(f"cannot restore {printable(self._host_path(path))}: {what}") from None
                raise explain(code, what, self._host_path(path)) from None

    def _host_path(self, path: bytes) -> bytes:
        target = self._options.target
        return os.path.join(target, path) if path and not self._is_file else target

    def _apply(self, target: _core.Target, destination: Destination, held: ExitStack) -> Restored:
        repo, options = self._call.repo, self._options
        trust = _core.TRUST_NEVER if self._is_file else trust_of(destination.directory)
        origins = [(b"", destination.directory, trust)]
        if self._region:
            stats = self._region.stats(origins)
        else:
            stats = StatCache(repo.host.cache, repo.scope, repo.protection, origins, options.idmap)
        uncached = options.rehash or self._stamp is None
        self._reconcile(target, origins, CachedTree() if uncached else stats.load())
        bases = None
        if not options.dry_run and (images := target.new_images(_LEAST_CLONED)):
            from vhs.restore.base_images import BaseImages

            bases = BaseImages(repo, target, images, destination.directory, held)
        self._compare(target)
        created, updated, removed = target.count_changes()
        changes = None
        if options.dry_run:
            changes = [
                Change(path=os.fsdecode(path) or ".", action=action) for path, action in target.changes()
            ]
        else:
            with Tasks(self._call) as caching:
                caching.start(repo.host.cpu, self._index_chunks)
                self._materialise(target)
            if bases:
                bases.remember()
            if not self._partial and self._stamp is not None:
                stats.store(self._snapshot, target.listing())
            if options.sync:
                _sync(destination, options.target)
        if omitted := target.omitted():
            counts = ", ".join(f"{kind} ({count})" for kind, count in omitted)
            warn(f"not restored, because that needs root or another file system: {counts}")
        bytes_read, bytes_written, _ = target.counts()
        return Restored(
            id=self._snapshot.id,
            target=os.fsdecode(options.target),
            created=created,
            updated=updated,
            removed=removed,
            bytes_read=bytes_read,
            bytes_written=bytes_written,
            not_restored=tuple(omitted),
            changes=None if changes is None else tuple(sorted(changes, key=lambda change: change.path)),
        )

    def _reconcile(self, target: _core.Target, origins: list[Origin], cached: CachedTree) -> None:
        call, exclusions, region = self._call, self._snapshot.exclusions, self._region
        walk = _core.Walk(
            origins,
            cached.nodes,
            cached.names,
            cached.same_ids and not region,
            call.repo.own.inodes(),
            exclusions.patterns,
            guide=target,
            ignore_files=list(exclusions.ignore_files),
            keep=self._options.keep,
            unlock=not self._options.dry_run,
            only=region.keys.bounds if region else [],
            vouched=(~region.baseline.changed).bounds if region else [],
        )
        call.phase("scan", "entries", lambda: (walk.count(), None))
        call.repeat_cpu(walk.step)
        target.reconcile(walk, self._entries_of(cached) if walk.count() > 1 else _core.Table())

    def _compare(self, target: _core.Target) -> None:
        call = self._call
        call.phase("compare", "bytes", lambda: (target.counts()[0], None))
        call.repeat_cpu(lambda: target.compare(call.host.batch(), call.repo.protection.hasher))
        target.settle()

    def _entries_of(self, cached: CachedTree) -> _core.Table:
        """Load what the stat cache says that the target held. Without it, files are compared by reading."""
        if self._region:
            return self._region.known_data(cached)
        if cached.content_id == self._snapshot.manifest.content_id:
            return self._wanted
        had = load_if_at_hand(self._call, cached.snapshot_id) or _core.Table()
        had.shift_ids(self._options.idmap)
        return had

    def _materialise(self, target: _core.Target) -> None:
        call = self._call
        call.phase("write", "bytes", lambda: (target.counts()[1], target.counts()[2] or None))
        while target.remove_extras():
            call.check()
        call.repeat_cpu(lambda: target.prepare(call.host.batch()))
        self._write_frames(target)
        target.make_links()
        call.repeat_cpu(lambda: target.close_directories(call.host.batch()))
        target.finish()

    def _write_frames(self, target: _core.Target) -> None:
        repo, count = self._call.repo, target.plan()

        def write(number: int, plain: bytes | memoryview) -> None:
            try:
                target.write_frame(number, plain, repo.host.batch(), repo.protection.hasher)
            except _core.Failure as failure:
                code, reason, path = failure.args
                if code != _core.FAILURE_MALFORMED:
                    raise
                # The core knows only intact chunks, and gc may have redacted one that is sliced.
                if not serves(repo.protection, plain, target.unmatched_uses(number, repo.host.batch())):
                    raise DamagedError(
                        f"{printable(path)}: {reason}, in {pack_key(target.frame(number)[0])}"
                    ) from None
                target.write_frame(number, plain, repo.host.batch())

        try:
            Fetcher(self._call).stream((Frame(*target.frame(n)) for n in range(count)), write)
        except FrameError as error:
            number = next(n for n in range(count) if target.frame(n) == error.frame)
            raise DamagedError(f"{printable(target.first_path(number))}: {error}") from error

    def _index_chunks(self) -> None:
        manifest = self._snapshot.manifest
        with HostIndex(self._call.host.cache, self._call.repo.scope) as index:
            if self._stamp is not None and not index.covers(manifest):
                is_whole = self._is_file or not (self._partial or self._region)
                index.add(self._wanted, self._stamp, [manifest] if is_whole else [])

    def _all_new(self) -> Restored:
        """Report a dry run that has no target to look at."""
        keys = [self._wanted.key(index) for index in range(len(self._wanted))]
        if self._is_file:
            keys = [paths.key_of([os.path.basename(self._options.target.rstrip(b"/"))])]
        return nothing_done(self._snapshot.id, self._options.target).replace(
            created=len(keys),
            changes=tuple(Change(path=path, action="create") for path in sorted(map(paths.path_of, keys))),
        )


def _sync(destination: Destination, path: bytes) -> None:
    try:
        if destination.device is None:
            _core.sync_file_system(destination.directory)
        else:
            os.fsync(destination.device)
    except OSError as error:
        raise explain(error.errno or 0, "sync", path) from error
