"""Counts of work, which the processes of a host service add up in one memory file. No others count."""

from __future__ import annotations

from typing import TYPE_CHECKING

from vhs import _core

if TYPE_CHECKING:
    from mmap import mmap

# The file outlives an upgrade, so a counter keeps its number for good.
BYTES_FETCHED = 0
BYTES_STORED = 1
STORE_ERRORS = 2
STORE_RETRIES = 3
MEMORY_HITS = 4
MEMORY_MISSES = 5
DISK_HITS = 6
DISK_MISSES = 7

FILE_SIZE = 4096

shared_file: int | None = None
_table: mmap | None = None


def share(file: int) -> None:
    """Count in a file of `FILE_SIZE` bytes from now on. Its descriptor stays open, for child processes."""
    from mmap import mmap

    global shared_file, _table
    shared_file, _table = file, mmap(file, FILE_SIZE)


def count(counter: int, amount: int = 1) -> None:
    if _table is not None:
        _core.add_atomically(_table, counter, amount)


def total(counter: int) -> int:
    return 0 if _table is None else _core.add_atomically(_table, counter, 0)
