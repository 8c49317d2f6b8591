"""Files on disk as a save would record them, without storing anything or touching the stat cache."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

from vhs import _core
from vhs.arguments.host_paths import names_below, state_folder
from vhs.cache.stats import CachedTree, IdRanges, StatCache
from vhs.errors import SourceError
from vhs.format import paths
from vhs.format.layout import PACK_ID_SIZE
from vhs.format.records import Record
from vhs.history.diff.side import TablePages
from vhs.manifest.comparison import Unshared
from vhs.manifest.cursor import EVERYTHING, record_of
from vhs.manifest.key_set import KeySet
from vhs.runtime.messages import printable
from vhs.save.edits import run_capture
from vhs.save.sources.merged_view import IGNORE_FILE
from vhs.save.sources.origins import Sources
from vhs.snapshot.reader import Reader, load_if_at_hand
from vhs.value import Value

_NO_PACK = bytes(PACK_ID_SIZE)


class Disk(Value):
    """What is on disk, less what `other`, the snapshot that it is compared with, excluded."""

    sources: Sources
    idmap: IdRanges
    ignore_files: bool
    other: Reader

    def whole_side(self) -> DiskSide:
        """List every entry, reading only those that the stat cache misses."""
        other, call, repo = self.other, self.other.call, self.other.call.repo
        stats = StatCache(call.host.cache, repo.scope, repo.protection, self.sources.origins, self.idmap)
        cached = stats.load()
        is_other = cached.content_id == other.snapshot.manifest.content_id
        known = other.cursor.load() if is_other else load_if_at_hand(call, cached.snapshot_id)
        walk = self.walk(CachedTree() if known is None else cached)
        table = self.capture(walk)
        with self._explaining():
            if known is not None and walk.has_cache():
                table = known.edited(table, 0, len(table))
        return DiskSide(self, walk, table)

    def walk(self, cached: CachedTree, only: KeySet | None = None, without_data: bool = False) -> _core.Walk:
        """Walk as the save of `other` did: if its ignore files excluded nothing, those on disk hide nothing.

        The capture of a walk `without_data` reads no file that holds still.
        """
        call, exclusions = self.other.call, self.other.snapshot.exclusions
        origins = self.sources.origins
        if without_data:  # Trust has a price, which is a flush of each file.
            origins = [(name, file, _core.TRUST_NEVER) for name, file, _ in origins]

        def run(use_ignore_files: bool) -> _core.Walk:
            walk = _core.Walk(
                origins,
                cached.nodes,
                cached.names,
                cached.same_ids,
                call.repo.own.inodes(),
                exclusions.patterns,
                written={self.sources.file_name: b""} if without_data and self.sources.file_name else {},
                skip_ignore_files=not use_ignore_files,
                only=only.bounds if only else [],
                vouched=KeySet([EVERYTHING] if without_data else []).bounds,
            )
            call.phase("scan", "entries", lambda: (walk.count(), None))
            call.repeat_cpu(walk.step)
            return walk

        def were_not_applied(folders: Iterable[bytes]) -> bool:
            # A save records each ignore file that it applies.
            keys = (paths.key_of([*paths.split_path(path), IGNORE_FILE]) for path in folders)
            files = map(self.other.cursor.find, keys)
            return not exclusions.ignore_files and any(file and stat.S_ISREG(file.mode) for file in files)

        with self._explaining():
            try:
                walk = run(self.ignore_files)
                if not were_not_applied(folder for folder, _ in walk.ignore_files()):
                    return walk
            except _core.Failure as failure:
                code, _, path = failure.args
                if code != _core.FAILURE_REFUSED or not were_not_applied([os.path.dirname(path)]):
                    raise
            return run(use_ignore_files=False)

    def capture(self, walk: _core.Walk) -> _core.Table:
        """Read what a walk found changed, as edits to the snapshot that its stat cache speaks of."""
        call, edits = self.other.call, _core.Table()

        def discard(batch: _core.Batch) -> None:
            for index, plain in capture.claim(batch, [], b"", b"", 0):
                capture.place_frame(index, _NO_PACK, index, len(plain))

        with self._explaining():
            capture = _core.Capture(walk, edits, call.repo.protection.hasher, call.repo.protection.gear)
            run_capture(call, capture, discard)
        edits.shift_ids([(host, saved, count) for saved, host, count in self.idmap])
        return edits

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except _core.Failure as failure:
            code, verb, path = failure.args
            if code == _core.FAILURE_REFUSED:
                where = printable(self.sources.host_path(path))
                raise SourceError(f"cannot use {where}: {verb}; compare with --no-ignore-files") from None
            raise _unreadable(self.sources, verb, path, code) from None


class DiskSide(TablePages):
    """The side that is on disk, given the entries that came of a walk."""

    def __init__(self, disk: Disk, walk: _core.Walk, table: _core.Table) -> None:
        super().__init__(table, disk.other.call.repo.protection)
        self._sources = sources = disk.sources
        self._table = table
        self.file_name = sources.file_name
        own = [os.fsdecode(path) for path, _ in walk.notes(_core.NODE_OWN)]
        # A snapshot may hold a state folder that the disk does not.
        if not self.file_name and (state := names_below(sources.host_path(b""), state_folder())):
            own.append("/".join(state))
        self.own_paths = tuple(f"{path}/" for path in own)

    def find(self, key: bytes) -> Record | None:
        return record_of(self._table, key)

    def read(self, record: Record, start: int, length: int) -> bytes:
        """Read part of a file. Whatever was swapped in, follow no link and open only a regular file."""
        names, file = paths.names_of(record.key), self._sources.origins[0][1]
        try:
            with ExitStack() as opened:
                if not self.file_name:
                    for name in names:
                        file = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=file)
                        opened.callback(os.close, file)
                    if not stat.S_ISREG(os.fstat(file).st_mode):
                        return b""
                    file = os.open(f"/proc/self/fd/{file}", os.O_RDONLY | os.O_NONBLOCK)
                    opened.callback(os.close, file)
                return os.pread(file, length, start)
        except (FileNotFoundError, NotADirectoryError):
            return b""
        except OSError as error:
            raise _unreadable(self._sources, "read", b"/".join(names), error.errno or 0) from error

    def row(self, file: Record, part: Unshared) -> None:
        return None


def _unreadable(sources: Sources, verb: str, path: bytes, code: int) -> SourceError:
    return SourceError(f"cannot {verb} {printable(sources.host_path(path))}: {os.strerror(code)}")
