"""The import of a bundle's snapshot into a repository."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

from xxhash import xxh3_64

from vhs import _core
from vhs.archive.bundle.expansion import check_restored, check_stored
from vhs.archive.bundle.name_move import NameMove
from vhs.archive.bundle.stores import open_beside
from vhs.archive.bundle.thin import completed, find_base
from vhs.archive.limits import Limits
from vhs.archive.output import scratch_file
from vhs.archive.source import Source
from vhs.archive.streams import RangeReader
from vhs.catalog.refs import Located, find_by_id, resolve
from vhs.catalog.roots import StoredRoot
from vhs.catalog.syntax import check_tags
from vhs.context import Call
from vhs.copy.copy import copy
from vhs.errors import DamagedError, UsageError, VhsError
from vhs.format import bundles, layout
from vhs.format.bundles import BundleIndex
from vhs.format.config import Config
from vhs.format.roots import Root
from vhs.format.snapshot_config import decode_config
from vhs.format.snapshots import SnapshotRecord
from vhs.history.edit.edit import Edit
from vhs.manifest.cursor import check_tree
from vhs.packs.fetcher import Fetcher
from vhs.results import SavedSnapshot
from vhs.save.credentials import new_credentials, warn_of_credentials
from vhs.save.options import SaveOptions
from vhs.save.save import save
from vhs.snapshot.entries import describe
from vhs.snapshot.reader import Reader
from vhs.store.bundle import BundleStore, read_index


class BundleImport:
    """One import. `key` is the user's key to the bundle, which a plain one does without."""

    def __init__(
        self, call: Call, source: Source, options: SaveOptions, limits: Limits, key: bytes | None
    ) -> None:
        self._call = call
        self._source = source
        self._options = options
        self._wanted = options.publication
        self._limits = limits
        self._key = key

    def run(self) -> SavedSnapshot:
        repo, name = self._call.repo, self._wanted.name
        if self._options.parent is not None:
            raise UsageError(
                f"{self._source.name} is a bundle, whose snapshot keeps its parent; leave out --parent"
            )
        move = NameMove(self._call, name, self._wanted) if name else None
        before = move.before if move else None
        relatives = [*filter(None, [before]), *(resolve(repo, ref) for ref in self._options.bases)]
        with ExitStack() as on_exit, self._opened() as (bundle, index):
            base = index.base and find_base(repo, bundle.repo, index.base, relatives)
            store = partial(self._store, bundle, index, base, relatives)
            if self._options.config_change:
                return self._with_config(store(), before)
            if move is None:
                return store()
            on_exit.push(lambda _, error, __: self._name_if_interrupted(error, index, move))
            return move.after(store)

    def _with_config(self, imported: SavedSnapshot, before: Located | None) -> SavedSnapshot:
        """Save a child that has the changed config, since a bundle's snapshot keeps its ID."""
        expected = self._wanted.if_current or (before.snapshot.id if before else None)
        wanted = self._wanted.replace(tags=imported.tags, if_current=expected)
        child = save(
            self._call, self._options.replace(parent=imported.id, publication=wanted), Edit(steps=())
        )
        return child.replace(
            bytes_read=imported.bytes_read,
            bytes_stored=imported.bytes_stored + child.bytes_stored,
            new_credentials=imported.new_credentials,
        )

    def _store(
        self, bundle: Call, index: BundleIndex, base: Located | None, relatives: list[Located]
    ) -> SavedSnapshot:
        """Copy the snapshot, and again whenever that failed because gc moved the base."""
        while True:
            try:
                saved = self._copy(bundle, index, base, relatives)
            except DamagedError as error:
                if not (base and (moved := Reader(self._call, base)).follow()):
                    what = f"{self._source.name} or its base" if index.base else self._source.name
                    raise DamagedError(f"{what} is damaged: {_first_cause(error)}") from error
                base = moved.located
            else:
                warn_of_credentials(saved.new_credentials)
                return saved

    @contextmanager
    def _opened(self) -> Iterator[tuple[Call, BundleIndex]]:
        source = self._source
        with ExitStack() as stack:
            file, start, size = source.file, source.start, source.size or 0
            if file is None:  # Its index is at its end.
                output, file = stack.enter_context(scratch_file(self._call.repo))
                self._call.phase("read", "bytes", lambda: (output.size, None))
                for block in self._limits.metered(source.reader().rest()):
                    output.write(block)
                size = output.size
            index = read_index(file, start, size, source.name)
            store = BundleStore(source.name, file, index.objects, start)
            self._check_objects(file, start, size, index)
            stored = store.read(layout.CONFIG)
            config = Config.decode(stored.data if stored else b"", f"the config of {source.name}")
            protection = config.unlock(None if config.wrapped_key is None else self._key, source.name)
            yield stack.enter_context(open_beside(self._call, store, config, protection)), index

    def _check_objects(self, file: int, start: int, size: int, index: BundleIndex) -> None:
        """Refuse a bundle with damage anywhere, before any is stored. A copy checks only what it reads."""
        reader = RangeReader(file, start, size)
        reader.skip(len(bundles.HEADER))
        self._call.phase("check", "bytes", lambda: (reader.position, size))
        for key, place in index.objects.items():
            checksum = xxh3_64()
            for block in reader.blocks(place.size):
                self._call.check()
                checksum.update(block)
            if checksum.intdigest() != place.checksum:
                raise DamagedError(
                    f"{self._source.name} is damaged: {key} fails its checksum; fetch or export it again"
                )
        self._source.bytes_read = size

    def _copy(
        self, bundle: Call, index: BundleIndex, base: Located | None, relatives: list[Located]
    ) -> SavedSnapshot:
        call = self._call
        found = find_by_id(bundle.repo, index.snapshot_id)
        if found is None:
            raise DamagedError("it lacks its snapshot's root")
        snapshot, relatives = found.snapshot, [*filter(None, [base]), *relatives]
        decode_config(snapshot.annex.config)
        self._limits.expect_entries(snapshot.manifest.entries)
        check_stored(Fetcher(bundle), index.objects, snapshot, self._limits)
        with ExitStack() as stack:
            if base:
                bundle, snapshot = stack.enter_context(completed(call, bundle, snapshot, base.snapshot))
            located = Located(snapshot=snapshot, holder=self._own_root(found.holder, snapshot))
            credentials = self._inspect(bundle, located, base, relatives)
            copied = copy(bundle, call, [located], [relative.snapshot.id for relative in relatives])
        return SavedSnapshot(
            **vars(describe(call.repo, resolve(call.repo, copied[0].id))),
            repository=call.repo.store.location,
            bytes_read=self._source.bytes_read,
            bytes_stored=copied.bytes_stored,
            changed_during_read=(),
            left_out=(),
            new_credentials=credentials,
        )

    def _own_root(self, held: StoredRoot, snapshot: SnapshotRecord) -> StoredRoot:
        """Give a root the importer's name and expiry, since those decide when the snapshot is forgotten."""
        wanted = self._wanted
        tags = check_tags({**held.root.tags, **wanted.tags})
        return held.replace(
            root=Root(snapshot=snapshot, name=wanted.name or "", tags=tags, lifetime_ns=wanted.lifetime_ns)
        )

    def _inspect(
        self, bundle: Call, located: Located, base: Located | None, relatives: list[Located]
    ) -> tuple[str, ...]:
        """Refuse a manifest that could not be restored. Return its new credential files."""
        cursor, table, limits = Reader(bundle, located).cursor, _core.Table(), self._limits.afresh()
        leaves, counted = cursor.leaves(), 0
        limits.count_metadata(sum(leaf.length for leaf in leaves))
        for _ in cursor.pages.leaves(leaves, into=table):
            limits.count_metadata(sum(len(table.key(index)) for index in range(counted, len(table))))
            counted = len(table)
        check_tree(table, bool(located.snapshot.file_name))
        check_restored(table, base.snapshot if base else None, self._limits)
        return new_credentials(table, (Reader(self._call, other).cursor for other in relatives))

    def _name_if_interrupted(self, error: object, index: BundleIndex, move: NameMove) -> None:
        """Move the name after Ctrl-C, which must not cut that commit off from the snapshot's."""
        if isinstance(error, KeyboardInterrupt):
            with suppress(VhsError):
                if find_by_id(self._call.repo, index.snapshot_id):
                    move.to(index.snapshot_id)


def _first_cause(error: DamagedError) -> DamagedError:
    """Strip an error of the advice that goes with damage to a repository."""
    return error.__cause__ if isinstance(error.__cause__, DamagedError) else error
