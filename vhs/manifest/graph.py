"""The pages of many manifests at once, so that a page which they share is read and rewritten once."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Set
from typing import NamedTuple

from vhs.errors import DamagedError
from vhs.format.leaf_placement import Spot, encode_placement
from vhs.format.pages import Draft, PageRef, draft_interior, pack_usage
from vhs.format.records import Extent
from vhs.manifest.pages import Leaf, PageReader
from vhs.manifest.writer import ManifestWriter
from vhs.packs.chunk_sets import Needs, add_needs


class Pages(NamedTuple):
    """The pages that a walk reached, each once."""

    leaves: list[PageRef]
    interior: list[PageRef]

    def touching(self, packs: Set[bytes]) -> Pages:
        return Pages(*([ref for ref in refs if touches(ref, packs)] for refs in self))


def touches(ref: PageRef, packs: Set[bytes]) -> bool:
    """Say whether a page, or anything under it, lies in one of some packs."""
    return not packs.isdisjoint(pack_usage([ref]))


def placed_by(locate: Callable[[Extent], Spot]) -> Callable[[Leaf], tuple[bytes, bytes]]:
    """Make the `place` of a rewrite, from a function that says where a chunk is now."""
    return lambda leaf: encode_placement((extent, locate(extent)) for extent in leaf.extents())


class PageGraph(PageReader):
    """A reader that goes by pages where a cursor goes by keys. For one thread."""

    def walk(
        self,
        tops: Iterable[PageRef],
        enter: Callable[[PageRef], bool] = lambda _: True,
        visit: Callable[[PageRef], object] = lambda _: None,
    ) -> Pages:
        """List all under some top pages, less each page that `enter` turns down and all under that.

        `visit` is told of each interior page once it has been read.
        """
        leaves: dict[PageRef, None] = {}
        interior: dict[PageRef, None] = {}
        below = dict.fromkeys(tops)
        while refs := [ref for ref in below if ref not in interior and enter(ref)]:
            interior.update(dict.fromkeys(refs))
            below = {}
            for ref, (level, children, _) in self.interiors(refs):
                if level > 1:
                    below.update(dict.fromkeys(children))
                else:
                    leaves.update((leaf, None) for leaf in children if leaf not in leaves and enter(leaf))
                visit(ref)
        return Pages(list(leaves), list(interior))

    def needs(self, leaves: Iterable[PageRef], packs: Container[bytes] | None = None) -> Needs:
        """Collect the chunks that some leaves use, in all packs or only in `packs`."""
        needs: Needs = {}
        for leaf in self.leaves(leaves):
            add_needs(needs, (item for item in leaf.extents() if packs is None or item.frame[0] in packs))
        return needs

    def rewrite(
        self,
        pages: Pages,
        place: Callable[[Leaf], tuple[bytes, bytes]],
        outside: Callable[[PageRef], PageRef],
        writer: ManifestWriter,
    ) -> dict[PageRef, PageRef]:
        """Store `pages` again with the same content, and return what each has become.

        `place` gives a leaf's placement and usage, and `outside` where a page is that is not among `pages`.
        """

        def leaf_drafts() -> Iterator[Draft]:
            for leaf in self.leaves(pages.leaves):
                placement, usage = place(leaf)
                ref = leaf.ref
                yield Draft(leaf.content, placement, usage, *ref[:2], ref.entries, ref.file_bytes, level=0)

        placed = writer.place(leaf_drafts())
        if len(placed) < len(pages.leaves):
            raise next(self.lost[leaf] for leaf in pages.leaves if leaf in self.lost)
        now = dict(zip(pages.leaves, placed, strict=True))
        for level in sorted({self.interior[ref].level for ref in pages.interior}):
            refs = [ref for ref in pages.interior if self.interior[ref].level == level]
            groups = (self.interior[ref].children for ref in refs)
            moved = ([now.get(child) or outside(child) for child in group] for group in groups)
            placed = writer.place(draft_interior(level, group) for group in moved)
            now.update(zip(refs, placed, strict=True))
        for before, after in now.items():
            if before[:5] != after[:5]:
                raise DamagedError(f"{before.describe()} is malformed: it does not fit its parent")
        return now
