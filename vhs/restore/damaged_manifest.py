"""What can still be read of a damaged manifest."""

from __future__ import annotations

import stat
from bisect import bisect_right
from collections.abc import Iterator
from typing import NamedTuple

from vhs import _core
from vhs.errors import DamagedError, StoreUnavailableError, VhsError
from vhs.format.pages import PageRef
from vhs.format.records import Extent, Record
from vhs.manifest.cursor import Cursor, Position, position
from vhs.manifest.pages import PageReader
from vhs.packs.fetcher import Fetcher


class Gap(NamedTuple):
    """The half-open range of lost pages. No `stop` means the manifest's end."""

    start: Position
    stop: Position | None


class SalvagedEntry(NamedTuple):
    """An entry. If its record is partial, the page with its metadata and length is lost."""

    record: Record
    extents: list[Extent]
    lost: list[tuple[int, int]]  # Half-open ranges of bytes that lost pages described.


def loss_errors(frames: Fetcher) -> tuple[type[VhsError], ...]:
    """The errors that mean lost data: a disk's unreadable sector is lost, a silent bucket's data is not."""
    return (DamagedError,) if frames.call.repo.store.remote else (DamagedError, StoreUnavailableError)


class DamagedManifest:
    """The readable entries of a manifest. `gaps` is complete once `entries` has been exhausted."""

    def __init__(self, frames: Fetcher, top: PageRef) -> None:
        self._cursor = Cursor(PageReader(frames, loss_errors(frames)), top)
        self.gaps: list[Gap] = []

    def entries(self) -> Iterator[SalvagedEntry]:
        current = None
        gap = None  # The one just before the page in hand.
        for page in self._pages():
            if isinstance(page, Gap):
                gap = page
                continue
            for index in range(len(page)):
                record, extents = Record(*page.entry(index)), [Extent(*item) for item in page.extents(index)]
                is_continued = current is not None and current.record.key == record.key
                if current and gap:
                    _note_loss(gap, current)
                if current and is_continued:
                    current.extents.extend(extents)
                else:
                    if current:
                        yield _completed(current)
                    current = SalvagedEntry(record, extents, [])
                    if record.flags & _core.ENTRY_PARTIAL:
                        current.lost.append((0, extents[0].offset))
                if gap and not _lies_in_one_file(gap):
                    self.gaps.append(gap)
                gap = None
        if current and gap:
            _note_loss(gap, current)
        if gap:
            self.gaps.append(gap)
        if current:
            yield _completed(current)

    def _pages(self) -> Iterator[_core.Table | Gap]:
        pages, leaves = self._cursor.pages, self._cursor.leaves()
        starts, due = sorted(map(position, [*leaves, *pages.lost])), 0
        for ref, _, table in pages.leaves(leaves):
            if starts[due] < position(ref):
                yield Gap(starts[due], position(ref))
            yield table
            due = bisect_right(starts, position(ref))
        if due < len(starts):
            yield Gap(starts[due], None)


def _note_loss(gap: Gap, before: SalvagedEntry) -> None:
    key, offset = gap.start
    if key == before.record.key:
        end = gap.stop[1] if gap.stop and gap.stop[0] == key else before.record.size
        before.lost.append((offset, end))


def _lies_in_one_file(gap: Gap) -> bool:
    return gap.stop is not None and gap.start[0] == gap.stop[0]


def _completed(entry: SalvagedEntry) -> SalvagedEntry:
    record, extents, lost = entry
    if not record.flags & _core.ENTRY_PARTIAL:
        return entry
    size = extents[-1].offset + extents[-1].length
    known = [(start, min(stop, size)) for start, stop in lost if start < size]
    return SalvagedEntry(record._replace(mode=stat.S_IFREG | 0o600, size=size), extents, known)
