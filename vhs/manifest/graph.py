"""The pages of many manifests at once, so that a page which they share is read and rewritten once."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from vhs import _core
from vhs.errors import DamagedError
from vhs.format.leaf_placement import Spot, encode_placement
from vhs.format.pages import Draft, PageRef, decode_refs, draft_interior
from vhs.format.records import Extent
from vhs.manifest.cursor import Manifest, add_leaf
from vhs.manifest.writer import ManifestWriter
from vhs.packs.fetcher import Fetcher


class Pages(NamedTuple):
    """What a walk came to, each page once."""

    leaves: list[PageRef]
    interior: list[PageRef]


class PageGraph:
    """Keeps the interior pages that it has read. For one thread, and not one of the I/O pool.

    With `tolerant`, a page that cannot be read is noted in `unreadable` and passed over.
    """

    def __init__(self, frames: Fetcher, tolerant: bool = False) -> None:
        self.frames = frames
        self.unreadable: dict[PageRef, DamagedError] = {}
        self._tolerant = tolerant
        self._interior: dict[PageRef, tuple[int, list[PageRef]]] = {}

    def walk(self, tops: Iterable[PageRef], enter: Callable[[PageRef], bool] = lambda _: True) -> Pages:
        """All under some top pages, less each page that `enter` turns down and all under that."""
        leaves: dict[PageRef, None] = {}
        interior: dict[PageRef, None] = {}
        refs = list(tops)
        while refs := [ref for ref in dict.fromkeys(refs) if ref not in interior and enter(ref)]:
            interior.update(dict.fromkeys(refs))
            unread = [ref for ref in refs if ref not in self._interior and ref not in self.unreadable]
            for ref, level, content, placement in self._read(unread):
                try:
                    self._interior[ref] = level, decode_refs(content, placement, ref.describe())
                except DamagedError as error:
                    self._fail(ref, error)
            pages, refs = [self._interior[ref] for ref in refs if ref in self._interior], []
            for level, children in pages:
                if level > 1:
                    refs += children
                else:
                    leaves.update((leaf, None) for leaf in children if leaf not in leaves and enter(leaf))
        return Pages(list(leaves), list(interior))

    def extents(self, leaves: Sequence[PageRef]) -> Iterator[tuple[PageRef, bytes, list[Extent]]]:
        """Yield each leaf with its content and its extents."""
        for leaf, level, content, placement in self._read(leaves):
            try:
                add_leaf(table := _core.Table(), leaf, level, content, placement)
            except DamagedError as error:
                self._fail(leaf, error)
                continue
            extents = [Extent(*extent) for index in range(len(table)) for extent in table.extents(index)]
            yield leaf, content, extents

    def rewrite(
        self,
        pages: Pages,
        locate: Callable[[Extent], Spot],
        outside: Callable[[PageRef], PageRef],
        writer: ManifestWriter,
    ) -> dict[PageRef, PageRef]:
        """Store `pages` again with the same content, and return what each has become.

        `locate` says where a chunk is now, and `outside` where a page is that is not among `pages`.
        """

        def leaf_drafts() -> Iterator[Draft]:
            for leaf, content, extents in self.extents(pages.leaves):
                placement, usage = encode_placement((extent, locate(extent)) for extent in extents)
                yield Draft(content, placement, usage, *leaf[:2], leaf.entries, leaf.file_bytes, level=0)

        placed = writer.place(leaf_drafts())
        if len(placed) < len(pages.leaves):
            raise next(self.unreadable[leaf] for leaf in pages.leaves if leaf in self.unreadable)
        now = dict(zip(pages.leaves, placed, strict=True))
        for level in sorted({self._interior[ref][0] for ref in pages.interior}):
            refs = [ref for ref in pages.interior if self._interior[ref][0] == level]
            groups = ([now.get(child) or outside(child) for child in self._interior[ref][1]] for ref in refs)
            placed = writer.place(draft_interior(level, group) for group in groups)
            now.update(zip(refs, placed, strict=True))
        for before, after in now.items():
            if before[:5] != after[:5]:
                raise DamagedError(f"{before.describe()} is malformed: it does not fit its parent")
        return now

    def _read(self, refs: Sequence[PageRef]) -> Iterator[tuple[PageRef, int, bytes, bytes]]:
        if not refs:
            return
        done = 0
        try:
            for page in Manifest(self.frames, refs[0]).pages(refs):
                done += 1
                yield page
        except DamagedError as error:
            rest = refs[done:]
            if len(rest) == 1 or not self._tolerant:
                self._fail(rest[0], error)
                return
            # Many pages are fetched together, so halving finds the ones at fault.
            yield from self._read(rest[: len(rest) // 2])
            yield from self._read(rest[len(rest) // 2 :])

    def _fail(self, ref: PageRef, error: DamagedError) -> None:
        if not self._tolerant:
            raise error
        self.unreadable[ref] = error
