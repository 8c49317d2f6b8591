"""The reader of untrusted tar streams: V7, ustar, GNU and pax."""

from __future__ import annotations

import stat
from collections.abc import Iterator

from vhs.archive.limits import Limits
from vhs.archive.member import Member, clean_path, shown
from vhs.archive.streams import BadArchiveError, Reader, cut_short
from vhs.archive.tar import acl, pax, sparse
from vhs.archive.tar.header import (
    BLOCK,
    FILE_TYPES,
    HARD_LINK,
    PAX_GLOBAL,
    PAX_LOCAL,
    POSIX_MAGIC,
    Header,
    is_header,
    number,
    padding,
    text,
)
from vhs.format.xattrs import encode_xattrs
from vhs.save.intake import Intake

MAX_EXTENDED_HEADER = 16 << 20

_ZEROS = bytes(BLOCK)
_MAX_GLOBAL_RECORDS = 16 << 10  # In bytes. Every member pays for them.
_OLD_SPARSE, _DUMPED_DIRECTORY, _VOLUME_LABEL, _SOLARIS_PAX = b"S", b"D", b"V", b"X"
_LONG_NAMES = {b"L": b"path", b"K": b"linkpath"}
_EXTENSIONS = {PAX_LOCAL, PAX_GLOBAL, _SOLARIS_PAX, _VOLUME_LABEL, *_LONG_NAMES}
_TYPES = FILE_TYPES | dict.fromkeys((b"\0", b"7", _OLD_SPARSE, HARD_LINK), stat.S_IFREG)
_TYPES[_DUMPED_DIRECTORY] = stat.S_IFDIR
_WITHOUT_DATA = b"123456"  # Whatever their size says.
_PLAIN_FILES = b"\x0007"
_LOOK_AHEAD = 1 << 20


