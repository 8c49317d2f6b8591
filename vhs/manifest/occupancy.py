"""What some snapshots use of some packs, and the move of that into new packs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Set

from vhs.context import Call
from vhs.errors import DamagedError, VhsError
from vhs.format.leaf_placement import Spot
from vhs.format.pages import PageRef, pack_usage
from vhs.format.records import Extent, Frame
from vhs.manifest.graph import PageGraph, placed_by, touches
from vhs.manifest.writer import ManifestWriter
from vhs.packs.chunk_mover import ChunkReader, ChunkWriter
from vhs.packs.chunk_sets import Holdings, Needs, without_duplicates
from vhs.packs.fetcher import Fetcher
from vhs.packs.writer import PackWriter


class Occupancy:
    """The chunks and pages that some manifests have in `packs`. For one thread, and not one of the pools.

    `packs` come best first: that copy of a chunk is kept. Damage is noted in `damaged`, by pack, and
    whatever it hits stays where it is.
    """

    def __init__(self, call: Call, tops: Iterable[PageRef], packs: Iterable[bytes]) -> None:
        self._call = call
        self._graph = PageGraph(Fetcher(call), (DamagedError,))
        self._tops = list(dict.fromkeys(tops))
        rank = {pack: number for number, pack in enumerate(packs)}
        self._pages = self._graph.walk(self._tops, lambda ref: touches(ref, rank.keys()))
        needs = self._graph.needs(self._pages.leaves, rank)
        self.needs = {frame: needs[frame] for frame in sorted(needs, key=lambda f: (rank[f.pack], f))}
        self.pages = [ref for refs in self._pages for ref in refs if ref.frame.pack in rank]
        self.damaged = {ref.frame.pack: error for ref, error in self._graph.lost.items()}

    def stuck_packs(self) -> set[bytes]:
        """Find the packs of the snapshots that cannot get a new placement, because a page is unreadable."""
        unreadable = self._graph.lost.keys()
        stuck: set[bytes] = set()
        walked = {ref for refs in self._pages for ref in refs}
        for top in self._tops if unreadable else ():
            reached = self._graph.walk([top], walked.__contains__)
            if not all(map(unreadable.isdisjoint, reached)):
                stuck.update(pack_usage([top]))
        return stuck

    def page_bytes(self, leaving: Set[bytes] = frozenset()) -> Counter[bytes]:
        """Count, by pack, the stored bytes of the pages that stay in use if the packs `leaving` go."""
        used: Counter[bytes] = Counter()
        staying = {
            (ref.frame, ref.frame_offset, ref.length) for ref in self.pages if not touches(ref, leaving)
        }
        for frame, _, length in staying:
            used[frame.pack] += -(-length * frame.stored // frame.plain)
        return used

    def packs_with_pages_over(self, leaving: Set[bytes]) -> set[bytes]:
        """Find the packs that hold a page which has to be rewritten if the packs `leaving` go."""
        return {ref.frame.pack for ref in self.pages if touches(ref, leaving)}

    def evacuate(
        self, leaving: Set[bytes], packs: PackWriter, redact: bool = False
    ) -> dict[PageRef, PageRef]:
        """Move all out of `leaving`, of which none may be stuck. Return what each changed page has become."""
        source = Fetcher(self._call, cached=False)
        moving = {frame: chunks for frame, chunks in self.needs.items() if frame.pack in leaving}
        holdings = self._copies_that_stay(source, moving)
        moving = without_duplicates(holdings.lacking(moving))
        reader, writer = ChunkReader(source, redact, self.damaged), ChunkWriter(packs, holdings)
        total = sum(frame.stored for frame in moving)
        self._call.phase("compact", "bytes", lambda: (reader.bytes_done, total))
        for checked in reader.read(moving):
            writer.add(checked)
        writer.flush()

        def locate(extent: Extent) -> Spot:
            moved = holdings.locate(extent) if extent.frame[0] in leaving else None
            return moved or (Frame(*extent.frame), extent.frame_offset)

        stale = self._pages.touching(leaving)
        return self._graph.rewrite(
            stale, placed_by(locate), lambda ref: ref, ManifestWriter(self._call, packs)
        )

    def _copies_that_stay(self, source: Fetcher, moving: Needs) -> Holdings:
        """Find other copies of the `moving` chunks. Each is checked, as it will be the only one."""
        wanted = {chunk.id for chunks in moving.values() for chunk in chunks}
        copies = {
            frame: {chunk: ranges for chunk, ranges in chunks.items() if chunk.id in wanted}
            for frame, chunks in self.needs.items()
            if frame not in moving
        }
        copies = without_duplicates(copies)
        bad: dict[bytes, VhsError] = {}
        holdings = Holdings()
        for checked in ChunkReader(source, damaged=bad).read(copies, compress=False):
            holdings.update({checked.frame: copies[checked.frame]})
        self.damaged |= bad
        return holdings
