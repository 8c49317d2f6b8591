"""One of the two things that are compared, and the kind that is a snapshot."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

from vhs import _core
from vhs.format.records import Record
from vhs.snapshot.files import FileReader
from vhs.snapshot.reader import Reader


class Leaf(NamedTuple):
    """A leaf's identity. Two that are equal in these fields hold the same entries and extents."""

    first_key: bytes
    first_offset: int
    content_id: bytes


class Side(Protocol):
    file_name: bytes  # Set if the whole is one file.
    own_paths: tuple[str, ...]  # Those of vhs's own folders and key file, each with a slash after it.

    def leaves(self) -> Sequence[Leaf]:
        """List all leaves, in order."""

    def tables(self, leaves: Iterable[Leaf]) -> Iterator[_core.Table]:
        """Yield each leaf's entries."""

    def find(self, key: bytes) -> Record | None: ...

    def read(self, record: Record, start: int, length: int) -> bytes | bytearray: ...


class StoredSide:
    def __init__(self, reader: Reader) -> None:
        self.file_name = reader.snapshot.file_name
        self.own_paths: tuple[str, ...] = ()
        self._reader = reader
        self._refs = {Leaf(*ref[:3]): ref for ref in reader.cursor.leaves()}
        self._open: tuple[Record, FileReader] | None = None

    def leaves(self) -> Sequence[Leaf]:
        return list(self._refs)

    def tables(self, leaves: Iterable[Leaf]) -> Iterator[_core.Table]:
        return (leaf.table for leaf in self._reader.cursor.pages.leaves(map(self._refs.__getitem__, leaves)))

    def find(self, key: bytes) -> Record | None:
        return self._reader.cursor.find(key)

    def read(self, record: Record, start: int, length: int) -> bytearray:
        if self._open is None or self._open[0] != record:
            self._open = record, FileReader(self._reader, record)
        buffer = bytearray(length)
        self._open[1].read_into(memoryview(buffer), start)
        return buffer
