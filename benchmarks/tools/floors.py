"""Floors: each does only the part of a row's work that no tool can leave out, on every core.

The stat walk is timed as a whole process. The others are timed from when their data is at hand.
"""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import ClassVar, TypeVar

from blake3 import blake3
from zstandard import ZstdCompressor

from benchmarks.compare import Fidelity
from benchmarks.errors import BenchmarkError
from benchmarks.figures import Figures, Metric
from benchmarks.files import BLOCK_BYTES, data_ranges, entries_under, regular_files
from benchmarks.programs import CORES, find_program, run_program
from benchmarks.tools.tool import Role, Tool

Item = TypeVar("Item")


class Floor(Tool):
    role = Role.FLOOR
    fidelity = Fidelity.CONTENT
    keeps_data = False


class CompiledFloor(Floor):
    source_code: ClassVar[str]

    @property
    def program(self) -> Path:
        return self.setting.folder / "program"

    def create(self) -> None:
        source_code = Path(__file__).with_name(self.source_code)
        run_program([find_program("cc"), "-O2", "-pthread", "-o", self.program, source_code])


class StatWalk(CompiledFloor):
    """Under a save of a plain directory, and under a rollback."""

    name = "stat-walk"
    source_code = "stat_walk.c"

    def save(self, source: Path) -> Figures:
        measured = self.run([[self.program, source, str(CORES)]])
        walked, present = int(measured.output), sum(1 for _ in entries_under(source))
        if walked != present:
            raise BenchmarkError(f"the stat walk saw {walked} of {present} entries")
        return measured.figures


class RestoringFloor(Floor):
    """Stores nothing, and takes what it restores from the source."""

    _source: Path

    def save(self, source: Path) -> Figures:
        self._source = source
        return {}


class CreateFiles(CompiledFloor, RestoringFloor):
    """Under the restore of a tree."""

    name = "create-files"
    source_code = "create_files.c"

    def restore(self, target: Path) -> Figures:
        return {Metric.SECONDS: float(run_program([self.program, self._source, target, str(CORES)]))}


class WriteBytes(RestoringFloor):
    """Under the restore of an image: write its allocated bytes, leaving out blocks of zeros."""

    name = "write-bytes"

    def restore(self, target: Path) -> Figures:
        blocks = [(offset, data) for offset, data in _read(self._source) if data != bytes(len(data))]
        with target.open("wb") as image:
            image.truncate(self._source.stat().st_size)
            # The kernel lets one thread at a time write to a file, so more would only wait.
            return _timed(lambda block: os.pwrite(image.fileno(), block[1], block[0]), blocks, threads=1)


class ZstdAlone(Floor):
    """Under a first pack that finds no duplicates: compress the source's bytes at level 1, from memory."""

    name = "zstd-alone"

    def save(self, source: Path) -> Figures:
        jobs = [bytearray()]
        for file in regular_files(source):
            for _, data in _read(file):
                if len(jobs[-1]) >= 4 * BLOCK_BYTES:
                    jobs.append(bytearray())
                jobs[-1] += data
        return _timed(lambda job: len(ZstdCompressor(level=1).compress(job)), jobs)


class ReadAndHash(Floor):
    """Under a save that must read a whole image to learn what changed."""

    name = "read+hash"

    def save(self, source: Path) -> Figures:
        with source.open("rb") as image:
            file = image.fileno()
            return _timed(lambda span: blake3(os.pread(file, len(span), span.start)).digest(), _spans(file))


def _spans(file: int) -> list[range]:
    return [
        range(start, min(start + BLOCK_BYTES, data.stop))
        for data in data_ranges(file)
        for start in data[::BLOCK_BYTES]
    ]


def _read(path: str | Path) -> Iterator[tuple[int, bytes]]:
    with open(path, "rb", buffering=0) as file:
        for span in _spans(file.fileno()):
            yield span.start, os.pread(file.fileno(), len(span), span.start)


def _timed(work: Callable[[Item], object], items: Sequence[Item], threads: int = CORES) -> Figures:
    """`work` must release the GIL."""
    # Taking the next item of a list is atomic, so the threads can share this.
    remaining = iter(items)

    def drain() -> None:
        for item in remaining:
            work(item)

    with ThreadPoolExecutor(threads) as pool:
        started, cpu_before = time.perf_counter(), time.process_time()
        for running in [pool.submit(drain) for _ in range(threads)]:
            running.result()
        seconds, cpu_seconds = time.perf_counter() - started, time.process_time() - cpu_before
    return {Metric.SECONDS: seconds, Metric.CPU_SECONDS: cpu_seconds}
