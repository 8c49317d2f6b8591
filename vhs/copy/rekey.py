"""Copies between repositories that make IDs differently, in which every chunk is hashed again.

The copy is a new snapshot. Its nonce is derived from the original's ID, by which it is known again.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress

from vhs import _core
from vhs.catalog.markers import id_at
from vhs.catalog.refs import Located, find_by_id
from vhs.catalog.roots import read_root
from vhs.context import Call, Repo
from vhs.errors import DamagedError
from vhs.format import layout
from vhs.format.protection import Protection
from vhs.format.records import Extent, Frame
from vhs.format.redaction import Ranges
from vhs.format.snapshots import NONCE_SIZE, SnapshotRecord
from vhs.manifest.cursor import Cursor
from vhs.manifest.graph import PageGraph
from vhs.manifest.pages import PageReader
from vhs.manifest.writer import ManifestWriter
from vhs.packs.chunk_mover import ChunkReader, ChunkWriter, Piece
from vhs.packs.chunk_sets import Chunk, Holdings, Needs, add_needs
from vhs.packs.fetcher import Fetcher
from vhs.packs.writer import PackWriter

_DOMAIN = b"vhs copy of "


def have_same_ids(a: Repo, b: Repo) -> bool:
    return a.protection.digest(b"") == b.protection.digest(b"")


def _nonce(protection: Protection, original_id: str) -> bytes:
    return protection.digest(_DOMAIN + bytes.fromhex(original_id))[:NONCE_SIZE]


def find_rekeyed(destination: Repo, original_id: str, time_ns: int) -> Located | None:
    """Find a snapshot's copy. It keeps the time, so its marker is among the few of that nanosecond."""
    for marker in destination.store.list(layout.marker_key(None, layout.marker_position(time_ns, ""))):
        position = layout.position_of_marker(None, marker.key)
        found = layout.is_marker_position(position) and find_by_id(destination, id_at(position))
        if found and found.snapshot.identity.startswith(_nonce(destination.protection, original_id)):
            return found
    return None


def find_rekeyed_parent(source: Repo, destination: Repo, parent_id: str | None) -> Located | None:
    if parent_id is None:
        return None
    root = read_root(source, layout.snapshot_key(parent_id)).root
    parent = root.snapshot or root.stub
    return find_rekeyed(destination, parent_id, parent.time_ns) if parent else None


class Rekeyer:
    """A sender like `Transfer` that reads all of the snapshot, since only a chunk's bytes give its new ID."""

    def __init__(
        self, source: Call, destination: Call, packs: PackWriter, offered: Iterable[SnapshotRecord]
    ) -> None:
        self._source = source
        self._destination = destination
        self._protection = destination.repo.protection
        self._packs = packs
        self._holdings = Holdings()
        self._writer = ManifestWriter(destination, packs)
        graph, seen = PageGraph(Fetcher(destination)), set[bytes]()
        for snapshot in offered:
            with suppress(DamagedError):
                cursor = Cursor(PageReader(graph.frames), snapshot.manifest)
                leaves = cursor.leaves()
                self._holdings.update(graph.needs(leaf for leaf in leaves if leaf.content_id not in seen))
                self._writer.offer(cursor)
                seen.update(leaf.content_id for leaf in leaves)

    def run(
        self,
        snapshot: SnapshotRecord,
        find_more: Callable[[Holdings, int], None] | None = None,
        on_frame: Callable[[Frame, dict[Chunk, Ranges]], None] | None = None,
    ) -> SnapshotRecord:
        table = Cursor(PageReader(Fetcher(self._source)), snapshot.manifest).load()
        needs: Needs = {}
        for index in range(len(table)):
            add_needs(needs, (Extent(*extent) for extent in table.extents(index)))
        if find_more:
            find_more(self._holdings, sum(frame.stored for frame in needs))
        new_ids = self._store_chunks(needs, on_frame)
        rekeyed = _core.Table()
        for index in range(len(table)):
            extents = []
            for offset, length, skip, chunk_length, _, frame, at in table.extents(index):
                chunk_id = new_ids[frame, at, chunk_length]
                spot = self._holdings.find(chunk_id, skip, skip + length)
                assert spot
                extents.append((offset, length, skip, chunk_length, chunk_id, *spot))
            rekeyed.append(table.entry(index), extents)
        parent, second = (
            find_rekeyed_parent(self._source.repo, self._destination.repo, each)
            for each in (snapshot.parent, snapshot.annex.second_parent)
        )
        return SnapshotRecord.create(
            self._protection,
            self._writer.write(rekeyed),
            parent.snapshot.id if parent else None,
            snapshot.time_ns,
            snapshot.file_name,
            snapshot.exclusions,
            snapshot.annex.replace(second_parent=second.snapshot.id if second else None),
            nonce=_nonce(self._protection, snapshot.id),
        )

    def _store_chunks(
        self, needs: Needs, on_frame: Callable[[Frame, dict[Chunk, Ranges]], None] | None
    ) -> dict[tuple[tuple[bytes, int, int, int], int, int], bytes]:
        """Store chunks, and return their new IDs by place and length. A redacted one becomes ordinary."""
        reader = ChunkReader(Fetcher(self._source, cached=False))
        writer = ChunkWriter(self._packs, self._holdings, on_frame)
        total = sum(frame.stored for frame in needs)
        self._source.phase("copy", "bytes", lambda: (reader.bytes_done, total))
        new_ids: dict[tuple[tuple[bytes, int, int, int], int, int], bytes] = {}
        stored: set[bytes] = set()
        for checked in reader.read(needs, compress=False):
            for (at, length, _), data, _ in checked.pieces:
                chunk_id = self._protection.digest(data[:length])
                new_ids[checked.frame, at, length] = chunk_id
                if chunk_id not in stored and not self._holdings.find(chunk_id, 0, length):
                    stored.add(chunk_id)
                    writer.gather([Piece(Chunk(at, length, chunk_id), data[:length], ((0, length),))])
        writer.flush()
        return new_ids
