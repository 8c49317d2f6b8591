"""An EROFS image as vhs stores it: a header, its names and its bytes, each checked and sealed apart."""

from __future__ import annotations

import os
import struct
from bisect import bisect_left, bisect_right

from vhs import _core
from vhs.cache.stats import IdRanges
from vhs.errors import DamagedError, UnsupportedError
from vhs.format import wire
from vhs.format.pages import PageRef, decode_refs, encode_refs
from vhs.format.paths import key_of
from vhs.format.protection import Protection
from vhs.manifest.cursor import Cursor
from vhs.manifest.pages import malformed
from vhs.runtime.messages import printable
from vhs.value import Value

ID_SIZE = 16

_MARK_SIZE = 8
_WRITER = b"vhs erofs 1"  # It must change with the bytes that a table gives, since an ID stands for those.
_HEADER, _NAMES, _BYTES = _MAGICS = b"VHEH", b"VHEN", b"VHEB"
_LENGTHS = struct.Struct("<3Q")
_NAME_FIELDS = 4  # Those of `struct erofs_name`.


class UnfitError(UnsupportedError):
    """A snapshot has something that an image cannot show as it is."""


class Header(Value):
    """What an image is of. `run_marks` has the start of each run's ID, to tell how near another is."""

    id: bytes
    top: PageRef
    run_marks: bytes
    has_links: bool


def image_id(protection: Protection, top: PageRef, idmap: IdRanges, base: bytes = b"") -> bytes:
    """Give the ID of a manifest's image, or of its delta from a `base`. It is also the image's UUID."""
    shifts = b"".join(wire.number(number) for shift in idmap for number in shift)
    return protection.digest(_WRITER + top.content_id + wire.string(base) + shifts)[:ID_SIZE]


def run_marks(cursor: Cursor) -> bytes:
    return b"".join(name[:_MARK_SIZE] for name in cursor.runs_by_id)


def encode(protection: Protection, header: Header, table: _core.Table) -> list[bytes]:
    """Write the image of a table, and give the pieces of its stored form."""
    try:
        data, head, gap, names, spellings = _core.write_erofs(table, protection.hasher, header.id)
    except _core.Failure as failure:
        code, reason, path = failure.args
        if code != _core.FAILURE_REFUSED:
            raise malformed(failure) from None
        raise UnfitError(f"an EROFS image cannot hold {printable(path) or 'the top'}: {reason}") from None
    bodies = (
        [
            *map(wire.string, encode_refs([header.top])),
            wire.string(header.run_marks),
            bytes([header.has_links]),
        ],
        [wire.string(names), wire.string(spellings)],
        [wire.number(head), wire.number(gap), wire.number(len(data)), data],
    )
    parts = [
        protection.seal(wire.wrap(magic, b"".join([header.id, *body])), magic.decode())
        for magic, body in zip(_MAGICS, bodies, strict=True)
    ]
    return [_LENGTHS.pack(*map(len, parts)), *parts]


class StoredImage:
    """A borrowed file that should have a certain image. A part that is not whole raises `DamagedError`."""

    def __init__(self, protection: Protection, file: int, wanted: bytes) -> None:
        self._protection, self._file, self._id = protection, file, wanted
        self._what = f"the image {wanted.hex()}"

    def header(self) -> Header:
        part = self._part(_HEADER)
        top = decode_refs(part.string(), part.string(), self._what)[0]
        if len(marks := part.string()) % _MARK_SIZE:
            raise part.malformed("its marks are cut short")
        return Header(id=self._id, top=top, run_marks=marks, has_links=bool(part.number()))

    def names(self) -> Names:
        part = self._part(_NAMES)
        rows, spellings = part.string(), part.string()
        if len(rows) % (4 * _NAME_FIELDS):
            raise part.malformed("its names are cut short")
        return Names(rows, spellings)

    def runs(self) -> list[tuple[int, memoryview]]:
        """Give the bytes for the kernel, each run with its offset. All between them is zeros."""
        part = self._part(_BYTES)
        head, gap, data = part.number(), part.number(), memoryview(part.string())
        return [(0, data[:head]), (head + gap, data[head:])]

    def check(self) -> None:
        for magic in _MAGICS:
            self._part(magic)

    def drop_from_page_cache(self) -> None:
        os.posix_fadvise(self._file, 0, 0, os.POSIX_FADV_DONTNEED)

    def _part(self, magic: bytes) -> wire.Reader:
        lengths = _LENGTHS.unpack(os.pread(self._file, _LENGTHS.size, 0).ljust(_LENGTHS.size, b"\0"))
        index = _MAGICS.index(magic)
        # The header of an image that lacks its end still says how to make it again.
        if _LENGTHS.size + sum(lengths[: index + 1]) > os.fstat(self._file).st_size:
            raise DamagedError(f"{self._what} is cut short")
        stored = os.pread(self._file, lengths[index], _LENGTHS.size + sum(lengths[:index]))
        part = wire.unwrap(magic, bytes(self._protection.unseal(stored, magic.decode())), self._what)
        if part.fixed(ID_SIZE) != self._id:
            raise DamagedError(f"{self._what} has been swapped for another")
        return part


class Names:
    """The paths in an image, by the number of their inode."""

    def __init__(self, rows: bytes, spellings: bytes) -> None:
        self._rows = memoryview(rows).cast("I")
        self._numbers = self._rows[::_NAME_FIELDS]
        self._spellings = spellings

    def keys_of(self, number: int) -> list[bytes]:
        rows = range(bisect_left(self._numbers, number), bisect_right(self._numbers, number))
        return list(map(self._key_at, rows))

    def _key_at(self, row: int) -> bytes:
        names: list[bytes] = []
        while row:
            _, parent, start, length = self._rows[row * _NAME_FIELDS : (row + 1) * _NAME_FIELDS]
            if parent >= (
                row if names else len(self._numbers)
            ):  # A link's later name may have a later parent.
                raise DamagedError("an image's names go in a circle")
            names.append(self._spellings[start : start + length])
            row = parent
        return key_of(names[::-1])
