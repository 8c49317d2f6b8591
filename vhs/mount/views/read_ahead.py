"""A mount's frames: fetched on demand, and ahead of sequential reads."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial

from vhs.cache.frames import Stored
from vhs.context import Call, Repo
from vhs.errors import CancelledError, StoreUnavailableError, VhsError
from vhs.format.records import Frame
from vhs.packs.fetcher import Fetcher, ranges
from vhs.runtime.cancellation import cancel_scope
from vhs.runtime.job import Item, Result
from vhs.runtime.pool import Pool
from vhs.snapshot.files import Extents

# The kernel repeats a failed read, and queues others behind it. Each must not wait for the store anew.
_FAIL_FAST_SECONDS = 2.0
_NEIGHBOUR_SECONDS = 2.0  # For a frame that another is fetching, whose way to the store may be stalled.
_DEMAND_THREADS = 24
_BACKGROUND_THREADS = 8
_BACKGROUND_RANGE = 2 << 20
_FIRST_WINDOW = 2 << 20
_LARGEST_WINDOW = 32 << 20
_REORDERING = 1 << 20  # The kernel's reads of one stream overtake each other by no more.
_KEPT_STREAMS = 64


class _MountCall(Call):
    """A call that reads on threads of its own, since all mounts of a repository share that one's."""

    def __init__(self, repo: Repo) -> None:
        super().__init__(repo, detached=True)
        self._pool = Pool(_DEMAND_THREADS, "vhs-demand")

    def map_io(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        return self.map(self._pool, function, items)


class _Unmounted(threading.Event):
    """A cancellation that asks the kernel, since every thread that could hear of it may be waiting."""

    has_ended: Callable[[], bool] = bool

    def is_set(self) -> bool:
        try:
            return self.has_ended()
        except ValueError:  # The connection has given its descriptor back.
            return True


class MountFetcher(Fetcher):
    """A fetcher that fetches ahead on threads of its own, so that no waiting read queues behind that."""

    def __init__(self, repo: Repo) -> None:
        super().__init__(_MountCall(repo))
        self._background = Pool(_BACKGROUND_THREADS, "vhs-ahead")
        self._failed_at = -_FAIL_FAST_SECONDS
        self.unmounted = _Unmounted()

    def in_background(self, work: Callable[[], object], pool: Pool | None = None) -> None:
        def attempt() -> None:
            with suppress(VhsError):  # A read that needs the data will meet the same error.
                work()

        with suppress(VhsError):  # There is no thread to be had.
            (pool or self._background).submit(attempt)

    def fetch_soon(self, frames: Iterable[Frame]) -> None:
        """Bring frames of a remote store into the host's cache, the first ones first."""
        cache = self.call.repo.frame_cache
        missing = [frame for frame in dict.fromkeys(frames) if cache and not cache.has(frame)]
        turns = {frame: turn for turn, frame in enumerate(missing)}
        runs = ranges(sorted(missing), _BACKGROUND_RANGE)
        for run in sorted(runs, key=lambda run: min(map(turns.__getitem__, run))):
            self.in_background(partial(self.fetch, run))

    def fetch(self, run: Sequence[Frame]) -> Stored:
        if cache := self.call.repo.frame_cache:
            return cache.get(run, self._fetch_from_store, self.call.check, _NEIGHBOUR_SECONDS)
        return self._fetch_from_store(run)

    def _fetch_from_store(self, wanted: Sequence[Frame]) -> Stored:
        if time.monotonic() < self._failed_at + _FAIL_FAST_SECONDS:
            raise StoreUnavailableError(f"{self.call.repo.store.location} could not be reached a moment ago")
        if not self.call.repo.store.remote:
            return super()._fetch_from_store(wanted)
        if self.unmounted.is_set():
            raise CancelledError("the mount has ended")
        try:
            with cancel_scope([self.unmounted]):  # Or an unmount would wait for a stalled store.
                return super()._fetch_from_store(wanted)
        except StoreUnavailableError:
            self._failed_at = time.monotonic()
            raise


class ReadAhead:
    """The files that are being read in order. Each is fetched ahead as far again as it has been read."""

    def __init__(self, frames: MountFetcher) -> None:
        self._frames = frames
        # What is fetched ahead must still be in the cache when it is read, beside what has just been.
        self._room = frames.call.host.cache.limit // 4
        self._lock = threading.Lock()
        self._streams: dict[int, tuple[int, int, int]] = {}  # Its start, its end, and how far fetched.

    def note(self, node: int, file: Extents, offset: int, length: int) -> None:
        end = offset + length
        with self._lock:
            start, reached, fetched = self._streams.pop(node, (offset, offset, end))
            if abs(offset - reached) > _REORDERING:
                start, reached, fetched = offset, offset, end
            largest = min(_LARGEST_WINDOW, self._room // (1 + len(self._streams)))
            window = min(max(end - start, _FIRST_WINDOW), largest)
            due = offset > start and fetched < min(end + window // 2, file.size)
            if end < file.size:
                self._streams[node] = (start, max(reached, end), end + window if due else fetched)
            if len(self._streams) > _KEPT_STREAMS:
                del self._streams[next(iter(self._streams))]
        if due:
            extents = file.extents(max(fetched, end), end + window)
            self._frames.in_background(lambda: self._frames.fetch_soon(Frame(*e.frame) for e in extents))
