"""Sets of manifest keys, as ranges."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import zip_longest
from operator import itemgetter

KeyRange = tuple[bytes, bytes | None]  # Half-open. No stop means the manifest's end.


class KeySet:
    """The keys in some ranges, which may overlap. `bounds` is laid out as cext/base/key_set.h says."""

    def __init__(self, ranges: Iterable[KeyRange] = ()) -> None:
        self.bounds: list[bytes] = []
        for start, stop in sorted(ranges, key=itemgetter(0)):
            if stop is not None and stop <= start:
                continue
            if self.bounds and start <= self.bounds[-1]:
                start = self.bounds.pop()
            else:
                self.bounds.append(start)
            if stop is None:
                break
            self.bounds.append(max(start, stop))

    def __iter__(self) -> Iterator[KeyRange]:
        """Yield the ranges in order. No two touch."""
        return zip_longest(self.bounds[::2], self.bounds[1::2])

    def __contains__(self, key: bytes) -> bool:
        return bisect_right(self.bounds, key) % 2 == 1

    def __invert__(self) -> KeySet:
        rest = KeySet()
        rest.bounds = self.bounds[1:] if self.bounds[:1] == [b""] else [b"", *self.bounds]
        return rest

    def __or__(self, other: KeySet) -> KeySet:
        return KeySet([*self, *other])

    def __and__(self, other: KeySet) -> KeySet:
        return ~(~self | ~other)
