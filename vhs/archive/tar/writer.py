"""A snapshot as the bytes of a pax archive. The same snapshot always gives the same bytes."""

from __future__ import annotations

import stat
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from vhs import _core
from vhs.archive.member import WHITEOUT
from vhs.archive.streams import BLOCK_SIZE
from vhs.archive.tar import pax, sparse
from vhs.archive.tar.header import BLOCK, FILE_TYPES, HARD_LINK, PAX_LOCAL, POSIX_MAGIC, Header, padding
from vhs.errors import DamagedError
from vhs.format import paths
from vhs.format.records import Extent, Frame, Record, inode_of
from vhs.format.xattrs import decode_xattrs
from vhs.manifest.cursor import bounds_in, check_tree
from vhs.runtime.messages import printable
from vhs.snapshot.files import FileReader, checked_chunk
from vhs.snapshot.reader import Reader

_KINDS = {file_type: kind for kind, file_type in FILE_TYPES.items()}
_NAME_SIZE = 100
_RECORD_SIZE = 20 * BLOCK
_LEAST_HOLES = 64 << 10  # A file with less is not worth the sparse format, which some readers lack.
_LARGE_FILE = 256 << 20  # Its extents are read a page at a time.
_ZEROS = bytes(1 << 20)

Part = bytes | memoryview


class Changes(NamedTuple):
    """What a container image's layer holds."""

    table: _core.Table  # Some entries of a snapshot, with the directories above them.
    whiteouts: Mapping[bytes, Sequence[bytes]]  # The names that go, by the key of their directory.


class TarWriter:
    """The writer of a whole snapshot, or of a `layer`, which uses only what all container runtimes read."""

    def __init__(self, reader: Reader, layer: Changes | None = None) -> None:
        self._reader, self._layer = reader, layer
        self._is_file = bool(reader.snapshot.file_name) and not layer
        self._table = layer.table if layer else reader.cursor.load()
        check_tree(self._table, self._is_file)
        self.entries_done = 0

    def blocks(self) -> Iterator[bytes]:
        """Yield the archive in blocks of about a megabyte, which one snapshot always cuts alike."""
        held: list[Part] = []
        size = done = 0
        for part in self._members():
            held.append(part)
            size += len(part)
            if size - done >= BLOCK_SIZE:
                yield b"".join(held)
                held, done = [], size
        yield b"".join([*held, bytes(2 * BLOCK + -(size + 2 * BLOCK) % _RECORD_SIZE)])

    def _members(self) -> Iterator[Part]:
        # A second walk runs ahead of this one, so that frames are fetched many at a time.
        wanted = (
            extent
            for index, record, linked_to in self._walk()
            if record.size and linked_to is None
            for extent in self._extents(index, record)
        )
        fetched = self._reader.frames.each(wanted, lambda extent: Frame(*extent.frame))
        for index, record, linked_to in self._walk():
            self.entries_done += 1
            path = self._path_of(record)
            if linked_to is None and stat.S_ISREG(record.mode):
                yield from self._file(index, record, path, fetched)
            else:
                yield headers(path, record, linked_to=linked_to, raw_xattrs=bool(self._layer))
            for name in self._layer.whiteouts.get(record.key, ()) if self._layer else ():
                yield headers(path + WHITEOUT + name, Record(b"", stat.S_IFREG))

    def _walk(self) -> Iterator[tuple[int, Record, bytes | None]]:
        """Yield each entry, with the path of the earlier hard link to it.

        Tar sets a directory's time when it leaves it, so each comes right before all that it holds. Files
        come before subdirectories, as their data does in the packs.
        """
        table = self._table
        first_links: dict[Hashable, bytes] = {}
        waiting = [0]
        while waiting:
            at = waiting.pop()
            directory = Record(*table.entry(at))
            if not self._is_file:
                yield at, directory, None
            below = []
            for index in range(*bounds_in(table, paths.children_range(paths.names_of(directory.key)))):
                record = Record(*table.entry(index))
                if stat.S_ISDIR(record.mode):
                    below.append(index)
                    continue
                linked_to = None
                if record.link_count:
                    inode = inode_of(record, map(Extent._make, table.extents(index)))
                    linked_to = first_links.get(inode)
                    first_links.setdefault(inode, self._path_of(record))
                yield index, record, linked_to
            waiting += reversed(below)

    def _path_of(self, record: Record) -> bytes:
        names = paths.names_of(record.key)
        return b"/".join(names if self._is_file else [b".", *names]) + b"/" * stat.S_ISDIR(record.mode)

    def _extents(self, index: int, record: Record) -> Iterable[Extent]:
        if record.size > _LARGE_FILE and stat.S_ISREG(record.mode):
            return FileReader(self._reader, record).extents(0, record.size)
        return map(Extent._make, self._table.extents(index))

    def _file(
        self, index: int, record: Record, path: bytes, fetched: Iterator[tuple[Extent, bytes]]
    ) -> Iterator[Part]:
        regions, count = _regions(self._extents(index, record), record.size)
        stored = sum(length for _, length in regions)
        if self._layer or record.size - stored < _LEAST_HOLES:
            regions, stored = [(0, record.size)], record.size
            yield headers(path, record, stored, raw_xattrs=bool(self._layer))
        else:
            holes = sparse.encode_map(regions)
            yield headers(path, record, len(holes) + stored, is_sparse=True) + holes

        chunks = (next(fetched) for _ in range(count))
        try:
            ahead = next(chunks, None)
            for at, length in regions:
                end = at + length
                while ahead and ahead[0].offset < end:
                    extent, plain = ahead
                    yield from _zeros(extent.offset - at)
                    chunk = checked_chunk(self._reader.frames, extent, plain)
                    yield chunk[extent.skip : extent.skip + extent.length]
                    at, ahead = extent.offset + extent.length, next(chunks, None)
                yield from _zeros(end - at)
        except DamagedError as error:
            raise DamagedError(f"at or after {printable(paths.path_of(record.key))}: {error}") from error
        yield bytes(padding(stored))


