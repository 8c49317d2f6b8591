"""What one attempt at a save may point to instead of storing again."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from contextlib import contextmanager, suppress
from itertools import islice

from vhs import _core
from vhs.cache.index import HostIndex
from vhs.catalog.markers import newest_first
from vhs.catalog.publish import PacksLostError
from vhs.catalog.refs import Located
from vhs.catalog.syntax import short
from vhs.context import Call
from vhs.errors import DamagedError, NotFoundError
from vhs.format.control import Control
from vhs.format.packs import DATA
from vhs.manifest.cursor import Cursor, Row
from vhs.manifest.pages import PageReader
from vhs.manifest.writer import ManifestWriter
from vhs.packs.fetcher import Fetcher
from vhs.packs.writer import PackWriter
from vhs.runtime.messages import warn
from vhs.snapshot.reader import Reader

# A save with this much to read can afford to look through the newest snapshots first.
LEARNING_THRESHOLD = 16 << 20
# Indexing a byte of pages costs about as much as saving this many, so a small save does without.
_INDEXING_COST = 8
_ALWAYS_INDEXED_PAGE_BYTES = 128 << 10
_LEARNED_SNAPSHOTS = 16
_LEARNED_PAGE_BYTES = 32 << 20
_NO_HINTS = (1 << 63) - 1  # A horizon that every stamp is older than.


class Reuse:
    """The snapshots and cached hints that a save deduplicates against.

    Snapshots are admitted on the calling thread, before any chunk is looked up. `control` was read before
    any of their roots, so its epoch is their stamp.
    """

    def __init__(
        self, call: Call, control: Control, banned: Set[bytes], index: HostIndex, writer: ManifestWriter
    ) -> None:
        self._call = call
        self._control = control
        self._index = index
        self._writer = writer
        self._admitted: dict[str, Cursor | None] = {}
        self._sources: dict[str, tuple[Located, Cursor]] = {}  # From which the index can be made again.
        self._unindexed: dict[str, tuple[Located, Cursor]] = {}
        self.banned = control.unusable() | banned if banned else control.unusable()  # `|` would copy it.
        self.live: set[bytes] = set()
        self.related: set[bytes] = set()  # The live packs of the snapshots that were admitted.
        self.only_related = False  # For a save that gc keeps sending back: it can reserve those.

    def admit(self, located: Located) -> Cursor | None:
        """Offer a live snapshot's chunks. Return a cursor on it, if its pages can be reused too."""
        snapshot = located.snapshot
        if snapshot.id not in self._admitted:
            cursor = Reader(self._call, located).cursor
            packs = snapshot.packs().keys()
            if whole := self.banned.isdisjoint(packs):
                try:
                    self._writer.offer(cursor)
                except DamagedError as error:
                    raise self._lost(located, error) from error
            self._sources[snapshot.id] = located, cursor
            if not self._index.covers(snapshot.manifest):
                self._unindexed[snapshot.id] = located, cursor
            self.live |= packs - self.banned
            self.related |= packs - self.banned
            self._admitted[snapshot.id] = cursor if whole else None
        return self._admitted[snapshot.id]

    @contextmanager
    def building_on(self, located: Located) -> Iterator[Cursor]:
        """Admit and read a snapshot that the save cannot do without, since its source holds only changes."""
        if (cursor := self.admit(located)) is None:
            raise DamagedError(
                f"snapshot {short(located.snapshot.id)} is damaged, so changes cannot be saved over it; "
                "see `vhs verify`, or save the whole file or tree"
            )
        try:
            yield cursor
        except DamagedError as error:
            raise self._lost(located, error) from error

    @contextmanager
    def building_on_all(self, snapshots: Sequence[Located]) -> Iterator[list[Cursor]]:
        """Do as `building_on` for several snapshots, when an error does not say which is at fault."""
        cursors = []
        for located in snapshots:
            with self.building_on(located) as cursor:
                cursors.append(cursor)
        try:
            yield cursors
        except DamagedError as error:
            if any(map(self._has_moved, snapshots)):
                raise PacksLostError from error
            suspects = " or ".join(dict.fromkeys(short(each.snapshot.id) for each in snapshots))
            raise DamagedError(f"snapshot {suspects} is damaged: {error}; see `vhs verify`") from error

    def index_admitted(self, bytes_to_read: int | None = None) -> bool:
        """Make the admitted snapshots' chunks findable, and say whether all are.

        Given how much the save has to read, skip those whose pages would take longer than that.
        """
        for located, cursor in list(self._unindexed.values()):
            try:
                cost = sum(leaf.length for leaf in cursor.leaves())
                is_costly = bytes_to_read is not None and cost > bytes_to_read // _INDEXING_COST
                if is_costly and cost > _ALWAYS_INDEXED_PAGE_BYTES:
                    continue
                if not self._index.covers(cursor.top):
                    self._index.add(cursor.load(), self._control.epoch, [cursor.top], self.banned)
            except DamagedError as error:
                if self._admitted[located.snapshot.id]:
                    raise self._lost(located, error) from error
            del self._unindexed[located.snapshot.id]
        return not self._unindexed

    def index_rows(self, rows: Iterable[Row]) -> None:
        """Make the chunks of a few admitted entries findable. They come in the order of their keys."""
        entries = _core.Table()
        for record, (table, index) in rows:
            if record.size:
                entries.extend(table, index, index + 1)
        if entries.extent_count():
            self._index.add(entries, self._control.epoch, dead=self.banned)

    def has_indexed_all(self) -> bool:
        return not self._unindexed

    def _lost(self, located: Located, error: DamagedError) -> PacksLostError:
        """Make the error that starts the save again, after an admitted snapshot could not be read."""
        if self._has_moved(located):
            return PacksLostError()
        warn(f"snapshot {short(located.snapshot.id)} is damaged ({error}), so nothing of it is reused")
        return PacksLostError(located.snapshot.packs())

    def _has_moved(self, located: Located) -> bool:
        try:
            return Reader(self._call, located).follow()
        except NotFoundError:
            return True

    def learn_from_newest(self) -> None:
        """Admit the newest snapshots, as far as the budget goes, so that a cold host stores little twice."""
        if self.only_related:
            return
        budget = _LEARNED_PAGE_BYTES
        seen: set[bytes] = set()
        newest = islice(newest_first(self._call, batch=_LEARNED_SNAPSHOTS), _LEARNED_SNAPSHOTS)
        unrelated = [found.snapshot for found in newest if found.snapshot.id not in self._admitted]
        frames = Fetcher(self._call)
        with suppress(DamagedError):
            frames.load(snapshot.manifest.frame for snapshot in unrelated)  # All in one round trip.
        for snapshot in unrelated:
            cursor = Cursor(PageReader(frames), snapshot.manifest)
            packs = snapshot.packs().keys()
            if not self.banned.isdisjoint(packs):
                continue
            try:
                if not self._index.covers(snapshot.manifest):
                    # Relatives share most of their pages, and each is read only once.
                    leaves = [leaf for leaf in cursor.leaves() if leaf.content_id not in seen]
                    if (cost := sum(leaf.length for leaf in leaves)) > budget:
                        continue
                    budget -= cost
                    self._index.add(cursor.pages.table(*leaves), self._control.epoch, dead=self.banned)
                self._writer.offer(cursor)
                seen.update(leaf.content_id for leaf in cursor.leaves())
            except DamagedError:
                continue
            self.live |= packs

    def storer(
        self,
        chunks: _core.Capture | _core.Intake,
        packs: PackWriter,
        bytes_to_read: int | None = None,
        only_live: bool = False,
    ) -> Callable[[_core.Batch], None]:
        """Make the function that adds a batch's new chunks to `packs`, for any threads but the I/O pool's.

        `bytes_to_read` is as for `index_admitted`. With `only_live`, hints into other packs are ignored.
        """
        self.index_admitted(bytes_to_read)
        # Relatives' packs are preferred, or an older copy of a chunk would scatter a gathered snapshot again.
        live, banned = (b"".join(sorted(each)) for each in (self.related or self.live, self.banned))
        horizon = _NO_HINTS if only_live or self.only_related else self._control.horizon
        first = current = self._index.segments()
        repairing = threading.Lock()

        def claim(batch: _core.Batch) -> list[tuple[int, memoryview]]:
            nonlocal current
            while True:
                segments = current
                try:
                    return chunks.claim(batch, segments, live, banned, horizon)
                except _core.Failure as failure:
                    if failure.args[0] != _core.FAILURE_MALFORMED:
                        raise
                # In place, since a stream cannot be read again. If it happens twice, the save does without.
                with repairing:
                    if current is segments:
                        current = self._rebuild_index(bytes_to_read) if segments is first else []

        def store(batch: _core.Batch) -> None:
            for index, plain in claim(batch):
                chunks.place_frame(index, *packs.add(plain, DATA)[:3])

        return store

    def _rebuild_index(self, bytes_to_read: int | None) -> list[tuple[int, int]]:
        self._index.reset()
        self._unindexed = self._sources.copy()
        self.index_admitted(bytes_to_read)
        return self._index.segments()
