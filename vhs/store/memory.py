"""A store in this process's memory, for tests and models."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from vhs.store.keys import check_key, check_length
from vhs.store.protocol import ObjectInfo, Store, Versioned


class _Object(NamedTuple):
    content: Versioned
    modified: float


class MemoryStore(Store):
    """Objects in a dict, under one lock. They outlive `close`."""

    remote = False

    def __init__(self) -> None:
        self.location = f"memory:{os.urandom(8).hex()}"
        self._lock = threading.Lock()
        self._objects: dict[str, _Object] = {}
        self._writes = 0

    def read(self, key: str) -> Versioned | None:
        return self._content(key)

    def read_range(self, key: str, start: int, length: int) -> bytes | None:
        check_length(length)
        content = self._content(key)
        if content is None:
            return None
        if start < 0:
            start = max(0, len(content.data) + start)
        return content.data[start : start + length]

    def put(self, key: str, parts: Sequence[bytes]) -> None:
        check_key(key)
        with self._lock:
            self._write(key, b"".join(parts))

    def swap(self, key: str, data: bytes, expected: str | None) -> str | None:
        with self._lock:
            content = self._content(key)
            if (content.version if content else None) != expected:
                return None
            return self._write(key, bytes(data))

    def remove(self, key: str, expected: str) -> bool | None:
        with self._lock:
            content = self._content(key)
            if content is not None and content.version != expected:
                return False
            self._objects.pop(key, None)
            return True

    def delete(self, keys: Iterable[str]) -> None:
        for key in keys:
            check_key(key)
            with self._lock:
                self._objects.pop(key, None)

    def list(self, prefix: str, after: str = "") -> Iterator[ObjectInfo]:
        with self._lock:
            matches = [
                ObjectInfo(key, len(stored.content.data), stored.modified)
                for key, stored in self._objects.items()
                if key.startswith(prefix) and key > after
            ]
        yield from sorted(matches)

    def prepare(self) -> None:
        """Do nothing: memory is always ready."""

    def sweep(self, older_than: float) -> int:
        return 0  # A write to memory cannot be interrupted, so it leaves nothing.

    def _content(self, key: str) -> Versioned | None:
        check_key(key)
        stored = self._objects.get(key)
        return stored.content if stored else None

    def _write(self, key: str, data: bytes) -> str:
        """Store an object and return its new version. The caller holds the lock."""
        self._writes += 1
        version = str(self._writes)
        self._objects[key] = _Object(Versioned(data, version), time.time())
        return version
