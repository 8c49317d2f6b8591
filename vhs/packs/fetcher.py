"""The fetcher of frames: near ones in one request, many requests at once, and through the host's caches."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, islice
from typing import TypeVar

from vhs.cache.frames import Stored
from vhs.context import Call, Repo
from vhs.errors import DamagedError
from vhs.format import frames, packs
from vhs.format.layout import pack_key
from vhs.format.packs import IndexedFrame
from vhs.format.records import Frame
from vhs.runtime import counters
from vhs.runtime.job import Tasks

# A request to S3 costs as much time as megabytes of transfer. A local read costs nothing, and small ones
# spread over more threads.
_REMOTE_RANGE = 4 << 20
_LOCAL_RANGE = 1 << 20
_MAX_GAP = 64 << 10
_WINDOW_BYTES = 16 << 20
_RUNS_APART = 16
_TAIL_GUESS = 16 << 10
MAX_PACK = 256 << 20  # Far more than any pack.

Item = TypeVar("Item")
Consumer = Callable[[int, bytes | memoryview], None]


class FrameError(DamagedError):
    """One frame is missing, or cannot be decoded."""

    def __init__(self, message: str, frame: Frame) -> None:
        super().__init__(message)
        self.frame = frame


def ranges(sorted_frames: Iterable[Frame], limit: int) -> Iterator[list[Frame]]:
    """Group frames that are worth reading in one request."""
    run: list[Frame] = []
    for frame in sorted_frames:
        if run and (
            frame.pack != run[0].pack
            or not 0 <= frame.offset - run[-1].offset - run[-1].stored <= _MAX_GAP
            or frame.offset + frame.stored - run[0].offset > limit
        ):
            yield run
            run = []
        run.append(frame)
    if run:
        yield run


def _spread(runs: Iterator[list[Frame]], threads: int) -> Iterator[tuple[int, list[Frame]]]:
    """Yield each run with the number of its first frame, such that threads work on runs that lie apart.

    Neighbours hold files of one directory, to which the kernel lets one thread at a time add.
    """
    first = 0
    while window := list(islice(runs, threads * _RUNS_APART if threads > 1 else 1)):
        *firsts, first = accumulate(map(len, window), initial=first)
        apart = -(-len(window) // threads)
        for start in range(apart):
            yield from zip(firsts[start::apart], window[start::apart], strict=True)


def read_index(repo: Repo, pack: bytes) -> list[IndexedFrame]:
    key = pack_key(pack)
    tail = repo.store.read_range(key, -_TAIL_GUESS, _TAIL_GUESS)
    if tail and len(tail) == _TAIL_GUESS < (length := packs.footer_length(tail)) <= MAX_PACK:
        tail = repo.store.read_range(key, -length, length)
    if tail is None:
        raise DamagedError(f"{key} is missing")
    return packs.decode_index(pack, tail, repo.protection)


class Fetcher:
    """A source of decoded frames, not yet checked against IDs. Whoever finds one wrong calls `evict`.

    With `cached` off, everything comes from the store itself.
    """

    def __init__(self, call: Call, cached: bool = True) -> None:
        self.call = call
        self._repo = call.repo
        self.cached = cached
        self._limit = _REMOTE_RANGE if call.repo.store.remote else _LOCAL_RANGE

    def each(
        self,
        items: Iterable[Item],
        frame_of: Callable[[Item], Frame],
        load: Callable[[Iterable[Frame]], dict[Frame, bytes]] | None = None,
    ) -> Iterator[tuple[Item, bytes]]:
        """Yield items in order with their frames' bytes, calling `load` for many frames at a time."""
        remaining = iter(items)
        while True:
            window: list[tuple[Item, Frame]] = []
            wanted: set[Frame] = set()
            size = 0
            for item in remaining:
                window.append((item, frame := frame_of(item)))
                size += 0 if frame in wanted else frame.plain
                wanted.add(frame)
                if size > _WINDOW_BYTES:
                    break
            if not window:
                return
            self.call.check()
            plains = (load or self.load)(wanted)
            yield from ((item, plains[frame]) for item, frame in window)

    def load(self, wanted: Iterable[Frame]) -> dict[Frame, bytes]:
        """Return a few frames, all in memory at once. Not for threads of the I/O pool."""
        recent, scope = self._repo.host.frames, self._repo.scope
        found = {frame: recent.get((scope, frame)) if self.cached else None for frame in wanted}
        plains = {frame: plain for frame, plain in found.items() if plain is not None}
        if self.cached:
            counters.count(counters.MEMORY_HITS, len(plains))
            counters.count(counters.MEMORY_MISSES, len(found) - len(plains))
        runs = list(ranges(sorted(found.keys() - plains.keys()), self._limit))
        for fetched in self.call.map_reads(self.fetch, runs):
            for frame, stored in fetched.items():
                plains[frame] = bytes(self.decode(frame, stored))
                if self.cached:
                    recent.add((scope, frame), plains[frame])
        return plains

    def stream(
        self, sorted_frames: Iterable[Frame], consume: Consumer, enough: Mapping[Frame, int] | None = None
    ) -> None:
        """Call `consume` with each frame's number and bytes, on the CPU pool, in bounded memory.

        Of a frame in `enough`, only so many bytes are decoded.
        """
        with Tasks(self.call) as tasks:
            threads = 1 if self._repo.store.remote else self._repo.host.cpu.size
            for first, run in _spread(ranges(sorted_frames, self._limit), threads):
                self._start_range(tasks, run, first, consume, enough or {})

    def _start_range(
        self, tasks: Tasks, run: list[Frame], first: int, consume: Consumer, enough: Mapping[Frame, int]
    ) -> None:
        repo = self._repo
        size = run[-1].offset + run[-1].stored - run[0].offset
        handed_on = False

        def give_back() -> None:
            repo.host.downloads.give_back(size)

        def consume_all(fetched: Stored) -> None:
            for number, frame in enumerate(run, first):
                tasks.check()
                try:
                    consume(number, self.decode(frame, fetched.pop(frame), enough.get(frame)))
                except DamagedError:
                    self.evict(frame)
                    raise

        def fetch_and_hand_on() -> None:
            nonlocal handed_on
            fetched = self.fetch(run)
            handed_on = True
            tasks.start(repo.host.cpu, lambda: consume_all(fetched), give_back)

        tasks.check()
        repo.host.downloads.take(size, tasks.check)
        if repo.store.remote:
            tasks.start(repo.io, fetch_and_hand_on, lambda: None if handed_on else give_back())
        else:
            tasks.start(repo.host.cpu, lambda: consume_all(self.fetch(run)), give_back)

    def fetch(self, run: Sequence[Frame]) -> Stored:
        """Fetch the stored bytes of some sorted frames, on this thread."""
        if self.cached and self._repo.frame_cache:
            return self._repo.frame_cache.get(run, self._fetch_from_store, self.call.check)
        return self._fetch_from_store(run)

    def _fetch_from_store(self, wanted: Sequence[Frame]) -> Stored:
        fetched: Stored = {}
        for run in ranges(wanted, self._limit):
            key, start = pack_key(run[0].pack), run[0].offset
            data = self._repo.store.read_range(key, start, run[-1].offset + run[-1].stored - start)
            if data is None:
                raise FrameError(f"{key} is missing", run[0])
            counters.count(counters.BYTES_FETCHED, len(data))
            for frame in run:
                fetched[frame] = memoryview(data)[frame.offset - start : frame.offset - start + frame.stored]
                if len(fetched[frame]) < frame.stored:
                    raise FrameError(f"{key} is cut short", frame)
        return fetched

    def decode(
        self, frame: Frame, stored: bytes | memoryview, enough: int | None = None
    ) -> bytes | memoryview:
        key = pack_key(frame.pack)
        try:
            data = self._repo.protection.unseal(stored, key, frame.offset)
            return frames.decompress(data, frame.plain, f"the frame at {frame.offset} in {key}", enough)
        except DamagedError as error:
            self.evict(frame)
            raise FrameError(str(error), frame) from error

    def evict(self, frame: Frame) -> None:
        """Forget a bad frame, so that a repaired store is believed over the caches."""
        self._repo.host.frames.evict((self._repo.scope, frame))
        if self._repo.frame_cache:
            self._repo.frame_cache.evict(frame)
