"""Frames of a remote repository as they are stored there, kept on this host and fetched once."""

from __future__ import annotations

import fcntl
import os
import struct
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from xxhash import xxh3_64_intdigest

from vhs.cache.folder import CacheFolder
from vhs.format.records import Frame
from vhs.runtime import counters

Stored = dict[Frame, bytes | memoryview]

_F_OFD_SETLK = 37  # On every Linux. A Python that was built against old headers has no name for it.
_FLOCK = struct.Struct("hhqqi4x")
_WAIT_SECONDS = 15.0  # How long to wait for another's fetch, whose process may have been stopped.


class FrameCache:
    """Frames, one file each. Whoever fetches one locks a byte of a lock file, so that others can wait."""

    def __init__(self, folder: CacheFolder, scope: str) -> None:
        self._folder = folder
        self._prefix = f"{scope}/frames/"

    def has(self, frame: Frame) -> bool:
        """Whether it is here and whole. Asking counts as a use."""
        return not self._read_cached([frame], {})

    def add(self, frames: Iterable[tuple[Frame, bytes | memoryview]]) -> None:
        self._folder.write_many([(self._name(frame), [stored]) for frame, stored in frames])

    def evict(self, frame: Frame) -> None:
        self._folder.delete(self._name(frame))

    def get(
        self,
        frames: Sequence[Frame],
        fetch: Callable[[list[Frame]], Stored],
        check: Callable[[], None],
        wait_seconds: float | None = None,
    ) -> Stored:
        """Return these frames, calling `fetch` for those that nobody has, or gets within `wait_seconds`."""
        found: Stored = {}
        missing = self._read_cached(frames, found)
        counters.count(counters.DISK_HITS, len(found))
        counters.count(counters.DISK_MISSES, len(missing))
        deadline = time.monotonic() + (wait_seconds or _WAIT_SECONDS)
        pause = 0.002
        while missing:
            locks = None
            with suppress(OSError):
                locks = self._folder.open(self._prefix + "fetch.lock", os.O_RDWR | os.O_CREAT)
            try:
                mine = missing
                if locks is not None and time.monotonic() < deadline:
                    mine = [frame for frame in missing if self._claim(locks, frame)]
                if mine := self._read_cached(mine, found):
                    fetched = fetch(mine)
                    self.add(fetched.items())
                    found.update(fetched)
            finally:
                if locks is not None:
                    os.close(locks)
            if missing := [frame for frame in missing if frame not in found]:
                check()
                time.sleep(pause := min(pause * 1.5, 0.03))
        return found

    def _read_cached(self, frames: Sequence[Frame], found: Stored) -> list[Frame]:
        """Add to `found` the frames that are here, and return the others."""
        for frame in frames:
            stored = self._folder.read(self._name(frame))
            if stored is not None and len(stored) == frame.stored:
                found[frame] = stored
        return [frame for frame in frames if frame not in found]

    def _claim(self, locks: int, frame: Frame) -> bool:
        place = xxh3_64_intdigest(self._name(frame).encode()) >> 2
        try:
            fcntl.fcntl(locks, _F_OFD_SETLK, _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, place, 1, 0))
        except (BlockingIOError, PermissionError):
            return False
        except OSError:
            pass  # No such locks here: fetching twice is the worst that can happen.
        return True

    def _name(self, frame: Frame) -> str:
        return f"{self._prefix}{frame.pack[0] ^ frame.pack[-1]:02x}/{frame.pack.hex()}-{frame.offset}"
