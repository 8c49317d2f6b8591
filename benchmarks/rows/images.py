"""Rows for the work of a guest on a mounted image: scattered reads, and writes through a mapping."""

import mmap
import os
import random
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from blake3 import blake3
from zstandard import ZstdCompressionParameters, ZstdCompressor

from benchmarks.errors import BenchmarkError
from benchmarks.figures import Figures, Metric
from benchmarks.files import data_blocks, total_bytes
from benchmarks.host_memory import with_descendants
from benchmarks.page_cache import level_page_cache
from benchmarks.programs import find_program, run_program
from benchmarks.rows.mounts import new_place
from benchmarks.rows.row import Row
from benchmarks.targets import AtMostTimes, Level
from benchmarks.tools.floors import Floor
from benchmarks.tools.mounted import VhsMount
from benchmarks.tools.qemu_img import QemuImg
from benchmarks.tools.tool import Tool
from benchmarks.trial import ToolType, Trial

READS = 2000
PAGE, CHUNK, LARGE_FRAME = 4096, 64 << 10, 512 << 10


class QemuNbd(QemuImg):
    name = "qemu-nbd"

    @contextmanager
    def serving(self) -> Iterator[tuple[str, int]]:
        """Give the image's address, and the server's process ID."""
        socket = self.setting.folder / "nbd"
        options = ["--read-only", "--persistent", "--format", "qcow2", "--socket", str(socket)]
        with subprocess.Popen([find_program("qemu-nbd"), *options, self.archive]) as server:
            try:
                while not socket.exists() and server.poll() is None:
                    time.sleep(0.01)
                yield f"nbd+unix:///?socket={socket}", server.pid
            finally:
                server.terminate()


class LargeFrames(Floor):
    """Under the stored size: an image's distinct chunks in the frames that a tree gets, with no manifest."""

    name = "512k-frames"

    def save(self, source: Path) -> Figures:
        started = time.perf_counter()
        distinct = b"".join({blake3(chunk).digest(): chunk for _, chunk in chunks_of(source)}.values())
        settings = ZstdCompressionParameters.from_level(1, source_size=LARGE_FRAME, window_log=18)
        compress = ZstdCompressor(compression_params=settings).compress
        frames = (distinct[at : at + LARGE_FRAME] for at in range(0, len(distinct), LARGE_FRAME))
        stored = sum(min(len(frame), len(compress(frame))) for frame in frames)
        return {Metric.SECONDS: time.perf_counter() - started, Metric.STORED: stored}


class PlainFile(Floor):
    name = "plain-file"


def chunks_of(image: Path) -> Iterator[tuple[int, bytes]]:
    """Yield the aligned chunks that are not all zeros."""
    starts = {
        at - at % CHUNK
        for offset, data in data_blocks(image)
        for at in range(offset, offset + len(data), PAGE)
    }
    with image.open("rb") as file:
        for start in sorted(starts):
            if (chunk := os.pread(file.fileno(), CHUNK, start)) != bytes(len(chunk)):
                yield start, chunk


def cpu_seconds(processes: list[int]) -> float:
    return sum(time.clock_gettime(~pid << 3 | 2) for pid in processes)  # Linux's clock of a whole process.


