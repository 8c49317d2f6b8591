"""The folder where a thread's large arrays go. cext/base/array.h says when they do."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from vhs import _core
from vhs.runtime.pool import Pool

_interned: dict[bytes, bytes] = {}  # The core borrows each folder's name, so they are kept for good.


def _swap(folder: bytes) -> bytes:
    return _core.swap_spill_folder(_interned.setdefault(folder, folder))


@contextmanager
def spilling_into(folder: str) -> Iterator[None]:
    before = _swap(os.fsencode(folder))
    try:
        yield
    finally:
        _swap(before)


class SpillingPool(Pool):
    """A pool whose calls spill into one folder."""

    def __init__(self, size: int, name: str, folder: str) -> None:
        super().__init__(size, name)
        self._folder = os.fsencode(folder)

    def submit(self, call: Callable[[], None]) -> None:
        def run() -> None:
            with suppress(MemoryError):  # A pool's calls must not raise.
                _swap(self._folder)
            call()

        super().submit(run)
