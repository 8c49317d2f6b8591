"""A manifest's entries by node number, reading only the pages on the way to each.

A node's number is its entry's place in the manifest, counted from 1, or for a hard link a hash of all that
its names have in common. So next to nothing is remembered for the kernel, and a new daemon gives the same
numbers, which overlayfs depends on: it stores them in the upper layer. The inode number that programs see is
another, which also depends on the content.
"""

from __future__ import annotations

import stat
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from blake3 import blake3
from xxhash import xxh32_intdigest

from vhs import _core
from vhs.errors import DamagedError
from vhs.format.pages import PageRef, pack_usage
from vhs.format.paths import path_of
from vhs.format.records import Record
from vhs.manifest.cursor import Manifest, Position, position
from vhs.packs.fetcher import Fetcher
from vhs.runtime.messages import printable
from vhs.snapshot.files import FileReader

LINKED = 1 << 59  # Numbers stay clear of the top bits, in which overlayfs tells its layers apart.

_KEPT_LEAVES = 1024
_KEPT_FILES = 256
_BLOCK = 4096


class Node(NamedTuple):
    number: int
    place: int
    record: Record
    table: _core.Table  # Its leaf.
    row: int


class _Interior(NamedTuple):
    level: int
    children: tuple[PageRef, ...]
    positions: list[Position]
    entries_before: list[int]


class _Manifest(Manifest):
    """Keeps the leaves that it has decoded lately."""

    def __init__(self, frames: Fetcher, root: PageRef) -> None:
        super().__init__(frames, root)
        decode = super().decode
        self.leaf = lru_cache(_KEPT_LEAVES)(lambda ref: decode([ref]))

    def decode(self, leaves: Iterable[PageRef]) -> _core.Table:
        refs = list(leaves)
        return self.leaf(refs[0]) if len(refs) == 1 else super().decode(refs)


class Nodes:
    """Any number of threads may share one."""

    def __init__(self, frames: Fetcher, root: PageRef) -> None:
        self.manifest = _Manifest(frames, root)
        self._interior: dict[PageRef, _Interior] = {}
        self._links: dict[int, tuple[int, bytes]] = {}  # By number: a place, and the whole hash.
        self._hash_of_long_link = lru_cache(_KEPT_FILES)(self._hash_across_leaves)
        self.reader = lru_cache(_KEPT_FILES)(self._reader)
        self.record = lru_cache(_KEPT_FILES)(self._record)

    def moved_to(self, root: PageRef) -> Nodes:
        """The same nodes, in a new placement of the manifest."""
        moved = Nodes(self.manifest.frames, root)
        moved._links = self._links
        return moved

    def find(self, key: bytes) -> Node | None:
        place, table, row = self._seek(key)
        return self._node(place, table, row) if row < len(table) and table.key(row) == key else None

    def get(self, number: int) -> Node:
        return next(self.starting_at(self._links[number][0] if number & LINKED else number - 1))

    def place_of(self, key: bytes) -> int:
        """That of the first entry whose key is not less."""
        return self._seek(key)[0]

    def starting_at(self, place: int) -> Iterator[Node]:
        while place < self.manifest.root.entries:
            ref, before, level = self.manifest.root, 0, 2
            while level > 1:
                level, children, _, entries_before = self._page(ref)
                child = bisect_right(entries_before, place - before, hi=len(children)) - 1
                ref, before = children[child], before + entries_before[child]
            table = self._leaf(ref)
            for row in range(len(table) - ref.entries + place - before, len(table)):
                yield self._node(place, table, row)
                place += 1

    def knows_link(self, number: int) -> bool:
        """Say whether a hard link's number has been given out."""
        return number in self._links

    def inode_and_allocation(self, node: Node) -> tuple[int, int]:
        """Give the inode number to show, and the bytes that are not holes.

        git and make take an entry with the same inode number and times for unchanged, and git keeps 32 bits
        of the number. So those are a hash of the content, and the place above them keeps numbers distinct.
        Past a file's first leaf, the pages' IDs stand for its content, and their data's size for its bytes.
        """
        record, total = node.record, 0
        content = [record.target, record.xattrs]
        if stat.S_ISDIR(record.mode):
            content.append(self.manifest.root.content_id)
        elif stat.S_ISREG(record.mode):
            for offset, length, start, _, chunk, _, _ in node.table.extents(node.row):
                content.append(b"%d %d %d %b" % (offset, length, start, chunk))
                total += length
            if total < record.size and node.row == len(node.table) - 1:
                further = self.manifest.leaves((record.key, 0), (record.key, record.size))[1:]
                content += (leaf.content_id for leaf in further)
                total = min(record.size, total + sum(pack_usage(further).values()))
            if record.size <= _BLOCK:
                total = record.size
        inode = (
            node.number if node.number & LINKED else node.number << 32 | xxh32_intdigest(b"".join(content))
        )
        return inode, -(-total // _BLOCK) * _BLOCK

    def _record(self, number: int) -> Record:
        return self.get(number).record

    def _reader(self, number: int) -> FileReader:
        return FileReader(self.manifest, self.record(number))

    def _seek(self, key: bytes) -> tuple[int, _core.Table, int]:
        ref, before, level = self.manifest.root, 0, 2
        while level > 1:
            level, children, positions, entries_before = self._page(ref)
            child = bisect_right(positions, (key, 0)) - 1
            ref, before = children[child], before + entries_before[child]
        table = self._leaf(ref)
        row = table.lower_bound(key)
        return before + max(0, row - (len(table) - ref.entries)), table, row

    def _leaf(self, ref: PageRef) -> _core.Table:
        table = self.manifest.leaf(ref)
        if len(table) != ref.entries + bool(ref.first_offset):
            raise DamagedError(f"{ref.describe()} is malformed: its parent miscounts its entries")
        return table

    def _page(self, ref: PageRef) -> _Interior:
        page = self._interior.get(ref)
        if page is None:
            self.manifest.leaves(position(ref), (ref.first_key, ref.first_offset + 1))  # Reads and checks it.
            level, children = self.manifest.interior[ref]
            before = list(accumulate((child.entries for child in children), initial=0))
            if before[-1] != ref.entries:
                raise DamagedError(f"{ref.describe()} is malformed: its parent miscounts its entries")
            page = self._interior[ref] = _Interior(level, children, list(map(position, children)), before)
        return page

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
        return _hash_of_link(record, FileReader(self.manifest, record).extents(0, size))


def number_of(table: _core.Table, place: int) -> int:
    """`table` is a whole manifest or, for a hard link, a part with all of its extents."""
    record = Record._make(table.entry(place))
    return _number_of_link(_hash_of_link(record, table.extents(place))) if record.link_group else place + 1


def _hash_of_link(record: Record, extents: Iterable[tuple[object, ...]]) -> bytes:
    """The group alone does not make entries one file. Their frames, which gc changes, do not count."""
    hasher = blake3(repr(tuple(record._replace(key=b"", flags=0))).encode())
    for extent in extents:
        hasher.update(repr(extent[:5]).encode())
    return hasher.digest()


def _number_of_link(digest: bytes) -> int:
    return LINKED | int.from_bytes(digest[:8], "little") % LINKED