class TarReader:
    """A tar's members. `reader` is at the current one's `stored` bytes; `holes` and `records` are its too.

    A layer's digest shows that it is whole, and its paths count from the image's top whatever their first
    character, so it may lack the end marker and have absolute paths, as some builders' layers do.
    """

    def __init__(self, reader: Reader, limits: Limits, is_layer: bool = False) -> None:
        self.reader = reader
        self.stored = 0
        self.holes: sparse.SparseMap | None = None
        self.records: pax.Records = {}
        self._limits = limits
        self._is_layer = is_layer
        self._global: dict[bytes, bytes] = {}

    def __iter__(self) -> Iterator[Member]:
        while member := self._next_member():
            end = self.reader.position + self.stored
            yield member
            self.reader.skip(end - self.reader.position)
            if self.reader.peek(1):
                self.reader.skip(padding(self.stored))
        if any(block.count(0) != len(block) for block in self.reader.rest()):
            raise BadArchiveError(
                "it goes on after its end marker, so a header was wiped or several archives were joined"
            )

    def store_data(self, intake: Intake, limits: Limits) -> tuple[int, int]:
        """Read the current member's data into a save, and return the range of its extents."""
        size = self.holes.size if self.holes else self.stored
        return intake.store(self.reader.read, size, self.holes, limits.count_unpacked)

    def _next_member(self) -> Member | None:
        records: dict[bytes, bytes] = {}
        extended = 0
        while True:
            at, block = self.reader.position, self.reader.peek(BLOCK)
            if not records and (block == _ZEROS or (self._is_layer and not block)):
                return None
            if not is_header(block):
                raise self._not_a_header(at, block)
            header = Header.decode(self.reader.read(BLOCK))
            try:
                if header.kind not in _EXTENSIONS:
                    return self._member(header, block, self._global | records if self._global else records)
                size = number(header.size)
                extended += BLOCK + size
                if size < 0 or extended > MAX_EXTENDED_HEADER:
                    raise ValueError(f"its extended headers are over {MAX_EXTENDED_HEADER >> 20} MiB")
                self._extend(header.kind, self.reader.read(size + padding(size))[:size], records)
            except ValueError as error:
                name = records.get(sparse.NAME) or records.get(b"path") or text(header.name)
                raise BadArchiveError(f"the member {shown(name)} is refused: {error}") from None

    def _not_a_header(self, at: int, block: bytes) -> BadArchiveError:
        if at == 0:
            kinds = "a tar archive (plain, gzip, zstd, xz or bzip2), an image or a bundle"
            return BadArchiveError(f"it is not {kinds}" if block else "it is empty")
        if len(block) < BLOCK:
            return cut_short()
        return BadArchiveError(f"its tar header at byte {at:,} is corrupt; fetch or make it again")

    def _extend(self, kind: bytes, data: bytes, records: dict[bytes, bytes]) -> None:
        if kind in _LONG_NAMES:
            records[_LONG_NAMES[kind]] = text(data)
        elif kind == PAX_GLOBAL:
            self._global.update(pax.decode_records(data))
            if len(pax.encode_records(self._global)) > _MAX_GLOBAL_RECORDS:
                raise ValueError(f"it brings the global pax records to over {_MAX_GLOBAL_RECORDS >> 10} KiB")
        elif kind != _VOLUME_LABEL:
            repeated = []
            for key, value in pax.decode_records(data):
                if key in sparse.REPEATED:
                    repeated.append(value)
                else:
                    records[key] = value
            if repeated:
                records[sparse.MAP] = b",".join(repeated)

    def _member(self, header: Header, block: bytes, records: pax.Records) -> Member:
        def field(key: bytes, written: bytes) -> int:
            return pax.decimal(value) if (value := records.get(key)) else number(written)

        file_type = _TYPES.get(header.kind)
        if file_type is None:
            raise ValueError(f"its type, {shown(header.kind)}, is not a kind of file")
        name = records.get(sparse.NAME) or records.get(b"path") or _name_in(header)
        is_old_directory = header.kind in _PLAIN_FILES and name.endswith(b"/")  # As V7 marks one.
        if is_old_directory:
            file_type = stat.S_IFDIR
        member = Member(clean_path(name, self._is_layer), file_type | number(header.mode) & 0o7777)
        member.uid, member.gid = field(b"uid", header.uid), field(b"gid", header.gid)
        time = records.get(b"mtime")
        member.mtime_ns = pax.decode_time(time) if time else number(header.mtime) * 10**9
        self.stored = 0 if header.kind in _WITHOUT_DATA else field(b"size", header.size)
        self.holes, self.records = None, records
        if self.stored < 0:
            raise ValueError("its size is negative")
        if is_old_directory and self.stored and not self._data_follows():
            self.stored = 0

        if header.kind == HARD_LINK:
            member.linked_to = clean_path(records.get(b"linkpath") or text(header.link), self._is_layer)
        elif file_type == stat.S_IFREG:
            self._find_holes(header, block, records)
            member.size = self.holes.size if self.holes else self.stored
        elif file_type == stat.S_IFLNK:
            member.target = records.get(b"linkpath") or text(header.link)
            member.mode |= 0o777  # On Linux a symlink has no other.
        elif file_type in (stat.S_IFCHR, stat.S_IFBLK):
            member.set_device(
                field(b"SCHILY.devmajor", header.major), field(b"SCHILY.devminor", header.minor)
            )
        if records and (xattrs := pax.xattrs_in(records)):
            member.mode = acl.apply_to_mode(xattrs, member.mode)
            member.check_xattrs(xattrs)
            member.xattrs = encode_xattrs(xattrs)
        member.check()
        self._limits.count_entry()
        self._limits.count_metadata(len(name) + len(member.linked_to or member.target) + len(member.xattrs))
        self._limits.expect(self.stored)
        return member

    def _data_follows(self) -> bool:
        """Tell whether the `stored` bytes are really there, rather than the next member or the end marker.

        After a file's header that stands for a directory, GNU tar expects no data, while Go and Python do.
        """
        if is_header(self.reader.peek(BLOCK)):
            return False
        return any(self.reader.peek(min(self.stored + 2 * BLOCK, _LOOK_AHEAD)))

    def _find_holes(self, header: Header, block: bytes, records: pax.Records) -> None:
        if header.kind == _OLD_SPARSE:
            self.holes = sparse.read_old_map(block, self.reader)
        elif records:
            start = self.reader.position
            self.holes = sparse.read_pax_map(records, self.reader)
            self.stored -= self.reader.position - start
        if self.holes:
            self.holes.check(self.stored)


def _name_in(header: Header) -> bytes:
    # GNU's headers keep other things where the prefix is.
    prefix = text(header.prefix) if header.magic[:6] == POSIX_MAGIC[:6] else b""
    return prefix + b"/" + text(header.name) if prefix else text(header.name)
