"""The writer of a manifest as edits to an earlier one, which stores only the pages around a change."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence

from xxhash import xxh3_64_intdigest

from vhs import _core
from vhs.context import Call
from vhs.format import limits, wire
from vhs.format.packs import METADATA
from vhs.format.pages import MAX_LEVEL, USAGE_SIZE, Draft, PageRef, content_id, draft_interior, wrap_page
from vhs.format.records import Frame, Record
from vhs.manifest.cursor import Cursor, index_of, position
from vhs.manifest.pages import malformed
from vhs.packs.writer import PackWriter

_FRAME_SIZE = 128 << 10
_INTERIOR_CUT = 32  # One child in this many, picked by hash, starts a page.
_ONE_PAGE = 64  # So few children get no cuts.
_INTERIOR_BYTES = 1 << 20
_NOWHERE = Frame(b"", 0, 0, 0)


class ManifestWriter:
    """A writer that points to an offered manifest's pages rather than store them again. For one thread."""

    def __init__(self, call: Call, packs: PackWriter) -> None:
        self._call = call
        self._packs = packs
        self._leaves: dict[bytes, PageRef] = {}
        self._interior: dict[tuple[PageRef, ...], PageRef] = {}
        self._offered: set[PageRef] = set()  # The interior pages.
        self.written_leaves: Sequence[PageRef] = ()  # Of the last manifest.

    def offer(self, cursor: Cursor) -> None:
        """Allow reuse of a live, undamaged manifest's pages. Nothing under an offered page is looked at."""
        refs, above = [cursor.top], MAX_LEVEL + 1
        interior: list[PageRef] = []
        while above > 1 and (refs := [ref for ref in refs if ref not in self._offered]):
            interior += refs
            refs, above = cursor.children(refs, above)
        self._leaves.update((leaf.content_id, leaf) for leaf in refs)
        self._interior.update((page.children, ref) for ref, page in cursor.pages.interiors(interior))
        self._offered.update(interior)

    def write(self, edits: _core.Table, base: Cursor | None = None) -> PageRef:
        """Store `base` with `edits` applied, and return the new top page."""
        if base is not None:
            return self.write_pages(self._edit(base, edits))
        if edits.has_edit_flags():
            edits = _edited(_core.Table(), edits, 0, len(edits))
        return self.write_pages(draft_leaves(edits))

    def write_pages(self, leaves: Iterable[PageRef | Draft]) -> PageRef:
        """Store the leaves that are drafts and the pages above them all, and return the top one."""
        refs, level = self.place(leaves), 0
        self.written_leaves = refs
        limits.check_pages_to_save(refs, level)
        while not level or len(refs) > 1:
            level += 1
            groups = _group(refs, level)
            refs = self.place(self._interior.get(group) or draft_interior(level, group) for group in groups)
            limits.check_pages_to_save(refs, level)
        return refs[0]

    def _edit(self, base: Cursor, edits: _core.Table) -> Iterator[PageRef | Draft]:
        self.offer(base)
        leaves = base.leaves()
        runs = list(_touched_runs(leaves, edits))
        tables = base.pages.tables([leaves[first:end] for first, end, _, _ in runs])
        done = 0
        for (first, end, start, stop), table in zip(runs, tables, strict=True):
            yield from leaves[done:first]
            # A leaf that comes out the same stays where it is, though another manifest may have a copy.
            self._leaves.update((leaf.content_id, leaf) for leaf in leaves[first:end])
            yield from draft_leaves(_edited(table, edits, start, stop))
            done = end
        yield from leaves[done:]

    def place(self, pages: Iterable[PageRef | Draft]) -> list[PageRef]:
        """Store the pages that are drafts, and nothing above them."""
        repo = self._call.repo
        refs: list[PageRef] = []
        frame = bytearray()
        waiting: list[int] = []

        def flush() -> None:
            if len(frame) > _core.MAX_FRAME - repo.protection.overhead:
                raise limits.too_large_to_save(f"a manifest page of over {_core.MAX_FRAME:,} bytes")
            plain = bytes(frame)
            placed = self._packs.add(plain, METADATA)
            repo.host.frames.add((repo.scope, placed), plain)
            for index in waiting:
                refs[index] = refs[index]._replace(frame=placed)
            frame.clear()
            waiting.clear()
            self._call.check()

        for page in pages:
            if isinstance(page, PageRef):
                refs.append(page)
                continue
            identity = content_id(page.level, page.content, repo.protection)
            if known := self._leaves.get(identity):
                # A page in the middle of a file says neither which file nor where.
                refs.append(known._replace(first_key=page.first_key, first_offset=page.first_offset))
                continue
            if len(page.usage) > limits.MAX_PACKS * USAGE_SIZE:
                raise limits.too_large_to_save(f"data in over {limits.MAX_PACKS:,} packs")
            data = wrap_page(page)
            waiting.append(len(refs))
            content = (page.first_key, page.first_offset, identity, page.entries, page.file_bytes)
            placement = (_NOWHERE, len(frame), len(data), wire.checksum_of(data), page.usage)
            refs.append(PageRef(*content, *placement))
            frame += data
            if len(frame) >= _FRAME_SIZE:
                flush()
        if frame:
            flush()
        return refs


def draft_leaves(table: _core.Table) -> Iterator[Draft]:
    at = (0, 0)
    while at[0] < len(table):
        content, placement, usage, first_key, first_offset, entries, file_bytes, at = table.encode_page(at)
        yield Draft(content, placement, usage, first_key, first_offset, entries, file_bytes, level=0)


def _edited(table: _core.Table, edits: _core.Table, start: int, stop: int) -> _core.Table:
    try:
        return table.edited(edits, start, stop)
    except _core.Failure as failure:
        raise malformed(failure) from None


def _touched_runs(leaves: Sequence[PageRef], edits: _core.Table) -> Iterator[tuple[int, int, int, int]]:
    """Yield each run [first, end) of leaves to rewrite, with the edits [start, stop) that fall in it."""

    def joins_previous(leaf: PageRef) -> bool:
        # A cut that was made for size may move with any edit before it.
        if leaf.first_offset or not _core.starts_page(leaf.first_key):
            return True
        index = index_of(edits, leaf.first_key)
        return index is not None and bool(Record(*edits.entry(index)).flags & _core.ENTRY_DELETE)

    start = 0
    while start < len(edits):
        end = bisect_right(leaves, (edits.key(start), 0), key=position)
        first = end - 1
        while first and joins_previous(leaves[first]):
            first -= 1
        while end < len(leaves) and joins_previous(leaves[end]):
            end += 1
        stop = edits.lower_bound(leaves[end].first_key) if end < len(leaves) else len(edits)
        yield first, end, start, stop
        start = stop


def _group(refs: Sequence[PageRef], level: int) -> Iterator[tuple[PageRef, ...]]:
    first = size = 0
    for index, ref in enumerate(refs):
        chosen = xxh3_64_intdigest(ref.first_key, ref.first_offset + level) % _INTERIOR_CUT == 0
        # Two children at least, so that each level is smaller than the one below.
        if index - first > 1 and ((chosen and len(refs) > _ONE_PAGE) or size > _INTERIOR_BYTES):
            yield tuple(refs[first:index])
            first, size = index, 0
        size += 128 + len(ref.first_key) + len(ref.usage)
    yield tuple(refs[first:])
