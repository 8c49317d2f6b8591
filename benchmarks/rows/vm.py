"""Rows for a VM: saving a sparse diff of its memory, and restoring its disk from a cached base."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from benchmarks.compare import fingerprint, require_equal
from benchmarks.errors import BenchmarkError, UnavailableError
from benchmarks.figures import Figures, Metric
from benchmarks.files import total_bytes
from benchmarks.inputs.edits import copy_into_ext4, dirty_pages, overwrite_middle
from benchmarks.inputs.generated import build_repeated
from benchmarks.inputs.memory import PAGE_BYTES, written_pages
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


def measure_sparse_diff(trial: Trial, scale: int) -> None:
    """The same pages are dirty at any scale. A peer that takes no diff saves the whole memory."""
    folder, scratch = trial.session.inputs.memory(), trial.session.scratch
    memory = scratch.new_folder("vm") / "memory"
    build_repeated(memory, folder / "base.img", scale)
    diff, pages = scratch.new_path("diff"), written_pages(folder / "diff.img")
    tools = save_with_each_tool(trial, memory, as_base=True)

    def save(tool_type: ToolType, turn: int) -> Figures:
        tool = tools[tool_type]
        stored_before = total_bytes(tool.setting.folder)
        level_page_cache(diff if isinstance(tool, VhsCommand) else memory)
        figures = tool.save_diff(memory.name, diff) if isinstance(tool, VhsCommand) else tool.save(memory)
        stored = total_bytes(tool.setting.folder) - stored_before
        return figures | {Metric.STORED: stored, Metric.EDITED_FILES: len(pages) * PAGE_BYTES}

    trial.take_turns(save, before_turn=partial(dirty_pages, memory, diff, pages))
    trial.check_last_saves(tools, memory)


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
        slow=scale > 1,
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
