"""A snapshot, or its changes from another, as a layer: a tar under gzip."""

from __future__ import annotations

import hashlib
import stat
import struct
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from itertools import islice
from typing import Any, NamedTuple

from vhs import _core
from vhs.archive.member import WHITEOUT
from vhs.archive.oci.documents import MEDIA_TYPE
from vhs.archive.output import scratch_file
from vhs.archive.streams import RangeReader
from vhs.archive.tar.writer import Changes, TarWriter
from vhs.context import Call
from vhs.errors import DamagedError, SourceError
from vhs.format.paths import parent_of, path_of
from vhs.manifest.comparison import changed_rows, pieces_of
from vhs.manifest.cursor import Cursor, Row
from vhs.runtime.messages import printable
from vhs.save.hard_links import changed_groups
from vhs.snapshot.reader import Reader

_GZIP_HEADER = b"\x1f\x8b\x08\0\0\0\0\0\0\xff"  # With no name, time or system.
_LAST_BLOCK = b"\x03\0"
_LEVEL = 4


class Content(NamedTuple):
    """A blob that can be sent. It has no `blocks` if it is known to be at the target."""

    media_type: str
    digest: str
    size: int
    blocks: Callable[[], Iterable[bytes]] | None = None

    def descriptor(self) -> dict[str, Any]:
        return {"mediaType": self.media_type, "digest": self.digest, "size": self.size}


def write_layer(reader: Reader, base: Reader | None, files: ExitStack) -> tuple[Content, str]:
    """Write a layer into a temporary file, which lasts until `files` closes. Give it with its diff ID."""
    call = reader.call

    def write(cursor: Cursor) -> tuple[Content, str]:
        changes = _changes(base.cursor, cursor) if base else Changes(cursor.load(), {})
        _refuse_reserved_names(changes)
        writer, digest, diff_id = TarWriter(reader, changes), hashlib.sha256(), hashlib.sha256()
        call.phase("write", "entries", lambda: (writer.entries_done, len(changes.table)))
        output, file = files.enter_context(scratch_file(call.repo))
        for block in _gzip(call, writer.blocks(), diff_id.update):
            digest.update(block)
            output.write(block)

        def blocks() -> Iterator[bytes]:
            return RangeReader(file, 0, output.size).rest()

        content = Content(
            f"{MEDIA_TYPE}layer.v1.tar+gzip", f"sha256:{digest.hexdigest()}", output.size, blocks
        )
        return content, f"sha256:{diff_id.hexdigest()}"

    return reader.read(write, *filter(None, [base]))


def _changes(base: Cursor, cursor: Cursor) -> Changes:
    changed = changed_rows(base, cursor)
    rows = {key: new for key, (old, new) in changed.items() if new and not (old and _is_same(old, new))}
    # A layer's hard links lead to its own members.
    for group in changed_groups(cursor, {key: row.record for key, row in rows.items()}, {}):
        rows |= group
    whiteouts: dict[bytes, list[bytes]] = defaultdict(list)
    for key in sorted(key for key, (_, new) in changed.items() if not new):
        if (above := parent_of(key)) not in changed or _is_directory(changed[above][1]):
            whiteouts[above].append(key.rpartition(b"\0")[2])
    for key in [b"", *whiteouts, *map(parent_of, rows)]:
        while key not in rows:
            if not (directory := cursor.row(key)):
                raise DamagedError("its manifest is malformed: an entry does not lie in a directory")
            rows[key], key = directory, parent_of(key)
    table = _core.Table()
    for _, (source, index) in map(rows.__getitem__, sorted(rows)):
        table.extend(source, index, index + 1)
    return Changes(table, whiteouts)


def _is_same(a: Row, b: Row) -> bool:
    return a.record == b.record and pieces_of(*a.data) == pieces_of(*b.data)


def _is_directory(row: Row | None) -> bool:
    return bool(row and stat.S_ISDIR(row.record.mode))


def _refuse_reserved_names(changes: Changes) -> None:
    gone = (key + b"\0" + name for key, names in changes.whiteouts.items() for name in names)
    for key in (*map(changes.table.key, range(len(changes.table))), *gone):
        if b"\0" + WHITEOUT in key:
            raise SourceError(
                f"an image cannot hold {printable(path_of(key))}, since .wh. marks a removal there; "
                "take it out with `vhs edit --remove`"
            )


def _gzip(call: Call, blocks: Iterator[bytes], watch: Callable[[bytes], None]) -> Iterator[bytes]:
    """Compress into one stream, a block on each thread. The bytes do not depend on how many there are."""

    def deflate(block: bytes) -> bytes:
        stream = zlib.compressobj(_LEVEL, wbits=-zlib.MAX_WBITS)
        return stream.compress(block) + stream.flush(zlib.Z_SYNC_FLUSH)

    checksum = size = 0
    yield _GZIP_HEADER
    while batch := list(islice(blocks, 4 * call.host.cpu.size)):
        for block in batch:
            watch(block)
            checksum, size = zlib.crc32(block, checksum), size + len(block)
        yield from call.map(call.host.cpu, deflate, batch)
    yield _LAST_BLOCK + struct.pack("<II", checksum, size & 0xFFFFFFFF)
