"""The decoded frames that a data layer has at hand."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterable
from functools import partial

from vhs import _core
from vhs.context import Repo
from vhs.format.records import Frame
from vhs.mount.views.read_ahead import MountFetcher
from vhs.packs.fetcher import ranges

_HELD_BYTES = 64 << 20
_MOST_AHEAD = 48
_IDLE_SECONDS = 5.0


class HeldFrames(MountFetcher):
    """A fetcher that gives each frame to `objects`. However many threads want one, one of them decodes it.

    The oldest go first, since what has been read from them is in the kernel's cache.
    """

    def __init__(self, repo: Repo, objects: _core.Objects) -> None:
        super().__init__(repo)
        self._objects = objects
        self._changed = threading.Condition()  # Guards all that follows, and what `objects` holds.
        self._held: dict[Frame, bytes] = {}
        self._coming: set[Frame] = set()
        self._planned: set[Frame] = set()
        self._size = 0
        self._used_at = 0.0

    def load(self, wanted: Iterable[Frame]) -> dict[Frame, bytes]:
        found: dict[Frame, bytes] = {}
        missing = set(wanted)
        while missing:
            with self._changed:
                self._changed.wait_for(lambda: not missing <= self._coming)
                found.update((frame, self._held[frame]) for frame in missing if frame in self._held)
                mine = missing - found.keys() - self._coming
                self._coming |= mine
            try:
                for fetched in self.call.map_reads(self.fetch, list(ranges(sorted(mine), self._limit))):
                    for frame, stored in fetched.items():
                        found[frame] = bytes(self.decode(frame, stored))
                        self._hold(frame, found[frame])
            finally:
                with self._changed:
                    self._coming -= mine
                    self._changed.notify_all()
            missing.difference_update(found)
        return found

    def load_for_reader(self, wanted: list[Frame]) -> None:
        """Put frames at hand. If their reader goes through a tree in order, decode more beside it."""
        if wanted and (ahead := self._objects.ahead(wanted[-1], _MOST_AHEAD)):
            with self._changed:
                new = [frame for frame in map(Frame._make, ahead) if frame not in self._planned]
                self._planned.update(new)
            if self.call.repo.store.remote:
                for run in ranges(new, self._limit):
                    self.in_background(partial(self._load_ahead, run))
            else:
                for frame in new:
                    self.in_background(partial(self._load_ahead, [frame]), self.call.host.cpu)
        for _ in self.each(wanted, lambda frame: frame):  # In bounded memory.
            pass

    def _load_ahead(self, frames: list[Frame]) -> None:
        try:
            for frame in self.load(frames):
                self._objects.check(frame)
        finally:
            with self._changed:
                self._planned.difference_update(frames)

    def _hold(self, frame: Frame, plain: bytes) -> None:
        with self._changed:
            self._objects.hold(frame, plain)
            self._held[frame] = plain
            self._size += len(plain)
            self._used_at = time.monotonic()
            while self._size > _HELD_BYTES:
                self._drop(next(iter(self._held)))

    def _drop(self, frame: Frame) -> None:
        self._objects.hold(frame, None)
        self._size -= len(self._held.pop(frame))

    def evict(self, frame: Frame) -> None:
        with self._changed:
            if frame in self._held:
                self._drop(frame)
        super().evict(frame)

    def drop_if_idle(self) -> None:
        with self._changed:
            while self._held and time.monotonic() > self._used_at + _IDLE_SECONDS:
                self._drop(next(iter(self._held)))

    def clear_objects(self) -> None:
        with self._changed:
            self._objects.clear()
            self._held.clear()
            self._size = 0
