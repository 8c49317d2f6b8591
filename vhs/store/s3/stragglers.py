"""Hedged reads: one that has stalled is duplicated, and whichever copy ends first is taken."""

from __future__ import annotations

import queue
import threading
import time
from collections import deque
from collections.abc import Callable

from vhs.runtime.cancellation import check_grace
from vhs.runtime.threads import start_thread
from vhs.store.protocol import Versioned
from vhs.store.s3.download import Download

# A step has stalled when it takes this many times as long as nine in ten recent ones.
_STALL_FACTOR = 3
SHORTEST_STALL = 0.25  # Below this, a busy host's own scheduling would set off duplicates.
FIRST_STALL = 2.0  # Until enough steps have been seen.
_ENOUGH_STEPS = 8

# Each read earns a twentieth of a duplicate, so a slow store gets at most 5% more requests.
_READS_PER_DUPLICATE = 20
_FIRST_CREDIT = 2 * _READS_PER_DUPLICATE
_MOST_CREDIT = 8 * _READS_PER_DUPLICATE

_Outcome = Versioned | BaseException | None


class StragglerGuard:
    """A runner of downloads, each on its own thread, since a blocked socket can't be left. Thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._steps: deque[float] = deque(maxlen=128)
        self._credit = _FIRST_CREDIT

    def note_step(self, seconds: float) -> None:
        with self._lock:
            self._steps.append(seconds)

    def run(self, make_download: Callable[[], Download]) -> Versioned | None:
        with self._lock:
            self._credit = min(_MOST_CREDIT, self._credit + 1)
        check_grace()
        outcomes: queue.SimpleQueue[_Outcome] = queue.SimpleQueue()
        downloads = [make_download()]
        try:
            _launch(downloads[0], outcomes)
            while True:
                try:
                    outcome = outcomes.get(timeout=SHORTEST_STALL / 4)
                    break
                except queue.Empty:
                    check_grace()
                    if len(downloads) == 1 and self._may_duplicate(downloads[0]):
                        downloads.append(make_download())
                        _launch(downloads[1], outcomes)
        finally:
            for download in downloads:
                download.abandon()
        if isinstance(outcome, BaseException):
            raise outcome  # It has had its own retries.
        return outcome

    def _may_duplicate(self, download: Download) -> bool:
        since = download.stalled_since
        if since is None:
            return False
        with self._lock:
            if self._credit < _READS_PER_DUPLICATE or time.monotonic() - since < self._stall_seconds():
                return False
            self._credit -= _READS_PER_DUPLICATE
            return True

    def _stall_seconds(self) -> float:
        if len(self._steps) < _ENOUGH_STEPS:
            return FIRST_STALL
        return max(SHORTEST_STALL, _STALL_FACTOR * sorted(self._steps)[len(self._steps) * 9 // 10])


def _launch(download: Download, outcomes: queue.SimpleQueue[_Outcome]) -> None:
    def run() -> None:
        try:
            outcomes.put(download.run())
        except BaseException as error:
            outcomes.put(error)

    start_thread(run, "vhs-s3-read")
