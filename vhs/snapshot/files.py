"""The readers of one file in a snapshot, which fetch only the pages and frames that a range lies in."""

from __future__ import annotations

import io
import os
import stat
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, BinaryIO, Protocol, TypeVar

from vhs import _core
from vhs.catalog.refs import Located
from vhs.context import Call, Repo
from vhs.errors import DamagedError, UsageError
from vhs.format import paths
from vhs.format.layout import pack_key
from vhs.format.records import Extent, Frame, Record
from vhs.format.redaction import covers, readable_ranges
from vhs.manifest.cursor import Cursor, Row, index_of
from vhs.packs.fetcher import Fetcher
from vhs.results import ENTRY_TYPES
from vhs.runtime.job import Job
from vhs.runtime.messages import printable
from vhs.snapshot.lookup import look_up
from vhs.snapshot.reader import Reader

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

Result = TypeVar("Result")

_BUFFER_SIZE = 64 << 10
_FILES_AT_ONCE = 16 << 20
_OVERLAP = "its manifest is malformed: a file's extents overlap"


def checked_chunk(frames: Fetcher, extent: Extent, plain: bytes | memoryview) -> memoryview:
    """Cut an extent's chunk from its frame, and check it. Outside the extent it may have been redacted."""
    chunk = memoryview(plain)[extent.frame_offset : extent.frame_offset + extent.chunk_length]
    protection = frames.call.repo.protection
    readable = readable_ranges(protection, plain, extent.frame_offset, extent.chunk_length, extent.chunk_id)
    if not covers(readable, extent.skip, extent.skip + extent.length):
        frames.evict(Frame(*extent.frame))
        raise DamagedError(f"a chunk in {pack_key(extent.frame[0])} does not match its ID")
    return chunk


def read_extents(frames: Fetcher, extents: Iterable[Extent], buffer: memoryview, start: int) -> None:
    """Fill all of `buffer` with a file's bytes from `start`, given the extents that overlap those."""
    filled, stop = start, start + len(buffer)
    for extent, plain in frames.each(extents, lambda extent: Frame(*extent.frame)):
        chunk = checked_chunk(frames, extent, plain)
        low, high = max(extent.offset, start), min(extent.offset + extent.length, stop)
        if low < filled:
            raise DamagedError(_OVERLAP)
        skip = extent.skip + low - extent.offset
        buffer[filled - start : low - start] = bytes(low - filled)
        buffer[low - start : high - start] = chunk[skip : skip + high - low]
        filled = high
    buffer[filled - start :] = bytes(stop - filled)


def read_files(frames: Fetcher, rows: Sequence[Row]) -> Iterator[bytes]:
    """Yield the bytes of some small files in turn, reading many at a time. Not for a pool's threads."""
    return map_files(frames, [[row] for row in rows], lambda _, data: data[0])


def map_files(
    frames: Fetcher, groups: Sequence[Sequence[Row]], function: Callable[[int, list[bytes]], Result]
) -> Iterator[Result]:
    """Yield in turn what `function` makes of each group's number and files. Not for a pool's threads.

    It is called on any thread, as soon as a group has been read.
    """
    first = size = 0
    for end, group in enumerate(groups, 1):
        size += sum(row.record.size for row in group)
        if size >= _FILES_AT_ONCE or end == len(groups):
            yield from _map_together(frames, dict(enumerate(groups[first:end], first)), function)
            first, size = end, 0


def _map_together(
    frames: Fetcher, groups: dict[int, Sequence[Row]], function: Callable[[int, list[bytes]], Result]
) -> list[Result]:
    files = {number: [bytearray(row.record.size) for row in rows] for number, rows in groups.items()}
    uses: dict[Frame, list[tuple[int, Extent, bytearray]]] = {}
    enough: dict[Frame, int] = {}
    unread = dict.fromkeys(groups, 0)  # Counts of extents.
    for number, rows in groups.items():
        for row, file in zip(rows, files[number], strict=True):
            for extent in _checked_extents(row):
                uses.setdefault(frame := Frame(*extent.frame), []).append((number, extent, file))
                is_whole = extent.length == extent.chunk_length  # A redacted one is checked by what follows.
                end = extent.frame_offset + extent.length if is_whole else frame.plain
                enough[frame] = max(end, enough.get(frame, 0))
                unread[number] += 1
    ordered, counting = sorted(uses), threading.Lock()
    results: dict[int, Result] = {}

    def finish(number: int) -> None:
        frames.call.check()
        results[number] = function(number, list(map(bytes, files[number])))

    def fill(at: int, plain: bytes | memoryview) -> None:
        for number, extent, file in uses[ordered[at]]:
            chunk = checked_chunk(frames, extent, plain)[extent.skip : extent.skip + extent.length]
            file[extent.offset : extent.offset + extent.length] = chunk
            with counting:
                left = unread[number] = unread[number] - 1
            if not left:
                finish(number)

    frames.stream(ordered, fill, enough)
    for number in sorted(groups.keys() - results.keys()):  # They have no data.
        finish(number)
    return [results[number] for number in groups]


