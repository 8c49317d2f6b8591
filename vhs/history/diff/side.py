"""One of the two things that are compared, and the kind that is a snapshot."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

from vhs import _core
from vhs.errors import DamagedError
from vhs.format.pages import PageRef, content_id
from vhs.format.protection import Protection
from vhs.format.records import Record
from vhs.manifest.comparison import Unshared
from vhs.manifest.cursor import Cursor, Row
from vhs.snapshot.files import FileReader
from vhs.snapshot.reader import Reader

Read = Callable[[Record, int, int], bytes | bytearray]  # Of a file's bytes, by start and length.


class Leaf(NamedTuple):
    """A leaf's identity. Two that are equal in these fields hold the same entries and extents."""

    first_key: bytes
    first_offset: int
    content_id: bytes


class Side(Protocol):
    file_name: bytes  # Set if the whole is one file.
    own_paths: tuple[str, ...]  # Those of vhs's own folders and key file, each with a slash after it.

    def leaves(self) -> Sequence[Leaf]:
        """List its leaves in order: all, or at least those that the other side lacks."""

    def tables(self, leaves: Iterable[Leaf]) -> Iterator[_core.Table]:
        """Yield each leaf's entries."""

    def find(self, key: bytes) -> Record | None: ...

    def read(self, record: Record, start: int, length: int) -> bytes | bytearray: ...

    def row(self, file: Record, part: Unshared) -> Row | None:
        """Give a stored file's extents, which `part` may have. With None, any thread may `read` the file."""


class TablePages:
    """The leaves that a table would be stored as."""

    def __init__(self, table: _core.Table, protection: Protection) -> None:
        self._pages: dict[Leaf, tuple[bytes, bytes]] = {}
        position = (0, 0)
        while position[0] < len(table):
            content, placement, _, key, offset, _, _, position = table.encode_page(position)
            self._pages[Leaf(key, offset, content_id(0, content, protection))] = content, placement

    def leaves(self) -> Sequence[Leaf]:
        return list(self._pages)

    def tables(self, leaves: Iterable[Leaf]) -> Iterator[_core.Table]:
        for leaf in leaves:
            table = _core.Table()
            table.add_page(*self._pages[leaf], leaf.first_key, leaf.first_offset)
            yield table


class StoredPages:
    """Some leaves of a manifest."""

    def __init__(self, cursor: Cursor, leaves: Iterable[PageRef]) -> None:
        self._pages = cursor.pages
        self._refs = {Leaf(*ref[:3]): ref for ref in leaves}

    def leaves(self) -> Sequence[Leaf]:
        return list(self._refs)

    def tables(self, leaves: Iterable[Leaf]) -> Iterator[_core.Table]:
        return (leaf.table for leaf in self._pages.leaves(map(self._refs.__getitem__, leaves)))


class StoredSide:
    """A snapshot, or only the `part` of it that is given, as entries or as leaves."""

    def __init__(self, reader: Reader, part: _core.Table | list[PageRef] | None = None) -> None:
        self.file_name = reader.snapshot.file_name
        self.own_paths: tuple[str, ...] = ()
        self._reader = reader
        self._pages = (
            TablePages(part, reader.call.repo.protection)
            if isinstance(part, _core.Table)
            else StoredPages(reader.cursor, reader.cursor.leaves() if part is None else part)
        )
        self._open: tuple[Record, FileReader] | None = None

    def leaves(self) -> Sequence[Leaf]:
        return self._pages.leaves()

    def tables(self, leaves: Iterable[Leaf]) -> Iterator[_core.Table]:
        return self._pages.tables(leaves)

    def find(self, key: bytes) -> Record | None:
        return self._reader.cursor.find(key)

    def read(self, record: Record, start: int, length: int) -> bytearray:
        if self._open is None or self._open[0] != record:
            self._open = record, FileReader(self._reader, record)
        buffer = bytearray(length)
        self._open[1].read_into(memoryview(buffer), start)
        return buffer

    def row(self, file: Record, part: Unshared) -> Row | None:
        if row := part.row(file.key, self._reader.cursor):
            return row
        raise DamagedError("its manifest is malformed: its entries are out of order")
