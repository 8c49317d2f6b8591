"""What has been written to one image of a writable mount, in two files that outlive the server.

`data` is sparse, as long as the image, and has each written block in its own place. `map` has the image's
attributes, a state for them, the size that it was mounted with, and a state for every block. The server and a
save, which are different processes, both change states, and take turns by a lock on `map`.
"""

from __future__ import annotations

import errno
import fcntl
import os
import re
import stat
import struct
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from vhs.errors import DamagedError
from vhs.format.records import Record
from vhs.mount import system
from vhs.runtime.messages import printable

BLOCK = 4096

UNTOUCHED = b"\0"  # As in the mounted snapshot. In every other state, the block is in `data`.
SAVED = b"\1"  # As in the snapshot that was last saved.
DIRTY = b"\2"
SAVING = b"\3"  # Not written since a save began. Until one succeeds, this is as good as dirty.
UNSAVED = DIRTY + SAVING
WRITTEN = SAVED + UNSAVED

_ATTRIBUTES = struct.Struct("<IIIqI")  # Mode, user, group, and mtime in seconds and nanoseconds.
_OWN_STATE = _ATTRIBUTES.size
_MOUNTED_SIZE = _OWN_STATE + 1  # Eight bytes.
_FIRST_STATE = 4096
_SCAN = 1 << 20

ReadSaved = Callable[[memoryview, int], int]  # Fills a buffer from an offset of the mounted snapshot's file.


def _blocks(offset: int, length: int) -> tuple[int, int]:
    return offset // BLOCK, -(-(offset + length) // BLOCK)


def _open(path: str, flags: int) -> int:
    try:
        return os.open(path, os.O_RDWR | flags, 0o600)
    except OSError as error:
        if error.errno != errno.EROFS or flags:
            raise
        return os.open(path, os.O_RDONLY)  # What is on a disk that has failed can still be saved.


