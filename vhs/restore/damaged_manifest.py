"""What can still be read of a damaged manifest."""

from __future__ import annotations

import stat
from collections.abc import Iterator
from typing import NamedTuple

from vhs import _core
from vhs.errors import DamagedError, StoreUnavailableError
from vhs.format.pages import MAX_LEVEL, PageRef, decode_refs, unwrap_page
from vhs.format.records import Extent, Record
from vhs.manifest.cursor import Position, add_leaf, position
from vhs.packs.fetcher import Fetcher


class Gap(NamedTuple):
    """The half-open range of lost pages. No `stop` means the manifest's end."""

    start: Position
    stop: Position | None


class Survivor(NamedTuple):
    """An entry. If its record is partial, the page with its metadata and length is lost."""

    record: Record
    extents: list[Extent]
    lost: list[tuple[int, int]]  # Half-open ranges of bytes that lost pages described.


def signs_of_loss(frames: Fetcher) -> tuple[type[Exception], ...]:
    """A disk that cannot read a sector has lost it. A bucket that does not answer has not."""
    return (DamagedError,) if frames.call.repo.store.remote else (DamagedError, StoreUnavailableError)


class DamagedManifest:
    """`gaps` is complete once `entries` has been exhausted."""

    def __init__(self, frames: Fetcher, root: PageRef) -> None:
        self._frames = frames
        self._root = root
        self.gaps: list[Gap] = []

    def entries(self) -> Iterator[Survivor]:
        current = None
        gap = None  # The one just before the page in hand.
        for page in self._pages(self._root, None, MAX_LEVEL + 1):
            if isinstance(page, Gap):
                gap = Gap(gap.start, page.stop) if gap else page
                continue
            for index in range(len(page)):
                record, extents = Record(*page.entry(index)), [Extent(*item) for item in page.extents(index)]
                is_continued = current is not None and current.record.key == record.key
                if current and gap:
                    self._note(gap, current)
                if current and is_continued:
                    current.extents.extend(extents)
                else:
                    if current:
                        yield _completed(current)
                    current = Survivor(record, extents, [])
                    if record.flags & _core.ENTRY_PARTIAL:
                        current.lost.append((0, extents[0].offset))
                if gap and not _lies_in_one_file(gap):
                    self.gaps.append(gap)
                gap = None
        if current and gap:
            self._note(gap, current)
        if gap:
            self.gaps.append(gap)
        if current:
            yield _completed(current)

    @staticmethod
    def _note(gap: Gap, before: Survivor) -> None:
        key, offset = gap.start
        if key == before.record.key:
            end = gap.stop[1] if gap.stop and gap.stop[0] == key else before.record.size
            before.lost.append((offset, end))

    def _pages(self, ref: PageRef, stop: Position | None, above: int) -> Iterator[_core.Table | Gap]:
        self._frames.call.check()
        table, children = _core.Table(), []
        try:
            level, content, placement = self._read(ref)
            if level >= above:
                raise DamagedError("its levels are out of order")
            if level:
                children = decode_refs(content, placement, ref.describe())
                # Or one page could be listed many times at each level, and be visited without end.
                if position(children[0]) != position(ref) or (stop and position(children[-1]) >= stop):
                    raise DamagedError("its pages are out of order")
            else:
                add_leaf(table, ref, level, content, placement)
        except signs_of_loss(self._frames):
            yield Gap(position(ref), stop)
            return
        if not level:
            yield table
        for at, child in enumerate(children, 1):
            yield from self._pages(child, position(children[at]) if at < len(children) else stop, level)

    def _read(self, ref: PageRef) -> tuple[int, bytes, bytes]:
        frames = self._frames
        try:
            return unwrap_page(ref, frames.load([ref.frame])[ref.frame], frames.call.repo.protection)
        except DamagedError:
            frames.evict(ref.frame)  # Only a cache may be at fault.
            return unwrap_page(ref, frames.load([ref.frame])[ref.frame], frames.call.repo.protection)


def _lies_in_one_file(gap: Gap) -> bool:
    return gap.stop is not None and gap.start[0] == gap.stop[0]


def _completed(survivor: Survivor) -> Survivor:
    record, extents, lost = survivor
    if not record.flags & _core.ENTRY_PARTIAL:
        return survivor
    size = extents[-1].offset + extents[-1].length
    known = [(start, min(stop, size)) for start, stop in lost if start < size]
    return Survivor(record._replace(mode=stat.S_IFREG | 0o600, size=size), extents, known)
