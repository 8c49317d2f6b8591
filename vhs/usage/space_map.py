"""The stored bytes that manifests need, as arrays for set arithmetic."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from vhs.context import Call
from vhs.format.pages import PageRef
from vhs.format.records import Extent
from vhs.manifest.graph import PageGraph
from vhs.packs.fetcher import Fetcher

_Frame = tuple[bytes, int, int, int]
_Place = tuple[_Frame, int]  # A frame, and an offset in it.


def _place(ref: PageRef) -> _Place:
    return ref.frame, ref.frame_offset


class SpaceMap:
    """The pieces that some manifests need. Each page is read once, however many of them have it.

    A piece is one stored chunk or page. It weighs its share of the frame that it was compressed in.
    """

    def __init__(self, call: Call, tops: Iterable[PageRef]) -> None:
        self._numbers: dict[_Place, int] = {}  # Of the pages, in the order in which they are read.
        self._children: list[list[_Place]] = []
        frames: dict[_Frame, int] = {}
        places: dict[_Place, _Place] = {}  # One copy of each, however many pages list it.
        addresses: list[NDArray[np.int64]] = [np.empty(0, np.int64)]
        weights: list[NDArray[np.float64]] = [np.empty(0)]

        def add(ref: PageRef, children: Iterable[PageRef] = (), extents: Iterable[Extent] = ()) -> None:
            self._numbers[_place(ref)] = len(self._children)
            self._children.append([places.setdefault(place, place) for place in map(_place, children)])
            chunks = ((frame, at, length) for _, _, _, length, _, frame, at in extents)
            pieces = {
                frames.setdefault(frame, len(frames)) << 32 | at: length * frame[2] / frame[3]
                for frame, at, length in ((ref.frame, ref.frame_offset, ref.length), *chunks)
            }
            addresses.append(np.fromiter(pieces, np.int64, len(pieces)))
            weights.append(np.fromiter(pieces.values(), np.float64, len(pieces)))

        call.phase("read", "objects", lambda: (len(self._children), None))
        graph = PageGraph(Fetcher(call))
        # Interior pages are dropped as they go by, since those of all snapshots would fill the memory.
        found = graph.walk(tops, visit=lambda ref: add(ref, graph.interior.pop(ref).children))
        for leaf in graph.leaves(found.leaves):
            add(leaf.ref, extents=leaf.extents())
        _, first, numbered = np.unique(np.concatenate(addresses), return_index=True, return_inverse=True)
        self.weights = np.concatenate(weights)[first]
        self._pieces_of_page = np.split(numbered, np.cumsum([len(page) for page in addresses[1:]]))

    def pieces_under(self, tops: Iterable[PageRef]) -> NDArray[np.intp]:
        """The numbers of the pieces that some of the manifests need, each once."""
        pages: set[int] = set()
        level = {self._numbers[_place(top)] for top in tops}
        while level:
            pages |= level
            level = {self._numbers[child] for page in level for child in self._children[page]} - pages
        pieces = np.sort(np.concatenate([self._pieces_of_page[page] for page in pages]))
        return np.extract(np.diff(pieces, prepend=-1), pieces)