class WrittenBlocks:
    """The written blocks of one image, laid over the snapshot's file. Threads may share one."""

    def __init__(self, stem: str, flags: int = 0) -> None:
        self._stem = stem
        self.data = _open(f"{stem}.data", flags)
        try:
            self._map = _open(f"{stem}.map", flags)
        except OSError:
            os.close(self.data)
            raise
        self._lock = threading.Lock()

    @staticmethod
    def create(stem: str, record: Record) -> None:
        with closing(WrittenBlocks(stem, os.O_CREAT | os.O_TRUNC)) as blocks:
            os.ftruncate(blocks.data, record.size)
            head = _ATTRIBUTES.pack(*record[1:6]) + UNTOUCHED + record.size.to_bytes(8, "little")
            system.write_all(blocks._map, head, 0)

    def close(self) -> None:
        os.close(self.data)
        os.close(self._map)

    def sync(self) -> None:
        os.fdatasync(self.data)
        os.fdatasync(self._map)

    def size(self) -> int:
        return os.fstat(self.data).st_size

    def describe(self, saved: Record) -> Record:
        mode, uid, gid, mtime, mtime_ns = self._attributes()[1:6]
        return saved._replace(mode=mode, uid=uid, gid=gid, mtime=mtime, mtime_ns=mtime_ns, size=self.size())

    def _attributes(self) -> Record:
        data = os.pread(self._map, _ATTRIBUTES.size, 0)
        if len(data) == _ATTRIBUTES.size:
            record = Record(b"", *_ATTRIBUTES.unpack(data))
            if record.mode & ~0o7777 == stat.S_IFREG and record.mtime_ns < 10**9:
                return record
        raise DamagedError(
            f"{printable(self._stem)}.map, the list of an image's written blocks, is damaged; "
            "copy what you need out of the mount, then run `vhs unmount --discard`"
        )

    def is_untouched(self, offset: int, length: int) -> bool:
        """Say whether a range is as in the snapshot's file, as far as that goes. What was cut off is not."""
        return not self._states(*_blocks(offset, length)).strip(UNTOUCHED)

    def read_into(self, buffer: memoryview, offset: int, read_saved: ReadSaved) -> int:
        """Read into a buffer of zeros, which stay where the image has outgrown the snapshot's file."""
        length = max(0, min(len(buffer), self.size() - offset))
        first, end = _blocks(offset, length)
        for run in re.finditer(b"\0+|[^\0]+", self._states(first, end)):
            start = max(offset, (first + run.start()) * BLOCK)
            part = buffer[start - offset : min(length, (first + run.end()) * BLOCK - offset)]
            if run[0].startswith(UNTOUCHED):
                read_saved(part, start)
            else:
                os.preadv(self.data, [part], start)
        return length

    def write(self, data: memoryview, offset: int, read_saved: ReadSaved) -> int:
        """Write bytes and return how many, which is fewer if the disk fills. A failure changes none."""
        with self._changing(offset, len(data), read_saved):
            size = self.size()
            done = os.pwrite(self.data, data, offset)
            block, into = divmod(offset + done, BLOCK)
            if done < len(data) and into and self._states(block, block + 1) == UNTOUCHED:
                done -= into  # Only a whole block can take the place of the snapshot's.
                os.ftruncate(self.data, max(size, offset + done if done else 0))
                if not done:
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            self._mark_written(offset, done)
        return done

    def zero(self, offset: int, length: int, read_saved: ReadSaved) -> None:
        if (length := min(length, self.size() - offset)) > 0:
            with self._changing(offset, length, read_saved):
                system.punch_hole(self.data, offset, length)
                self._mark_written(offset, length)

    def resize(self, size: int, read_saved: ReadSaved) -> None:
        # What is cut off counts as written, or the snapshot's bytes would come back if the file grew again.
        with self._changing(size, cut := max(0, self.size() - size), read_saved):
            os.ftruncate(self.data, size)
            self._mark_written(size, cut)

    def set_attributes(self, change: Callable[[Record], Record]) -> None:
        with self._locked():
            self._store_attributes(change)

    def _store_attributes(self, change: Callable[[Record], Record]) -> None:
        record = change(self._attributes())
        system.write_all(self._map, _ATTRIBUTES.pack(*record[1:6]) + DIRTY, 0)

    @contextmanager
    def _changing(self, offset: int, length: int, read_saved: ReadSaved) -> Iterator[None]:
        """Make ready for a change of data, which ends with `_mark_written`.

        Wherever the server is killed, a block that differs from the last save is dirty, and whole.
        """
        first, end = _blocks(offset, length) if length else (0, 0)
        # The store may be slow, so the rest of a partly written block is fetched before taking the lock.
        edges = {}
        for block in {at // BLOCK for at in (offset, offset + length) if length and at % BLOCK}:
            if self._states(block, block + 1) == UNTOUCHED:
                edges[block] = memoryview(bytearray(BLOCK))
                read_saved(edges[block], block * BLOCK)
        with self._locked():
            seconds, nanos = divmod(time.time_ns(), 10**9)
            self._store_attributes(lambda record: record._replace(mtime=seconds, mtime_ns=nanos))
            self._mark_truncated(offset + length)
            for block, saved in edges.items():
                if self._states(block, block + 1) == UNTOUCHED:
                    system.write_all(self.data, saved[: max(0, self.size() - block * BLOCK)], block * BLOCK)
                    self._set_states(block, DIRTY)
            for start in range(first, end, _SCAN):
                states = self._states(start, min(end, start + _SCAN))
                # Untouched ones are written too, so that the map cannot run out of room after the change.
                if states.strip(DIRTY):
                    self._set_states(start, states.replace(SAVED, DIRTY).replace(SAVING, DIRTY))
            yield

    def _mark_written(self, offset: int, length: int) -> None:
        first, end = _blocks(offset, length) if length else (0, 0)
        for start in range(first, end, _SCAN):
            if UNTOUCHED in (states := self._states(start, min(end, start + _SCAN))):
                self._set_states(start, DIRTY * len(states))

    def _mark_truncated(self, new_size: int) -> None:
        """Before the image grows, mark the blocks that a server killed in a truncation left untouched."""
        if new_size > (size := self.size()):
            mounted = int.from_bytes(os.pread(self._map, 8, _MOUNTED_SIZE), "little")
            end = -(-min(new_size, mounted) // BLOCK)
            for start in range(-(-size // BLOCK), end, _SCAN):
                if UNTOUCHED in (states := self._states(start, min(end, start + _SCAN))):
                    self._set_states(start, states.replace(UNTOUCHED, DIRTY))

    def has_unsaved(self) -> bool:
        return os.pread(self._map, 1, _OWN_STATE) in UNSAVED  # Every change also makes the attributes dirty.

    def begin_save(self) -> None:
        self._replace_state(DIRTY, SAVING)

    def finish_save(self) -> None:
        self._replace_state(SAVING, SAVED)

    def ranges(self, states: bytes, start: int = 0, stop: int | None = None) -> Iterator[tuple[int, int]]:
        """Yield the half-open range of bytes of each run of blocks in any of some states.

        Some may lie past the end of the image, which can grow over them again at any moment.
        """
        stop = self._mapped_blocks() * BLOCK if stop is None else stop
        for first, piece in self._pieces(*_blocks(start, stop - start)):
            for run in re.finditer(b"[%b]+" % states, piece):
                yield max(start, (first + run.start()) * BLOCK), min(stop, (first + run.end()) * BLOCK)

    def _mapped_blocks(self) -> int:
        return max(0, os.fstat(self._map).st_size - _FIRST_STATE)

    def _replace_state(self, old: bytes, new: bytes) -> None:
        with self._locked():
            for first, piece in self._pieces(0, self._mapped_blocks()):
                if old in piece:
                    self._set_states(first, piece.replace(old, new))
            if os.pread(self._map, 1, _OWN_STATE) == old:
                system.write_all(self._map, new, _OWN_STATE)

    def _pieces(self, first: int, end: int) -> Iterator[tuple[int, bytes]]:
        """Yield states with the block that they start at, passing over the holes of the map."""
        while first < end:
            try:
                first = os.lseek(self._map, _FIRST_STATE + first, os.SEEK_DATA) - _FIRST_STATE
                hole = os.lseek(self._map, _FIRST_STATE + first, os.SEEK_HOLE) - _FIRST_STATE
            except OSError as error:
                if error.errno != errno.ENXIO:
                    raise
                return
            if first < (stop := min(end, hole, first + _SCAN)):
                yield first, self._states(first, stop)
            first = max(first, stop)

    def _states(self, first: int, end: int) -> bytes:
        return os.pread(self._map, end - first, _FIRST_STATE + first).ljust(end - first, UNTOUCHED)

    def _set_states(self, first: int, states: bytes) -> None:
        system.write_all(self._map, states, _FIRST_STATE + first)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with self._lock:
            fcntl.flock(self._map, fcntl.LOCK_EX)
            try:
                yield
            finally:
                fcntl.flock(self._map, fcntl.LOCK_UN)
