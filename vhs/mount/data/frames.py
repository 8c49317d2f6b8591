"""The decoded frames that a data layer has at hand."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable
from functools import partial
from time import monotonic
from typing import NamedTuple

from vhs import _core
from vhs.cache.memory import STALE_SECONDS
from vhs.context import Repo
from vhs.format.records import Frame
from vhs.mount.views.read_ahead import MountFetcher
from vhs.packs.fetcher import ranges
from vhs.runtime import counters

_HELD_BYTES = 64 << 20
_MOST_AHEAD = 48
_LEAST_TO_PRELOAD = 8  # A reader that has gone through so many frames in order will likely go on.
_IDLE_SECONDS = 5.0


class _Held(NamedTuple):
    plain: bytes
    since: float


class HeldFrames(MountFetcher):
    """A fetcher that gives each frame to `objects`. However many threads want one, one of them decodes it.

    The oldest go first, since what has been read from them is in the kernel's cache.
    `directory` is where the data layer is mounted.
    """

    def __init__(self, repo: Repo, objects: _core.Objects, directory: str) -> None:
        super().__init__(repo)
        self._objects, self._directory = objects, os.fsencode(directory)
        self._changed = threading.Condition()  # Guards all that follows, and what `objects` holds.
        self._held: dict[Frame, _Held] = {}
        self._coming: set[Frame] = set()
        self._size = 0

    def load(self, wanted: Iterable[Frame], checks: bool = False) -> dict[Frame, bytes]:
        found: dict[Frame, bytes] = {}
        missing = set(wanted)
        while missing:
            with self._changed:
                self._changed.wait_for(lambda: not missing <= self._coming)
                found.update((frame, self._held[frame].plain) for frame in missing if frame in self._held)
                mine = missing - found.keys() - self._coming
                self._coming |= mine
            counters.count(counters.MEMORY_HITS, len(missing & found.keys()))
            counters.count(counters.MEMORY_MISSES, len(mine))
            try:
                for fetched in self.call.map_reads(self.fetch, list(ranges(sorted(mine), self._limit))):
                    for frame, stored in fetched.items():
                        found[frame] = bytes(self.decode(frame, stored))
                        self._hold(frame, found[frame])
                        if checks:  # Before a waiting reader begins to check the same chunks, one by one.
                            self._objects.check(frame)
            finally:
                with self._changed:
                    self._coming -= mine
                    self._changed.notify_all()
            missing.difference_update(found)
        return found

    def load_for_reader(self, wanted: list[Frame]) -> None:
        """Put frames at hand. If their reader goes through a tree in order, decode more beside it."""
        streak, ahead = self._objects.ahead(wanted[-1], _MOST_AHEAD) if wanted else (0, [])
        load, frames = partial(self._load_ahead, streak >= _LEAST_TO_PRELOAD), map(Frame._make, ahead)
        if self.call.repo.store.remote:
            for run in ranges(frames, self._limit):
                self.in_background(partial(load, run))
        else:
            for frame in frames:
                self.in_background(partial(load, [frame]), self.call.host.cpu)
        for _ in self.each(wanted, lambda frame: frame):  # In bounded memory.
            pass

    def _load_ahead(self, preloads: bool, frames: list[Frame]) -> None:
        for frame in self.load(frames, checks=True):
            if preloads:
                self._objects.preload(frame, self._directory)

    def _hold(self, frame: Frame, plain: bytes) -> None:
        with self._changed:
            self._objects.hold(frame, plain)
            self._held[frame] = _Held(plain, now := monotonic())
            self._size += len(plain)
            stale = now - STALE_SECONDS
            while self._size > _HELD_BYTES or next(iter(self._held.values())).since < stale:
                self._drop(next(iter(self._held)))

    def _drop(self, frame: Frame) -> None:
        self._objects.hold(frame, None)
        self._size -= len(self._held.pop(frame).plain)

    def evict(self, frame: Frame) -> None:
        with self._changed:
            if frame in self._held:
                self._drop(frame)
        super().evict(frame)

    def drop_if_idle(self) -> None:
        with self._changed:
            while self._held and monotonic() > next(reversed(self._held.values())).since + _IDLE_SECONDS:
                self._drop(next(iter(self._held)))

    def clear_objects(self) -> None:
        with self._changed:
            self._objects.clear()
            self._held.clear()
            self._size = 0
