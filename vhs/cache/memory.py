"""Decoded frames that one process has used lately."""

from __future__ import annotations

import threading

from vhs.format.records import Frame


class RecentFrames:
    """Least recently used out first. Safe for any number of threads."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._size = 0
        self._frames: dict[Frame, bytes] = {}  # Oldest first.
        self._lock = threading.Lock()

    def get(self, frame: Frame) -> bytes | None:
        with self._lock:
            plain = self._frames.pop(frame, None)
            if plain is not None:
                self._frames[frame] = plain
            return plain

    def add(self, frame: Frame, plain: bytes) -> None:
        with self._lock:
            self._size += len(plain) - len(self._frames.pop(frame, b""))
            self._frames[frame] = plain
            while self._size > self._limit:
                self._size -= len(self._frames.pop(next(iter(self._frames))))

    def evict(self, frame: Frame) -> None:
        with self._lock:
            self._size -= len(self._frames.pop(frame, b""))

    def clear(self) -> None:
        with self._lock:
            self._frames.clear()
            self._size = 0
