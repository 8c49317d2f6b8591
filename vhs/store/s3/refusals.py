"""What tells a store that refuses conditions wrongly from a lost race, since callers retry after either."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

from vhs.store.protocol import Versioned

_MOST_KEYS = 1024


class _Streak(NamedTuple):
    """One key's refusals since this process last changed it."""

    wrong: int = 0
    version: str | None = None  # Of the object at the last refusal.
    digest: int | None = None


class Refusals:
    """A count of refused conditions for each key. Thread-safe."""

    def __init__(self, read: Callable[[str], Versioned | None]) -> None:
        self._read = read
        self._lock = threading.Lock()
        self._streaks: dict[str, _Streak] = {}

    def clear(self, key: str) -> None:
        with self._lock:
            self._streaks.pop(key, None)

    def count_wrong(self, key: str, expected: str | None) -> int:
        """Note a refusal, and return how many in a row no other writer accounts for.

        A key's first refusal is taken on trust, so that an ordinary lost race costs no request.
        """
        with self._lock:
            if key not in self._streaks:
                if len(self._streaks) >= _MOST_KEYS:
                    del self._streaks[next(iter(self._streaks))]
                self._streaks[key] = _Streak()
                return 0
        current = self._read(key)
        version, digest = (current.version, xxh3_64_intdigest(current.data)) if current else (None, None)
        with self._lock:
            if (last := self._streaks.get(key)) is None:
                return 0
            # Every write holds a fresh nonce, so the same bytes under a new ETag are not another writer's.
            is_wrong = version == expected or (digest == last.digest and version != last.version)
            self._streaks[key] = streak = _Streak(last.wrong + 1 if is_wrong else 0, version, digest)
            return streak.wrong
