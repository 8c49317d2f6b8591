"""The transfer of a snapshot to another store, which is sent only the pages and chunks that it lacks."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress

from vhs.context import Call
from vhs.errors import DamagedError
from vhs.format.leaf_placement import Spot
from vhs.format.pages import PageRef
from vhs.format.records import Extent, Frame
from vhs.format.redaction import Ranges
from vhs.format.snapshots import SnapshotRecord
from vhs.manifest.graph import PageGraph, placed_by
from vhs.manifest.writer import ManifestWriter
from vhs.packs.chunk_mover import ChunkReader, ChunkWriter
from vhs.packs.chunk_sets import Chunk, Holdings, Needs, stored_share, without_duplicates
from vhs.packs.fetcher import Fetcher
from vhs.packs.writer import PackWriter

# Offered leaves are read only while they are not far larger than the data that they might save.
_SEARCH_RATIO = 4


class Transfer:
    """A sender between sides that make IDs alike, for one thread. Its caller flushes `packs` and commits.

    `offered` are snapshots that the result may point into, best first, read through `offered_from`. With
    `exhaustive`, nothing that they hold is read from the source, and damage to them is an error.
    """

    def __init__(
        self,
        source: Call,
        destination: Call,
        packs: PackWriter,
        offered: Iterable[SnapshotRecord] = (),
        offered_from: Call | None = None,
        exhaustive: bool = False,
    ) -> None:
        self.holdings = Holdings()
        self._job = source
        self._packs = packs
        self._exhaustive = exhaustive
        self._source = PageGraph(Fetcher(source))
        self._chunks = ChunkReader(Fetcher(source, cached=False))
        self._writer = ManifestWriter(destination, packs)
        self._offered = PageGraph(Fetcher(offered_from or destination))
        self._tops = [snapshot.manifest for snapshot in offered]
        self._searched: set[bytes] = set()
        self._known: dict[bytes, PageRef] = {}
        self._reused: set[bytes] = set()
        self._learn_pages()

    def _learn_pages(self) -> None:
        with suppress(DamagedError):
            self._offered.walk(self._tops)  # A round trip a level, for all of them.
        for top in list(self._tops):
            try:
                leaves, interior = self._offered.walk([top])
            except DamagedError:
                if self._exhaustive:
                    raise
                self._tops.remove(top)
                continue
            for ref in (*leaves, *interior):
                self._known.setdefault(ref.content_id, ref)

    def run(
        self,
        snapshot: SnapshotRecord,
        find_more: Callable[[Holdings, int], None] | None = None,
        on_frame: Callable[[Frame, dict[Chunk, Ranges]], None] | None = None,
    ) -> SnapshotRecord:
        """Send a snapshot, and return it with the same ID in its new placement.

        `find_more` may add to the holdings, and is told how many bytes are still lacking.
        """
        pages = self._source.walk([snapshot.manifest], self._is_new)
        needs = self._search(without_duplicates(self._source.needs(pages.leaves)))
        if find_more and needs:
            find_more(self.holdings, _size(needs))
            needs = self.holdings.lacking(needs)

        total = self._chunks.bytes_done + sum(frame.stored for frame in needs)
        self._job.phase("copy", "bytes", lambda: (self._chunks.bytes_done, total))
        writer = ChunkWriter(self._packs, self.holdings, on_frame)
        for checked in self._chunks.read(needs):
            writer.add(checked)
        writer.flush()

        now = self._source.rewrite(pages, placed_by(self._locate), self._known_as, self._writer)
        return snapshot.replace(manifest=now.get(snapshot.manifest) or self._known_as(snapshot.manifest))

    def _is_new(self, ref: PageRef) -> bool:
        if ref.content_id in self._known:
            self._reused.add(ref.content_id)
        return ref.content_id not in self._known

    def _known_as(self, ref: PageRef) -> PageRef:
        # A page in the middle of a file says neither which file nor where, so only its placement is taken.
        known = self._known.get(ref.content_id)
        if known is None:
            raise DamagedError("its manifest is malformed: its levels are out of order")
        return PageRef(*ref[:5], *known[5:])

    def _locate(self, extent: Extent) -> Spot:
        spot = self.holdings.locate(extent)
        assert spot
        return spot

    def _search(self, needs: Needs) -> Needs:
        """Look for chunks in the offered leaves: first in those that the snapshot has replaced."""
        for enter in (lambda ref: ref.content_id not in self._reused), (lambda _: True):
            for top in self._tops:
                if not needs:
                    return needs
                leaves = self._offered.walk([top], enter).leaves
                leaves = [leaf for leaf in leaves if leaf.content_id not in self._searched]
                cost = sum(leaf.length for leaf in leaves)
                if leaves and (self._exhaustive or cost <= _size(needs) * _SEARCH_RATIO):
                    self._searched.update(leaf.content_id for leaf in leaves)
                    needs = self._less_those_in(leaves, needs)
        return needs

    def _less_those_in(self, leaves: list[PageRef], needs: Needs) -> Needs:
        try:
            self.holdings.update(self._offered.needs(leaves))
        except DamagedError:
            if self._exhaustive:
                raise
            return needs
        return self.holdings.lacking(needs)


def _size(needs: Needs) -> int:
    return sum(stored_share(frame, chunks) for frame, chunks in needs.items())
