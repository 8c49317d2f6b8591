"""Rows for a VM: saving a sparse diff of its memory, and restoring its disk from a cached base."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from benchmarks.compare import fingerprint, require_equal
from benchmarks.errors import BenchmarkError, UnavailableError
from benchmarks.figures import Figures, Metric
from benchmarks.files import total_bytes
from benchmarks.inputs.edits import copy_into_ext4, overwrite_middle
from benchmarks.page_cache import level_page_cache
from benchmarks.programs import copy_exactly, find_program, run_program
from benchmarks.rows.disk import RESTORE_PEERS
from benchmarks.rows.row import USUAL_COLUMNS, Row
from benchmarks.rows.whole_source import save_with_each_tool
from benchmarks.scratch import Scratch
from benchmarks.targets import BOUNDED_MEMORY, AtMostTimes, Faster, Level
from benchmarks.tools.qemu_img import QemuImg
from benchmarks.tools.tar import TarZstd
from benchmarks.tools.vhs_command import VhsCommand
from benchmarks.tools.vhs_library import VhsLibrary
from benchmarks.trial import ToolType, Trial

PAGE_BYTES = 4096
BLOCK_BYTES = 64 << 10


def measure_sparse_diff(trial: Trial, scale: int) -> None:
    """The same pages are dirty at any scale. A peer that takes no diff saves the whole memory."""
    folder, scratch = trial.session.inputs.memory(), trial.session.scratch
    memory = scratch.new_folder("vm") / "memory"
    diff = copy_exactly(folder / "diff.img", scratch.new_path("diff"))
    _enlarge(folder / "base.img", memory, scale)
    os.truncate(diff, memory.stat().st_size)
    pages = _written_pages(diff)
    tools = save_with_each_tool(trial, memory)

    def dirty_the_pages(turn: int) -> None:
        # Each turn's pages differ from the last one's, or there would be nothing to store.
        with diff.open("r+b") as changes, memory.open("r+b") as whole:
            for offset in pages:
                page = turn.to_bytes(8) + os.pread(changes.fileno(), PAGE_BYTES - 8, offset + 8)
                for file in (changes, whole):
                    os.pwrite(file.fileno(), page, offset)
        status = diff.stat()
        memory.chmod(status.st_mode)
        os.utime(memory, ns=(status.st_atime_ns, status.st_mtime_ns))

    def save(tool_type: ToolType, turn: int) -> Figures:
        tool = tools[tool_type]
        stored_before = total_bytes(tool.setting.folder)
        level_page_cache(diff if isinstance(tool, VhsCommand) else memory)
        figures = tool.save_diff(memory.name, diff) if isinstance(tool, VhsCommand) else tool.save(memory)
        stored = total_bytes(tool.setting.folder) - stored_before
        return figures | {Metric.STORED: stored, Metric.EDITED_FILES: len(pages) * PAGE_BYTES}

    trial.take_turns(save, before_turn=dirty_the_pages)
    trial.check_last_saves(tools, memory)


def _enlarge(original: Path, large: Path, scale: int) -> None:
    """Repeat a file, marking each block of the copies so that none is a duplicate."""
    with large.open("wb") as output:
        for copy in range(scale):
            with original.open("rb") as source:
                while block := source.read(BLOCK_BYTES):
                    output.write(copy.to_bytes(8) + block[8:] if copy else block)


def _written_pages(diff: Path) -> list[int]:
    pages: list[int] = []
    with diff.open("rb") as file:
        end = 0
        while True:
            try:
                start = os.lseek(file.fileno(), end, os.SEEK_DATA)
            except OSError:
                return pages
            end = os.lseek(file.fileno(), start, os.SEEK_HOLE)
            pages += range(start, end, PAGE_BYTES)


def measure_reflink_restore(trial: Trial) -> None:
    """Every tool restores the edited disk onto one XFS, on a host that has restored its base before."""
    inputs, scratch = trial.session.inputs, trial.session.scratch
    image = copy_exactly(inputs.disk(), scratch.new_path("disk.img"))
    host = trial.resources.enter_context(_xfs(scratch, 4 * image.stat().st_blocks * 512 + (1 << 30)))
    tools = save_with_each_tool(trial, image)
    target = host / "restored"

    def restore_base(tool_type: ToolType) -> None:
        if tool_type is VhsCommand:
            tools[tool_type] = tools[tool_type].with_cache(host / "cache")
            tools[tool_type].restore(target)
            target.unlink()

    trial.for_each_tool(restore_base)
    (overwrite_middle if inputs.own_disk else copy_into_ext4)(image, inputs.package())
    trial.for_each_tool(lambda tool_type: tools[tool_type].save(image))
    expected = fingerprint(image)

    def restore(tool_type: ToolType, turn: int) -> Figures:
        tool = tools[tool_type]
        level_page_cache(tool.setting.folder, tool.setting.cache)
        figures = tool.restore(target)
        require_equal(expected, target, tool.fidelity)
        target.unlink()
        return figures

    trial.take_turns(restore)


@contextmanager
def _xfs(scratch: Scratch, size: int) -> Iterator[Path]:
    image, point = scratch.new_path("xfs.img"), scratch.new_folder("xfs")
    with image.open("wb") as file:
        file.truncate(size)
    run_program([find_program("mkfs.xfs"), "-q", "-m", "reflink=1", image])
    try:
        run_program([find_program("mount"), "-o", "loop", image, point])
    except BenchmarkError as error:
        raise UnavailableError(f"cannot loop-mount XFS, which takes root: {error}") from None
    try:
        yield point
    finally:
        run_program([find_program("umount"), point])


def _sparse_diff_row(name: str, title: str, scale: int) -> Row:
    return Row(
        name,
        title,
        partial(measure_sparse_diff, scale=scale),
        tools=(VhsCommand, VhsLibrary, TarZstd),
        targets=(
            AtMostTimes(
                Level.MUST,
                1,
                (VhsCommand.name, Metric.SOURCE_READ),
                (VhsCommand.name, Metric.EDITED_FILES),
                "vhs reads only what was written",
            ),
            BOUNDED_MEMORY,
            Faster(Level.GOAL, 20, (TarZstd.name,), VhsLibrary.name),
        ),
        columns=(*USUAL_COLUMNS, Metric.EDITED_FILES, Metric.SOURCE_READ, Metric.STORED),
    )


ROWS = (
    _sparse_diff_row("sparse-diff", "Save a sparse diff of the memory", 1),
    _sparse_diff_row("sparse-diff-10x", "Save the same diff of ten times the memory", 10),
    Row(
        "disk-reflink",
        "Restore the edited disk image onto XFS, with its base cached",
        measure_reflink_restore,
        tools=(VhsCommand, QemuImg, TarZstd),
        targets=(BOUNDED_MEMORY, Faster(Level.GOAL, 10, RESTORE_PEERS)),
    ),
)
