"""Measure memory that no one process owns: the kernel's, the page cache, and that of a service."""

import ctypes
import mmap
import os
from array import array
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from benchmarks.errors import UnavailableError
from benchmarks.figures import Figures, Metric

KERNEL_FIELDS = ("Slab", "KernelStack", "Percpu", "PageTables", "VmallocUsed")
PAGE_CACHE_FIELDS = ("Cached", "Buffers")
# Of an entry of /proc/PID/pagemap.
ENTRY_BYTES, FRAME_NUMBER_MASK = 8, (1 << 55) - 1


def memory_in_use(processes: Iterable[int]) -> Figures:
    """The kernel's share is the whole machine's, so it takes a quiet one, and a difference of two."""
    machine = _sizes(Path("/proc/meminfo"))
    # What a process maps of a file is in the page cache, and would count twice.
    private = (_sizes(Path(f"/proc/{pid}/smaps_rollup"))["Pss_Anon"] for pid in processes)
    return {
        Metric.SERVICE_MEMORY: sum(private),
        Metric.KERNEL_MEMORY: sum(machine[field] for field in KERNEL_FIELDS),
        Metric.OTHER_CACHE: sum(machine[field] for field in PAGE_CACHE_FIELDS),
    }


def with_descendants(pid: int) -> list[int]:
    children: list[int] = []
    for thread in Path(f"/proc/{pid}/task").iterdir():
        with suppress(FileNotFoundError, ProcessLookupError):  # The thread has ended.
            children += map(int, (thread / "children").read_text().split())
    return [pid, *(each for child in children for each in with_descendants(child))]


def page_cache_of(files: Iterable[Path]) -> int:
    """The bytes of physical memory that hold these files. A page that several share counts once."""
    with open("/proc/self/pagemap", "rb", buffering=0) as page_map:
        distinct = {_page_entries(file, page_map.fileno()) for file in files}
    frames = {entry & FRAME_NUMBER_MASK for entries in distinct for entry in array("Q", entries)}
    if frames == {0}:
        raise UnavailableError("the kernel does not tell this user where pages are")
    return len(frames - {0}) * mmap.PAGESIZE


def _page_entries(path: Path, page_map: int) -> bytes:
    # ctypes gives the address only of a writable mapping. Until it is written, it maps the file's own pages.
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY) as mapping:
        touched = mapping[:: mmap.PAGESIZE]
        first = ctypes.addressof(ctypes.c_char.from_buffer(mapping)) // mmap.PAGESIZE
        return os.pread(page_map, len(touched) * ENTRY_BYTES, first * ENTRY_BYTES)


def _sizes(table: Path) -> dict[str, int]:
    lines = (line.split() for line in table.read_text().splitlines())
    return {words[0].removesuffix(":"): int(words[1]) << 10 for words in lines if words[-1] == "kB"}
