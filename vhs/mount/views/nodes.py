"""A manifest's entries by node number, reading only the pages on the way to each.

A node's number is its entry's place in the manifest, counted from 1, or for a hard link a hash of all that
its names have in common. So next to nothing is remembered for the kernel, and a new server gives the same
numbers, which overlayfs depends on: it stores them in the upper layer. The inode number that programs see is
another, which also depends on the content.
"""

import stat
import threading
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple, NoReturn

from blake3 import blake3
from xxhash import xxh32_intdigest

from vhs import _core
from vhs.errors import DamagedError, VhsError
from vhs.format.pages import pack_usage
from vhs.format.paths import path_of
from vhs.format.records import Record
from vhs.runtime.messages import printable
from vhs.snapshot.files import FileReader
from vhs.snapshot.reader import Reader

LINKED = 1 << 59  # Numbers stay clear of the top bits, in which overlayfs tells its layers apart.

_SHOWN_LINKED = 1 << 52
_KEPT_FILES = 256
_BLOCK = 4096


class Node(NamedTuple):
    number: int
    place: int
    record: Record
    table: _core.Table  # Its leaf.
    row: int


class Nodes:
    """The nodes of one snapshot, in whichever placement its reader has. Threads may share one."""

    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        self._links: dict[int, tuple[int, bytes]] = {}  # By number: a place, and the whole hash.
        self._may_lack_links = False
        self._learning = threading.Lock()
        cached = lru_cache(_KEPT_FILES)
        self._hash_of_long_link: Callable[[Record], bytes] = cached(self._hash_across_leaves)
        self.record: Callable[[int], Record] = cached(lambda number: self.get(number).record)
        self.file: Callable[[int], FileReader] = cached(lambda at: FileReader(reader, self.record(at)))

    def close(self) -> None:
        """Break the cycles through the caches, so that the manifest's pages are freed at once."""
        self._hash_of_long_link = self.record = self.file = _closed

    def find(self, key: bytes) -> Node | None:
        place, table, row = self.reader.cursor.seek(key)
        return self._node(place, table, row) if row < len(table) and table.key(row) == key else None

    def get(self, number: int) -> Node:
        if number & LINKED and number not in self._links:
            self._learn_all_links()
        return next(self.starting_at(self._links[number][0] if number & LINKED else number - 1))

    def starting_at(self, first: int) -> Iterator[Node]:
        for place, (table, row) in enumerate(self.reader.cursor.starting_at(first), first):
            yield self._node(place, table, row)

    def knows_link(self, number: int) -> bool:
        """Say whether a hard link's number has been given out."""
        if number & LINKED and number not in self._links:
            self._learn_all_links()
        return number in self._links

    def expect_unknown_links(self) -> None:
        """Allow for numbers that an earlier server gave out. The first such costs a look at every page."""
        self._may_lack_links = True

    def _learn_all_links(self) -> None:
        with self._learning:
            if self._may_lack_links:
                cursor, first = self.reader.cursor, 0
                for table in cursor.tables():
                    for row in _core.linked_entries(table):
                        digest = _hash_of_link(Record._make(table.entry(row)), table.extents(row))
                        self._links.setdefault(_number_of_link(digest), (first + row, digest))
                    first += len(table)
                self._may_lack_links = False

    def inode_and_allocation(self, node: Node) -> tuple[int, int]:
        """Give the inode number to show, and the bytes that are not holes.

        git and make take an entry with the same inode number and times for unchanged, and git keeps 32 bits
        of the number. So those are a hash of the content, and the place above them keeps numbers distinct.
        Past a file's first leaf, the pages' IDs stand for its content, and their data's size for its bytes.
        """
        record, total = node.record, 0
        content = [record.target, record.xattrs]
        if stat.S_ISDIR(record.mode):
            content.append(self.reader.cursor.top.content_id)
        elif stat.S_ISREG(record.mode):
            for offset, length, start, _, chunk, _, _ in node.table.extents(node.row):
                content.append(b"%d %d %d %b" % (offset, length, start, chunk))
                total += length
            if total < record.size and node.row == len(node.table) - 1:
                further = self.reader.cursor.leaves((record.key, 0), (record.key, record.size))[1:]
                content += (leaf.content_id for leaf in further)
                total = min(record.size, total + sum(pack_usage(further).values()))
            if record.size <= _BLOCK:
                total = record.size
        inode = (
            shown_number(node.number)
            if node.number & LINKED
            else node.number << 32 | xxh32_intdigest(b"".join(content))
        )
        return inode, -(-total // _BLOCK) * _BLOCK

    def _node(self, place: int, table: _core.Table, row: int) -> Node:
        record = Record._make(table.entry(row))
        if not record.link_group:
            return Node(place + 1, place, record, table, row)
        may_go_on = row == len(table) - 1
        digest = self._hash_of_long_link(record) if may_go_on else _hash_of_link(record, table.extents(row))
        number = _number_of_link(digest)
        if self._links.setdefault(number, (place, digest))[1] != digest:
            raise DamagedError(f"{printable(path_of(record.key))} would get the inode number of another file")
        return Node(number, place, record, table, row)

    def _hash_across_leaves(self, record: Record) -> bytes:
        size = record.size if stat.S_ISREG(record.mode) else 0
        return _hash_of_link(record, FileReader(self.reader, record).extents(0, size))


def _closed(_: object) -> NoReturn:
    raise VhsError("the mount has ended")


def shown_number(link: int) -> int:
    """Give a hard link's inode number, which like the others' fits in a double."""
    return link % _SHOWN_LINKED | _SHOWN_LINKED


def number_of(table: _core.Table, place: int) -> int:
    """Give an entry's node number. `table` is a whole manifest or, for a hard link, has all its extents."""
    record = Record._make(table.entry(place))
    return _number_of_link(_hash_of_link(record, table.extents(place))) if record.link_group else place + 1


def _hash_of_link(record: Record, extents: Iterable[tuple[object, ...]]) -> bytes:
    """Hash what a link's names share: more than the group, but not the frames, which gc changes."""
    hasher = blake3(repr(tuple(record._replace(key=b"", flags=0))).encode())
    for extent in extents:
        hasher.update(repr(extent[:5]).encode())
    return hasher.digest()


def _number_of_link(digest: bytes) -> int:
    return LINKED | int.from_bytes(digest[:8], "little") % LINKED
