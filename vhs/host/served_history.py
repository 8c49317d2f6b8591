"""The prefetch list of a tree on a remote repository's data layer, which knows nothing of trees."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import suppress

from vhs.context import Call, Repo
from vhs.errors import VhsError
from vhs.mount.service.orders import View
from vhs.mount.state.folder import MountState
from vhs.mount.views.prefetch import RESUME_SECONDS, Part, ReadHistory, Reads, prefetch
from vhs.mount.views.read_ahead import MountFetcher
from vhs.snapshot.reader import Reader

_LOOK_SECONDS = 60.0


class ServedHistory:
    """It fetches what the last resume read, and stores what this host has read of the snapshot's paths."""

    def __init__(self, repo: Repo, orders: View, reads: Reads, resumed: bool) -> None:
        self._repo, self._orders, self._reads = repo, orders, reads
        # After a kill, what is read is no longer what a resume reads first.
        self._history = ReadHistory(repo, [] if resumed else orders.resumed_from)
        self._stores = orders.may_write_to_store and not resumed

    def run(self, dropped: threading.Event) -> None:
        frames = MountFetcher(self._repo)
        frames.unmounted.has_ended = dropped.is_set
        frames.in_background(lambda: self._prefetch(frames))
        if not dropped.wait(RESUME_SECONDS):
            self._store(frames)
        state = MountState(self._orders.directory, self._orders.folder)
        # The unmount may never come, or may have come while there was no service to tell.
        with suppress(VhsError, OSError):
            while not dropped.wait(_LOOK_SECONDS) and state.read():
                pass
        self._store(frames)

    def _prefetch(self, frames: MountFetcher) -> None:
        if parts := self._history.load():
            prefetch(parts, Reader(frames.call, self._orders.located(self._repo), frames, None), frames)

    def _store(self, frames: MountFetcher) -> None:
        if self._stores:
            self._history.store_soon(self._parts_read(frames.call))

    def hand_down(self, root: str) -> None:
        if self._orders.may_write_to_store:
            self._history.hand_down(root, self._parts_read(Call(self._repo, detached=True)))

    def _parts_read(self, call: Call) -> Iterator[Part]:
        cursor = Reader(call, self._orders.located(self._repo), kept_leaves=None).cursor
        return (part for part in self._reads.parts() if cursor.find(part[0]))

    def release(self) -> None:
        pass


class Bequest:
    """The storing of a mount's prefetch list for a snapshot that was saved from it."""

    def __init__(self, hand_down: Callable[[str], None] | None, root: str) -> None:
        self._hand_down, self._root = hand_down, root

    def run(self, dropped: threading.Event) -> None:
        if self._hand_down:
            with suppress(VhsError):
                self._hand_down(self._root)

    def release(self) -> None:
        pass
