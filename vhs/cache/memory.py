"""What one process has decoded lately."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Hashable
from time import monotonic
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
Item = TypeVar("Item")

# For what is quick to decode again. Without this, a busy service fills up with that of sandboxes long gone.
STALE_SECONDS = 60.0


class Recent(Generic[Key, Item]):
    """An LRU cache that is bounded in bytes, unlike `lru_cache`. Threads may share it, but change no item.

    Each new item also displaces all that have not been used for `lifetime` seconds.
    """

    def __init__(self, limit: int, size_of: Callable[[Item], int], lifetime: float = math.inf) -> None:
        self.limit = limit
        self._size_of, self._lifetime = size_of, lifetime
        self._size = 0
        self._items: dict[Key, tuple[Item, float]] = {}  # With the time of the last use, oldest first.
        self._lock = threading.Lock()

    def get(self, key: Key) -> Item | None:
        with self._lock:
            if not (kept := self._items.pop(key, None)):
                return None
            self._items[key] = kept[0], monotonic()
            return kept[0]

    def add(self, key: Key, item: Item) -> None:
        with self._lock:
            self._drop(key)
            self._items[key] = item, (now := monotonic())
            self._size += self._size_of(item)
            while self._items:
                oldest, (_, used_at) = next(iter(self._items.items()))
                if self._size <= self.limit and now - used_at <= self._lifetime:
                    break
                self._drop(oldest)

    def evict(self, key: Key) -> None:
        with self._lock:
            self._drop(key)

    def clear(self) -> None:
        with self._lock:
            self._items.clear()
            self._size = 0

    def _drop(self, key: Key) -> None:
        if key in self._items:
            self._size -= self._size_of(self._items.pop(key)[0])
