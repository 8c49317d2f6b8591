"""Copy-ups that have changed nothing, as when a database is opened for writing and only read."""

from __future__ import annotations

import os
import stat

from vhs import _core
from vhs.context import Call
from vhs.format.paths import names_of
from vhs.format.records import Record
from vhs.format.xattrs import encode_xattrs
from vhs.mount.overlay import upper
from vhs.mount.overlay.changes import walk_since_save
from vhs.mount.state.folder import MountState
from vhs.mount.state.record import MountRecord
from vhs.save.sources.overlay_changes import Changes
from vhs.save.sources.overlay_marks import OWN_MOUNTS, MarkError, Marks, split_marks
from vhs.snapshot.files import FileReader
from vhs.snapshot.reader import Reader

_BLOCK = 4 << 20


def fingerprint_if_idle(call: Call, state: MountState, record: MountRecord) -> str | None:
    """Give a tree's fingerprint if it shows exactly its last save, or if it has none the mounted snapshot."""
    taking = upper.Fingerprinting(state, record.clean or "")
    if upper.partly_copied_links(state):
        return None
    base, walk = walk_since_save(call, state, record)
    changes = Changes(walk)
    if base.snapshot.id != (record.saved or record.snapshot) or changes.has_moved:
        return None
    comparison = _Comparison(Reader(call, base), state, record)
    kinds = dict.fromkeys(changes.touched, stat.S_IFDIR) | dict.fromkeys(changes.replaced, stat.S_IFREG)
    # Metadata alone tells most changes, for neither a flush nor any data from the store.
    if not all(comparison.is_same(key, kind, with_data=False) for key, kind in kinds.items()):
        return None
    taken = taking.finish(walk)
    return (
        taken if all(comparison.is_same(key, kind, with_data=True) for key, kind in kinds.items()) else None
    )


class _Comparison:
    """Entries of an upper layer, beside those of a snapshot."""

    def __init__(self, reader: Reader, state: MountState, record: MountRecord) -> None:
        self._reader, self._top = reader, os.fsencode(state.upper)
        self._is_lower = reader.snapshot.id == record.snapshot
        self._idmap = [(shown, saved, count) for saved, shown, count in record.idmap or ()]

    def is_same(self, key: bytes, kind: int, with_data: bool) -> bool:
        self._reader.call.check()
        saved = self._reader.read(lambda cursor: cursor.find(key))
        path = b"/".join([self._top, *names_of(key)])
        if saved is None or stat.S_IFMT(saved.mode) != kind or upper.type_of(path) != kind:
            return False
        with upper.opened(path) as file:
            try:
                found, marks = self._entry(key, file)
            except MarkError:
                return False
            if found != saved._replace(flags=0):
                return False
            if b"metacopy" in marks:
                return self._is_lower and b"redirect" not in marks
            return not with_data or kind == stat.S_IFDIR or self._has_data_of(saved, file)

    def _entry(self, key: bytes, file: int) -> tuple[Record, Marks]:
        """Give the entry that a save would make, but for a hard link one that equals none."""
        status = os.fstat(file)
        xattrs = {os.fsencode(name): os.getxattr(file, name) for name in os.listxattr(file)}
        marks, shown = split_marks(xattrs, OWN_MOUNTS)
        is_file = stat.S_ISREG(status.st_mode)
        record = Record(key, status.st_mode, status.st_uid, status.st_gid, *divmod(status.st_mtime_ns, 10**9))
        table = _core.Table()
        table.append(record._replace(size=status.st_size * is_file, xattrs=encode_xattrs(shown)), [])
        table.shift_ids(self._idmap)
        return Record(*table.entry(0))._replace(
            link_count=-1 if is_file and status.st_nlink > 1 else 0
        ), marks

    def _has_data_of(self, saved: Record, file: int) -> bool:
        """Compare the blocks in which either has more than a hole."""
        stored = FileReader(self._reader, saved)
        bounds = memoryview(_core.data_ranges(file)).cast("Q")
        ranges = list(zip(bounds[::2], bounds[1::2], strict=True))
        ranges += self._reader.read(
            lambda _: [(each.offset, each.offset + each.length) for each in stored.extents(0, saved.size)]
        )
        blocks = {block for start, stop in ranges for block in range(start // _BLOCK, -(-stop // _BLOCK))}
        buffer = bytearray(min(_BLOCK, saved.size))

        def is_same(offset: int) -> bool:
            self._reader.call.check()
            count = self._reader.read(lambda _: stored.read_into(memoryview(buffer), offset))
            return os.pread(file, _BLOCK, offset) == buffer[:count]

        return all(is_same(block * _BLOCK) for block in sorted(blocks))