def _zeros(count: int) -> Iterator[Part]:
    for at in range(0, count, len(_ZEROS)):
        yield memoryview(_ZEROS)[: count - at]


def _regions(extents: Iterable[Extent], size: int) -> tuple[list[tuple[int, int]], int]:
    """List the runs of data, by offset and length in GNU tar's whole blocks, and count the extents."""
    regions: list[tuple[int, int]] = []
    start = end = count = 0
    for extent in extents:
        count += 1
        low, high = extent.offset - extent.offset % BLOCK, extent.offset + extent.length
        if low > end:
            regions += [(start, end - start)] if end else []
            start = low
        end = min(size, high + padding(high))
    regions += [(start, end - start)] if end else []
    # An empty region at the end is what gives a file its last hole.
    return regions if end == size else [*regions, (size, 0)], count


def headers(
    path: bytes,
    record: Record,
    stored: int = 0,
    linked_to: bytes | None = None,
    is_sparse: bool = False,
    raw_xattrs: bool = False,
) -> bytes:
    """Encode all that comes before a member's `stored` bytes."""
    records: dict[bytes, bytes] = {}

    def text(key: bytes, value: bytes) -> bytes:
        if len(value) > _NAME_SIZE:
            records[key] = value
        return value

    def number(key: bytes, value: int, digits: int) -> bytes:
        if not 0 <= value < 8**digits:
            records[key], value = b"%d" % value, 0
        return b"%0*o" % (digits, value)

    if is_sparse:
        records |= {sparse.MAJOR: b"1", sparse.MINOR: b"0", sparse.NAME: path}
        records[sparse.REAL_SIZE] = b"%d" % record.size
        # Where a reader that does not know the format puts the packed data.
        path = (b"./GNUSparseFile.0/" + path.rpartition(b"/")[2])[:_NAME_SIZE]
    is_device = stat.S_ISCHR(record.mode) or stat.S_ISBLK(record.mode)
    major, minor = divmod(record.size if is_device else 0, 1 << 32)
    header = Header(
        name=text(b"path", path),
        mode=b"%07o" % stat.S_IMODE(record.mode),
        uid=number(b"uid", record.uid, 7),
        gid=number(b"gid", record.gid, 7),
        size=number(b"size", stored, 11),
        mtime=number(b"mtime", record.mtime, 11),
        checksum=b"",
        kind=HARD_LINK if linked_to else _KINDS[stat.S_IFMT(record.mode)],
        link=text(b"linkpath", linked_to or record.target),
        magic=POSIX_MAGIC,
        major=number(b"SCHILY.devmajor", major, 7),
        minor=number(b"SCHILY.devminor", minor, 7),
        prefix=b"",
    )
    if record.mtime_ns:
        records[b"mtime"] = pax.encode_time(record.mtime * 10**9 + record.mtime_ns)
    if record.xattrs and not linked_to:
        records |= pax.records_of(decode_xattrs(record.xattrs), raw_xattrs)
    if not records:
        return header.encode()
    data = pax.encode_records(records)
    extended = header._replace(name=b"./PaxHeader", size=b"%011o" % len(data), kind=PAX_LOCAL, link=b"")
    return extended.encode() + data + bytes(padding(len(data))) + header.encode()
