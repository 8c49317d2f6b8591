"""A bounded pool of threads, and a budget of bytes in flight.

`concurrent.futures` would do for the pool, but it imports `logging`, and its threads never retire.
"""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable

from vhs.runtime.threads import start_thread

_IDLE_SECONDS = 20.0


class Pool:
    """Threads that run calls in order of arrival, start on demand and end when idle. Calls must not raise."""

    def __init__(self, size: int, name: str) -> None:
        self.size = size
        self._name = name
        self._reset()

    def _reset(self) -> None:
        self._process = os.getpid()
        self._changed = threading.Condition(threading.Lock())
        self._queue: deque[Callable[[], None]] = deque()
        self._threads: set[threading.Thread] = set()
        self._idle = 0
        self._closed = False

    def submit(self, call: Callable[[], None]) -> None:
        if self._process != os.getpid():  # A fork keeps none of the threads.
            self._reset()
        with self._changed:
            if len(self._queue) >= self._idle and len(self._threads) < self.size:
                self._threads.add(start_thread(self._work, self._name))
            self._queue.append(call)
            self._changed.notify()

    def close(self) -> None:
        """Wait for the threads to run what is queued, and end."""
        if self._process != os.getpid():
            self._reset()
        with self._changed:
            self._closed = True
            self._changed.notify_all()
            threads = self._threads - {threading.current_thread()}
        for thread in threads:
            thread.join()

    def _work(self) -> None:
        while call := self._take():
            call()
            del call  # An idle thread must not keep a finished call's memory alive.

    def _take(self) -> Callable[[], None] | None:
        with self._changed:
            self._idle += 1
            self._changed.wait_for(lambda: self._queue or self._closed, _IDLE_SECONDS)
            self._idle -= 1
            if self._queue:
                return self._queue.popleft()
            self._threads.discard(threading.current_thread())
            return None


class Budget:
    """Bytes that all of a host's calls may hold at once. One holder alone may exceed it."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._held = 0
        self._changed = threading.Condition(threading.Lock())

    def take(self, size: int, check: Callable[[], None]) -> None:
        """Wait for room, calling `check` now and then so that it can raise."""
        while True:
            with self._changed:
                if self._changed.wait_for(lambda: not self._held or self._held + size <= self._limit, 0.05):
                    self._held += size
                    return
            check()

    def give_back(self, size: int) -> None:
        with self._changed:
            self._held -= size
            self._changed.notify_all()
