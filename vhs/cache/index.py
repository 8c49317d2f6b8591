"""The host index: where this host last saw each chunk. cext/chunk/segment.h describes its files.

A state file lists the segments, oldest first, and the manifests whose chunks are all in them. Small
segments are merged into larger ones as they pile up, so there are few, and a small save writes little.
"""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from typing import Self

from vhs import _core
from vhs.cache.folder import CacheFolder, footprint
from vhs.errors import DamagedError
from vhs.format import wire
from vhs.format.pages import PageRef
from vhs.runtime.memory_file import memory_file

_SEGMENT_EXTENTS = 1 << 19  # Bounds the memory that sorting takes.
_MERGE_RATIO = 4
_MAX_COVERED = 1024
_NAME_SIZE = 16


class _Segment:
    """An open segment. Its file ends with its name, which shows that it was not emptied or zeroed."""

    def __init__(self, name: bytes, file: int, hints: int = 0) -> None:
        self.name, self.file, self.hints = name, file, hints

    def is_whole(self) -> bool:
        size = os.fstat(self.file).st_size
        return size >= _NAME_SIZE and os.pread(self.file, _NAME_SIZE, size - _NAME_SIZE) == self.name


class HostIndex:
    """One call's view of the index, for one thread at a time. Others' later changes do not disturb it."""

    def __init__(self, folder: CacheFolder, scope: str) -> None:
        self._folder = folder
        self._prefix = f"{scope}/index/"
        self._files: list[int] = []
        self._private: list[_Segment] = []  # In memory, because the cache would not take them.
        self._shared, self._covered = self._load()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        while self._files:
            os.close(self._files.pop())

    def segments(self) -> list[tuple[int, int]]:
        return [(segment.file, segment.hints) for segment in (*self._shared, *self._private)]

    def covers(self, manifest: PageRef) -> bool:
        return _manifest_key(manifest) in self._covered

    def add(
        self, table: _core.Table, stamp: int, completes: Iterable[PageRef] = (), dead: Iterable[bytes] = ()
    ) -> None:
        """Remember a table's chunks, which with those already here are all of the manifests `completes`."""
        keys = [_manifest_key(manifest) for manifest in completes]
        with self._folder.locked(self._prefix + "state") as lock, suppress(OSError):
            try:
                if lock is not None:
                    self._add_shared(table, stamp, keys, b"".join(sorted(dead)))
                    return
            except _core.Failure as failure:
                if failure.args[0] == _core.FAILURE_MALFORMED:
                    self._delete_files()  # This view keeps them open, since its caller counts on `covers`.
        for start, stop in _extent_ranges(table):
            segment = _Segment(b"", self._own(memory_file("vhs-index")))
            try:
                segment.hints = _core.write_segment(segment.file, table, start, stop, stamp)
            except _core.Failure as error:
                raise MemoryError from error
            self._private.append(segment)

    def reset(self) -> None:
        """Forget everything, because something here has proved wrong. `segments` given out stay open."""
        self._delete_files()
        self._shared, self._covered = [], []

    def _delete_files(self) -> None:
        self._folder.delete(self._prefix + "state")
        self._drop(self._shared)

    def _add_shared(self, table: _core.Table, stamp: int, keys: list[bytes], dead: bytes) -> None:
        segments, covered = self._load()
        if self._private or not set(self._covered[-1:]) <= set(covered):
            keys = []  # What the caller took to be here already is not, or no longer.
        merged: list[_Segment] = []
        for start, stop in _extent_ranges(table):
            newest = self._create()
            self._finish(newest, _core.write_segment(newest.file, table, start, stop, stamp))
            while segments and newest.hints * _MERGE_RATIO >= segments[-1].hints:
                older, newer, newest = segments.pop(), newest, self._create()
                self._finish(newest, _core.merge_segments(newest.file, older.file, newer.file, dead))
                merged += older, newer
            segments.append(newest)
        covered = [key for key in covered if key not in keys][-_MAX_COVERED:] + keys
        rows = (segment.name + wire.number(segment.hints) for segment in segments)
        self._folder.write(self._prefix + "state", [wire.sequence(rows), wire.string(b"".join(covered))])
        self._drop(merged)
        for segment in (*merged, *self._shared):
            self._files.remove(segment.file)
            os.close(segment.file)
        self._shared, self._covered = segments, covered

    def _load(self) -> tuple[list[_Segment], list[bytes]]:
        """Read the state. If any part is lost, what it covers is unknown, so it counts as empty."""
        state = self._folder.read(self._prefix + "state")
        segments = []
        with suppress(OSError, DamagedError):
            reader = wire.Reader(bytes(state or b""), "the index")
            for _ in reader.count():
                name = reader.fixed(_NAME_SIZE)
                file = self._own(self._folder.open(self._prefix + name.hex()))
                segments.append(_Segment(name, file, reader.number()))
                os.utime(file)
            keys = reader.string()
            if all(segment.is_whole() for segment in segments):
                return segments, [keys[at : at + 16] for at in range(0, len(keys), 16)]
        return [], []

    def _own(self, file: int) -> int:
        self._files.append(file)
        return file

    def _create(self) -> _Segment:
        name = os.urandom(_NAME_SIZE)
        flags = os.O_RDWR | os.O_CREAT | os.O_EXCL
        return _Segment(name, self._own(self._folder.open(self._prefix + name.hex(), flags)))

    def _finish(self, segment: _Segment, hints: int) -> None:
        segment.hints = hints
        size = os.fstat(segment.file).st_size
        os.pwrite(segment.file, segment.name, size)
        if not self._folder.account(footprint(size + _NAME_SIZE)):
            os.unlink(f"{self._folder.path}/{self._prefix}{segment.name.hex()}")

    def _drop(self, segments: list[_Segment]) -> None:
        for segment in segments:
            self._folder.delete(self._prefix + segment.name.hex())


def _manifest_key(manifest: PageRef) -> bytes:
    """The 16 bytes that stand for a manifest in one placement."""
    return manifest.content_id[:8] + manifest.checksum.to_bytes(8, "little")


def _extent_ranges(table: _core.Table) -> list[tuple[int, int]]:
    count = table.extent_count()
    return [(start, min(start + _SEGMENT_EXTENTS, count)) for start in range(0, count, _SEGMENT_EXTENTS)]