def _checked_extents(row: Row) -> Iterator[Extent]:
    filled = 0
    for extent in map(Extent._make, row.data[0].extents(row.data[1])):
        if extent.offset < filled:
            raise DamagedError(_OVERLAP)
        filled = extent.offset + extent.length
        yield extent


class Extents(Protocol):
    """A file's content, as far as a manifest says where that is."""

    size: int

    def extents(self, start: int, stop: int) -> Iterator[Extent]:
        """Yield the extents that overlap a half-open range. All between them is zeros."""


class FileReader:
    """One regular file of a snapshot, read wherever its reader has last found it. Threads may share one."""

    def __init__(self, reader: Reader, record: Record) -> None:
        self._reader = reader
        self._key = record.key
        self.size = record.size
        self.is_image = bool(record.flags & _core.ENTRY_ALIGNED)

    def extents(self, start: int, stop: int) -> Iterator[Extent]:
        cursor = self._reader.cursor
        for leaf in cursor.leaves((self._key, start), (self._key, stop)) if start < stop else ():
            if (index := index_of(table := cursor.table(leaf), self._key)) is not None:
                yield from map(Extent._make, table.extents(index, start, stop))

    def sole_extent(self, start: int, stop: int) -> Extent | None:
        """Give the extent that has all of a range, if one does."""
        table = self._reader.cursor.table_at((self._key, start))
        found = (
            () if (index := index_of(table, self._key)) is None else table.extents(index, start, start + 1)
        )
        return Extent._make(found[0]) if found and stop <= found[0][0] + found[0][1] else None

    def read_into(self, buffer: memoryview, start: int) -> int:
        """Fill `buffer` from `start`, and return the count, which is short only at the end of the file."""
        stop = max(start, min(start + len(buffer), self.size))
        read_extents(self._reader.frames, self.extents(start, stop), buffer[: stop - start], start)
        return stop - start


class _SnapshotFile(io.RawIOBase):
    def __init__(self, reader: Reader, names: list[bytes]) -> None:
        self._reader = reader
        self._position = 0
        record = reader.read(lambda cursor: look_up(cursor, reader.snapshot.id, names, follow_last=True))
        if not stat.S_ISREG(record.mode):
            path, kind = paths.path_of(record.key), ENTRY_TYPES[stat.S_IFMT(record.mode)]
            raise UsageError(f"{printable(path)} is a {kind}; name a file in the snapshot")
        self._file = FileReader(reader, record)
        self.name = os.fsdecode(b"/".join(names))

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        starts = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._file.size}
        if whence not in starts or starts[whence] + offset < 0:
            raise UsageError(f"cannot seek to {offset} with whence {whence}")
        self._position = starts[whence] + offset
        return self._position

    def readinto(self, buffer: WriteableBuffer) -> int:
        def read(_: Cursor) -> int:
            try:
                return self._file.read_into(memoryview(buffer).cast("B"), self._position)
            except DamagedError as error:
                raise DamagedError(f"{printable(self.name)}: {error}") from error

        Job().check()
        count = self._reader.read(read)
        self._position += count
        return count

    def readall(self) -> bytes:
        buffer = bytearray(max(0, self._file.size - self._position))
        self.readinto(buffer)
        return bytes(buffer)


def open_file(repo: Repo, located: Located, path: paths.AnyPath | None) -> BinaryIO:
    names = paths.split_path(located.snapshot.file_name if path is None else path)
    return io.BufferedReader(_SnapshotFile(Reader(Call(repo, detached=True), located), names), _BUFFER_SIZE)
