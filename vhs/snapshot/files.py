"""Reading any range of one file in a snapshot, fetching only the pages and frames that it lies in."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator

from vhs.errors import DamagedError
from vhs.format.layout import pack_key
from vhs.format.pages import PageRef
from vhs.format.records import Extent, Frame, Record
from vhs.format.redaction import covers, readable_ranges
from vhs.manifest.cursor import index_of
from vhs.packs.fetcher import Fetcher
from vhs.snapshot.reader import Reader

_KEPT_LEAVES = 8


def checked_chunk(frames: Fetcher, extent: Extent, plain: bytes | memoryview) -> memoryview:
    """The chunk of an extent, out of its decoded frame. Outside the extent it may have been redacted."""
    chunk = memoryview(plain)[extent.frame_offset : extent.frame_offset + extent.chunk_length]
    protection = frames.call.repo.protection
    readable = readable_ranges(protection, plain, extent.frame_offset, extent.chunk_length, extent.chunk_id)
    if not covers(readable, extent.skip, extent.skip + extent.length):
        frames.evict(Frame(*extent.frame))
        raise DamagedError(f"a chunk in {pack_key(extent.frame[0])} does not match its ID")
    return chunk


class FileReader:
    """One regular file of a snapshot, read wherever its reader has last found it. Threads may share one."""

    def __init__(self, reader: Reader, record: Record) -> None:
        self._reader = reader
        self._key = record.key
        self.size = record.size
        self._extents_by_leaf: dict[PageRef, list[Extent]] = {}

    def extents(self, start: int, stop: int) -> Iterator[Extent]:
        """Yield the extents that overlap a half-open range. All between them is zeros."""
        if start >= stop:
            return
        for leaf in self._reader.cursor.leaves((self._key, start), (self._key, stop)):
            extents = self._extents_in(leaf)
            for index in range(
                max(0, bisect_right(extents, start, key=lambda e: e.offset) - 1), len(extents)
            ):
                extent = extents[index]
                if extent.offset >= stop:
                    return
                if extent.offset + extent.length > start:
                    yield extent

    def read_into(self, buffer: memoryview, start: int) -> int:
        """Fill `buffer` from `start`, and return the count, which is short only at the end of the file."""
        stop = max(start, min(start + len(buffer), self.size))
        frames = self._reader.frames
        filled = start
        for extent, plain in frames.each(self.extents(start, stop), lambda extent: Frame(*extent.frame)):
            chunk = checked_chunk(frames, extent, plain)
            low, high = max(extent.offset, start), min(extent.offset + extent.length, stop)
            if low < filled:
                raise DamagedError("its manifest is malformed: a file's extents overlap")
            skip = extent.skip + low - extent.offset
            buffer[filled - start : low - start] = bytes(low - filled)
            buffer[low - start : high - start] = chunk[skip : skip + high - low]
            filled = high
        buffer[filled - start : stop - start] = bytes(stop - filled)
        return stop - start

    def _extents_in(self, leaf: PageRef) -> list[Extent]:
        extents = self._extents_by_leaf.get(leaf)
        if extents is None:
            index = index_of(table := self._reader.cursor.table(leaf), self._key)
            extents = [] if index is None else [Extent(*extent) for extent in table.extents(index)]
            if len(self._extents_by_leaf) >= _KEPT_LEAVES:
                self._extents_by_leaf = {}
            self._extents_by_leaf[leaf] = extents
        return extents