def measure_random_reads(trial: Trial) -> None:
    """No two reads fall in one chunk, and none in a hole."""
    image = trial.session.inputs.disk()
    starts = [start for start, _ in chunks_of(image)]
    tools: dict[ToolType, Tool] = {}
    saves: dict[ToolType, Figures] = {}

    def save(tool_type: ToolType) -> None:
        tool = tools[tool_type] = trial.new_repository(tool_type)
        saves[tool_type] = tool.save(image)
        if tool.keeps_data:
            saves[tool_type].setdefault(Metric.STORED, total_bytes(tool.setting.folder))

    def read(address: str | Path, processes: list[int], turn: int) -> Figures:
        chooser = random.Random(turn)
        offsets = [
            start + PAGE * chooser.randrange(16) for start in chooser.sample(starts, min(READS, len(starts)))
        ]
        started, cpu_before = time.perf_counter(), cpu_seconds(processes)
        commands = "".join(f"read {offset} {PAGE}\n" for offset in offsets)
        said = run_program([find_program("qemu-io"), "-r", "-f", "raw", address], stdin=commands)
        if said.count(f"read {PAGE}/{PAGE}") != len(offsets):
            raise BenchmarkError(f"a read of {address} failed")
        return {
            Metric.SECONDS: time.perf_counter() - started,
            Metric.CPU_SECONDS: cpu_seconds(processes) - cpu_before,
        }

    def serve_and_read(tool_type: ToolType, turn: int) -> Figures:
        tool, size = tools[tool_type], {Metric.STORED: saves[tool_type][Metric.STORED]}
        if isinstance(tool, QemuNbd):
            level_page_cache(tool.archive)
            with tool.serving() as (address, pid):
                return read(address, [pid], turn) | size
        if not isinstance(tool, VhsMount):
            return saves[tool_type]
        with new_place(trial, tool) as (host, directory):
            assert isinstance(host, VhsMount)
            host.run(*host.resume_commands(directory))
            figures = read(
                directory / image.name, with_descendants(host.service_status()["keeper_pid"]), turn
            )
            if not turn:
                run_program(
                    [
                        find_program("qemu-img"),
                        "compare",
                        "-f",
                        "raw",
                        "-F",
                        "raw",
                        image,
                        directory / image.name,
                    ]
                )
            return figures | size

    trial.for_each_tool(save)
    trial.take_turns(serve_and_read, once=[LargeFrames], runs=2 * trial.session.runs - 1)


def dirty_every_page(path: Path) -> Figures:
    """Time the writes to pages that have been read, and not their way to the disk."""
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        os.fsync(file.fileno())
        pages = len(memory[::PAGE])
        started = time.perf_counter()
        memory[::PAGE] = b"\1" * pages
        seconds = time.perf_counter() - started
        memory.flush()
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        if memory[::PAGE] != b"\1" * pages:
            raise BenchmarkError(f"{path} lacks what was written")
    return {Metric.SECONDS: seconds}


def measure_mapped_writes(trial: Trial) -> None:
    image = trial.session.inputs.memory() / "base.img"

    def write(tool_type: ToolType, turn: int) -> Figures:
        if tool_type is PlainFile:
            # In small writes, so that the page cache has it in pages, as it has a mount's.
            copy = trial.session.scratch.new_path("plain")
            run_program([find_program("dd"), f"if={image}", f"of={copy}", "bs=4k"])
            return dirty_every_page(copy)
        tool = trial.new_repository(tool_type)
        tool.save(image)
        with new_place(trial, tool) as (host, directory):
            host.run(*host.resume_commands(directory))
            return dirty_every_page(directory / image.name)

    trial.take_turns(write)


def _at_most(factors: tuple[float, ...], metric: Metric, other: ToolType, text: str) -> list[AtMostTimes]:
    lines = (VhsMount.name, metric), (other.name, metric)
    return [AtMostTimes(level, factor, *lines, text) for level, factor in zip(Level, factors, strict=False)]


ROWS = (
    Row(
        "image-reads",
        f"{READS:,} cold reads of 4 KiB at random from the mounted disk image",
        measure_random_reads,
        tools=(VhsMount, QemuNbd, LargeFrames),
        targets=(
            *_at_most(
                (1.5, 1),
                Metric.CPU_SECONDS,
                QemuNbd,
                "serving them takes at most {factor} times qemu-nbd's CPU",
            ),
            *_at_most(
                (1.05,),
                Metric.STORED,
                LargeFrames,
                "vhs stores at most {factor} times what large frames take",
            ),
        ),
        columns=(Metric.SECONDS, Metric.CPU_SECONDS, Metric.STORED),
    ),
    Row(
        "image-mapped-writes",
        "Write to every page of the mounted memory, through a shared mapping",
        measure_mapped_writes,
        tools=(VhsMount, PlainFile),
        targets=tuple(
            _at_most(
                (3, 1.5), Metric.SECONDS, PlainFile, "it takes at most {factor} times as long as on ext4"
            )
        ),
        columns=(Metric.SECONDS,),
    ),
)
