"""What one process has decoded lately."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
Item = TypeVar("Item")


class Recent(Generic[Key, Item]):
    """An LRU cache that is bounded in bytes, unlike `lru_cache`. Threads may share it, but change no item."""

    def __init__(self, limit: int, size_of: Callable[[Item], int]) -> None:
        self.limit = limit
        self._size_of = size_of
        self._size = 0
        self._items: dict[Key, Item] = {}  # Oldest first.
        self._lock = threading.Lock()

    def get(self, key: Key) -> Item | None:
        with self._lock:
            item = self._items.pop(key, None)
            if item is not None:
                self._items[key] = item
            return item

    def add(self, key: Key, item: Item) -> None:
        with self._lock:
            self._drop(key)
            self._items[key] = item
            self._size += self._size_of(item)
            while self._size > self.limit:
                self._drop(next(iter(self._items)))

    def evict(self, key: Key) -> None:
        with self._lock:
            self._drop(key)

    def clear(self) -> None:
        with self._lock:
            self._items.clear()
            self._size = 0

    def _drop(self, key: Key) -> None:
        if key in self._items:
            self._size -= self._size_of(self._items.pop(key))
