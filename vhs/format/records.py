"""Names for the fields of the tuples that `_core.Table` takes and gives."""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

from vhs import _core


class Frame(NamedTuple):
    """Where a frame lies in its pack, and its length there and decoded. This is also its identity."""

    pack: bytes
    offset: int
    stored: int
    plain: int


class Extent(NamedTuple):
    """A range of a file: its `length` bytes at `offset` are those of a chunk from `skip` on."""

    offset: int
    length: int
    skip: int
    chunk_length: int
    chunk_id: bytes
    frame: tuple[bytes, int, int, int]
    frame_offset: int


class Record(NamedTuple):
    """A manifest entry, less its extents."""

    key: bytes
    mode: int
    uid: int = 0
    gid: int = 0
    mtime: int = 0
    mtime_ns: int = 0
    size: int = 0  # For a device, major << 32 | minor.
    target: bytes = b""
    xattrs: bytes = b""
    link_group: int = 0
    link_count: int = 0
    flags: int = 0


def inode_of(record: Record, extents: Iterable[Extent]) -> Hashable:
    """What hard links have in common. Their group alone does not make entries one file."""
    return record._replace(key=b"", flags=0), tuple(extent[:5] for extent in extents)


def shifted(record: Record, idmap: list[tuple[int, int, int]]) -> Record:
    """Give an entry with its IDs shifted, those in its ACLs and capabilities too."""
    if not idmap:
        return record
    (table := _core.Table()).append(record, [])
    table.shift_ids(idmap)
    return Record(*table.entry(0))
