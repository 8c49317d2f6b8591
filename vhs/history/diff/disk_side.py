"""Files on disk as a save would record them, without storing anything or touching the stat cache."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack

from vhs import _core
from vhs.arguments.host_paths import names_below, state_folder
from vhs.cache.stats import CachedTree, IdRanges, StatCache
from vhs.context import Call
from vhs.errors import SourceError
from vhs.format import paths
from vhs.format.layout import PACK_ID_SIZE
from vhs.format.pages import content_id
from vhs.format.records import Record
from vhs.history.diff.side import Leaf
from vhs.manifest.cursor import index_of
from vhs.runtime.messages import printable
from vhs.save.edits import run_capture
from vhs.save.sources.merged_view import IGNORE_FILE
from vhs.save.sources.origins import Sources
from vhs.snapshot.reader import Reader, load_if_at_hand

_NO_PACK = bytes(PACK_ID_SIZE)


class DiskSide:
    """The side that is on disk, less what `other`, the snapshot that it is compared with, excluded."""

    def __init__(self, sources: Sources, idmap: IdRanges, ignore_files: bool, other: Reader) -> None:
        call, repo = other.call, other.call.repo
        self.file_name = sources.file_name
        self._sources = sources
        cached = StatCache(call.host.cache, repo.scope, repo.protection, sources.origins, idmap).load()
        is_other = cached.content_id == other.snapshot.manifest.content_id
        known = other.cursor.load() if is_other else load_if_at_hand(call, cached.snapshot_id)
        try:
            walk = _walk(call, sources, CachedTree() if known is None else cached, ignore_files, other)
            self._table = _scan(call, walk, known, idmap)
        except _core.Failure as failure:
            code, verb, path = failure.args
            if code == _core.FAILURE_REFUSED:
                where = printable(sources.host_path(path))
                raise SourceError(f"cannot use {where}: {verb}; compare with --no-ignore-files") from None
            raise self._unreadable(verb, path, code) from None
        own = [os.fsdecode(path) for path, _ in walk.notes(_core.NODE_OWN)]
        # A snapshot may hold a state folder that the disk does not.
        if not self.file_name and (state := names_below(sources.host_path(b""), state_folder())):
            own.append("/".join(state))
        self.own_paths = tuple(f"{path}/" for path in own)
        self._pages: dict[Leaf, tuple[bytes, bytes]] = {}
        position = (0, 0)
        while position[0] < len(self._table):
            content, placement, _, key, offset, _, _, position = self._table.encode_page(position)
            self._pages[Leaf(key, offset, content_id(0, content, repo.protection))] = content, placement

    def leaves(self) -> Sequence[Leaf]:
        return list(self._pages)

    def tables(self, leaves: Iterable[Leaf]) -> Iterator[_core.Table]:
        for leaf in leaves:
            table = _core.Table()
            table.add_page(*self._pages[leaf], leaf.first_key, leaf.first_offset)
            yield table

    def find(self, key: bytes) -> Record | None:
        return None if (index := index_of(self._table, key)) is None else Record(*self._table.entry(index))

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
            raise self._unreadable("read", b"/".join(names), error.errno or 0) from error

    def _unreadable(self, verb: str, path: bytes, code: int) -> SourceError:
        return SourceError(f"cannot {verb} {printable(self._sources.host_path(path))}: {os.strerror(code)}")


def _walk(call: Call, sources: Sources, cached: CachedTree, ignore_files: bool, other: Reader) -> _core.Walk:
    """Walk as the save of `other` did: if its ignore files excluded nothing, those on disk hide nothing."""
    exclusions = other.snapshot.exclusions

    def run(use_ignore_files: bool) -> _core.Walk:
        walk = _core.Walk(
            sources.origins,
            cached.nodes,
            cached.names,
            cached.same_ids,
            call.repo.own.inodes(),
            exclusions.patterns,
            skip_ignore_files=not use_ignore_files,
        )
        call.phase("scan", "entries", lambda: (walk.count(), None))
        call.repeat_cpu(walk.step)
        return walk

    def were_not_applied(folders: Iterable[bytes]) -> bool:
        # A save records each ignore file that it applies.
        files = (other.cursor.find(paths.key_of([*paths.split_path(path), IGNORE_FILE])) for path in folders)
        return not exclusions.ignore_files and any(file and stat.S_ISREG(file.mode) for file in files)

    try:
        walk = run(ignore_files)
        if not were_not_applied(folder for folder, _ in walk.ignore_files()):
            return walk
    except _core.Failure as failure:
        code, _, path = failure.args
        if code != _core.FAILURE_REFUSED or not were_not_applied([os.path.dirname(path)]):
            raise
    return run(use_ignore_files=False)


def _scan(call: Call, walk: _core.Walk, known: _core.Table | None, idmap: IdRanges) -> _core.Table:
    """List every entry on disk, reading only those that the stat cache misses. `known` has the rest."""
    edits = _core.Table()
    capture = _core.Capture(walk, edits, call.repo.protection.hasher, call.repo.protection.gear)

    def discard(batch: _core.Batch) -> None:
        for index, plain in capture.claim(batch, [], b"", b"", 0):
            capture.place_frame(index, _NO_PACK, index, len(plain))

    run_capture(call, capture, discard)
    edits.shift_ids([(host, saved, count) for saved, host, count in idmap])
    return known.edited(edits, 0, len(edits)) if known is not None and walk.has_cache() else edits
