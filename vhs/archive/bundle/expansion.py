"""The checks that hold a bundle to the limit on unpacked bytes.

It can expand in three ways: frames compress, chunks overlap in a frame, and extents repeat a chunk. Each
is counted from the manifest alone, before any data is decoded.
"""

from __future__ import annotations

from collections.abc import Container

from vhs import _core
from vhs.archive.limits import Limits
from vhs.format.layout import pack_key
from vhs.format.records import Extent, Record, inode_of
from vhs.format.snapshots import SnapshotRecord
from vhs.manifest.graph import PageGraph
from vhs.packs.fetcher import Fetcher


def check_stored(frames: Fetcher, keys: Container[str], snapshot: SnapshotRecord, limits: Limits) -> None:
    """Count what an import would decode and store. `keys` are the bundle's objects, and not its base's."""
    graph, limits = PageGraph(frames), limits.afresh()
    leaves = graph.walk([snapshot.manifest], lambda ref: pack_key(ref.frame.pack) in keys).leaves
    limits.count_metadata(sum(leaf.length for leaf in leaves))
    for frame, chunks in graph.needs(leaves).items():
        if pack_key(frame.pack) in keys:
            limits.count_unpacked(max(frame.stored, frame.plain, sum(chunk.length for chunk in chunks)))


def check_restored(table: _core.Table, base: SnapshotRecord | None, limits: Limits) -> None:
    """Count what a restore would write, beyond the size of the base."""
    size = -base.manifest.file_bytes if base else 0
    inodes = set()
    for index in range(len(table)):
        record, extents = Record(*table.entry(index)), list(map(Extent._make, table.extents(index)))
        if record.link_count:
            if (inode := inode_of(record, extents)) in inodes:
                continue
            inodes.add(inode)
        size += sum(extent.length for extent in extents)
    limits.afresh().count_unpacked(size)
