"""The stored bytes that manifests need, as arrays on which sets of them can be reckoned."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from vhs import _core
from vhs.context import Call
from vhs.format.pages import PageRef, decode_refs
from vhs.manifest.cursor import Manifest, add_leaf
from vhs.packs.fetcher import Fetcher

_Frame = tuple[bytes, int, int, int]
_Place = tuple[_Frame, int]  # A frame, and an offset in it.


def _place(ref: PageRef) -> _Place:
    return ref.frame, ref.frame_offset


class SpaceMap:
    """A piece is one stored chunk or page. It weighs its share of the frame that it was compressed in.

    Each page is read once, however many of the manifests have it.
    """

    def __init__(self, call: Call, tops: Iterable[PageRef]) -> None:
        self._numbers: dict[_Place, int] = {}  # Of the pages, in the order in which they are read.
        self._frames: dict[_Frame, int] = {}
        self._children: list[list[int]] = []
        addresses: list[NDArray[np.int64]] = [np.empty(0, np.int64)]
        weights: list[NDArray[np.float64]] = [np.empty(0)]
        call.phase("read", "objects", lambda: (len(self._children), None))
        level = self._unseen(tops)
        while level:
            below: list[PageRef] = []
            for ref, height, content, placement in Manifest(Fetcher(call), level[0]).pages(level):
                children = decode_refs(content, placement, ref.describe()) if height else []
                below += self._unseen(children)
                self._children.append([self._numbers[_place(child)] for child in children])
                pieces = self._pieces(ref, height, content, placement)
                addresses.append(np.fromiter(pieces, np.int64, len(pieces)))
                weights.append(np.fromiter(pieces.values(), np.float64, len(pieces)))
            level = below
        _, first, numbered = np.unique(np.concatenate(addresses), return_index=True, return_inverse=True)
        self.weights = np.concatenate(weights)[first]
        self._pieces_of_page = np.split(numbered, np.cumsum([len(page) for page in addresses[1:]]))

    def pieces_under(self, tops: Iterable[PageRef]) -> NDArray[np.intp]:
        """The numbers of the pieces that some of the manifests need, each once."""
        pages: set[int] = set()
        level = {self._numbers[_place(top)] for top in tops}
        while level:
            pages |= level
            level = {child for page in level for child in self._children[page]} - pages
        pieces = np.sort(np.concatenate([self._pieces_of_page[page] for page in pages]))
        return np.extract(np.diff(pieces, prepend=-1), pieces)

    def _unseen(self, refs: Iterable[PageRef]) -> list[PageRef]:
        unseen = []
        for ref in refs:
            if _place(ref) not in self._numbers:
                self._numbers[_place(ref)] = len(self._numbers)
                unseen.append(ref)
        return unseen

    def _pieces(self, ref: PageRef, height: int, content: bytes, placement: bytes) -> dict[int, float]:
        """The weights, by address, of a page and of the chunks that it names."""
        stored: list[tuple[_Frame, int, int]] = [(ref.frame, ref.frame_offset, ref.length)]
        if not height:
            table = _core.Table()
            add_leaf(table, ref, height, content, placement)
            for index in range(len(table)):
                stored += [(frame, at, length) for _, _, _, length, _, frame, at in table.extents(index)]
        frames = self._frames
        return {
            frames.setdefault(frame, len(frames)) << 32 | at: length * frame[2] / frame[3]
            for frame, at, length in stored
        }
