"""Rows for mounts, with the workspace and with ten times it."""

import dataclasses
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from benchmarks.compare import fingerprint
from benchmarks.errors import BenchmarkError, UnavailableError
from benchmarks.figures import Figures, Metric
from benchmarks.files import regular_files
from benchmarks.inputs.edits import append_to_some
from benchmarks.page_cache import level_page_cache
from benchmarks.programs import find_program
from benchmarks.rows.row import Row
from benchmarks.rows.whole_source import save_with_each_tool
from benchmarks.targets import AtMostTimes, Faster, Level
from benchmarks.tools.mounted import Resumer, SquashfuseUnderOverlay, VhsMount, VhsMountLibrary, VhsRestore
from benchmarks.tools.tar import TarZstd
from benchmarks.tools.tool import Tool
from benchmarks.trial import ToolType, Trial

Input = Callable[[Trial], Path]


@contextmanager
def new_place(trial: Trial, tool: Tool) -> Iterator[tuple[Resumer, Path]]:
    """The tool on a new host, and where it is to resume."""
    host = trial.on_new_host(tool)
    assert isinstance(host, Resumer)
    directory = trial.session.scratch.new_path("resumed")
    level_page_cache(tool.setting.folder)
    try:
        yield host, directory
    finally:
        host.put_away(directory)
    trial.session.scratch.release(directory)


def measure_resume(source_of: Input, trial: Trial) -> None:
    source = source_of(trial)
    files = [Path(file) for file in sorted(regular_files(source))]
    tools = save_with_each_tool(trial, source)

    def resume(tool_type: ToolType, turn: int) -> Figures:
        original = files[(turn + 1) * len(files) // (trial.session.runs + 1)]
        with new_place(trial, tools[tool_type]) as (tool, directory):
            compare = [find_program("cmp"), original, directory / original.relative_to(source)]
            return tool.run(*tool.resume_commands(directory), [compare]).figures

    trial.take_turns(resume)


def measure_import(source_of: Input, trial: Trial) -> None:
    source = source_of(trial)
    python = next((found for depth in ("", "*/") for found in source.glob(f"{depth}venv/bin/python")), None)
    if python is None:
        raise UnavailableError(f"{source} has no venv")
    tools = save_with_each_tool(trial, source)

    def import_pandas(tool_type: ToolType, turn: int) -> Figures:
        with new_place(trial, tools[tool_type]) as (tool, directory):
            tool.run(*tool.resume_commands(directory))
            program = "import pandas; print(pandas.__file__)"
            measured = tool.run([[directory / python.relative_to(source), "-I", "-c", program]])
        if not measured.output.startswith(str(directory)):
            raise BenchmarkError(f"pandas came from {measured.output.strip()}, not from the mount")
        return measured.figures

    trial.take_turns(import_pandas)


def measure_save(source_of: Input, trial: Trial) -> None:
    """Each tool has a tree of its own. That of tar is the source, since an edit would not change its time."""
    source = source_of(trial)
    names = [os.path.relpath(file, source) for file in regular_files(source)]
    tools = save_with_each_tool(trial, source)
    mounts: dict[ToolType, Path] = {}

    def mount(tool_type: ToolType) -> None:
        if isinstance(tool := tools[tool_type], Resumer):
            directory = mounts[tool_type] = trial.session.scratch.new_path("mount")
            trial.resources.callback(tool.put_away, directory)
            tool.run(*tool.resume_commands(directory))

    def save(tool_type: ToolType, turn: int) -> Figures:
        if tool_type not in mounts:
            level_page_cache(source)
            return tools[tool_type].save(source)
        edited_bytes = append_to_some([os.path.join(mounts[tool_type], name) for name in names], turn)
        level_page_cache()
        return tools[tool_type].save(mounts[tool_type]) | {Metric.EDITED_FILES: edited_bytes}

    def check(tool_type: ToolType) -> None:
        if tool_type in mounts:
            trial.check_last_save(tools[tool_type], fingerprint(mounts[tool_type]))

    trial.for_each_tool(mount)
    trial.take_turns(save)
    trial.for_each_tool(check)


def import_time(level: Level, factor: float) -> AtMostTimes:
    times = (VhsMount.name, Metric.SECONDS), (SquashfuseUnderOverlay.name, Metric.SECONDS)
    return AtMostTimes(level, factor, *times, "vhs takes at most {factor} times squashfuse's time")


def rows_for(source_of: Input) -> tuple[Row, ...]:
    # A daemon is not among the processes that are measured, so CPU time and memory would mislead.
    return (
        Row(
            "mount-resume",
            "Resume: mount the workspace writable, and read a first file",
            partial(measure_resume, source_of),
            tools=(VhsMount, VhsRestore, SquashfuseUnderOverlay),
            targets=(Faster(Level.MUST, 5, (VhsRestore.name,)),),
            columns=(Metric.SECONDS,),
        ),
        Row(
            "mount-import",
            "`import pandas` from a fresh writable mount",
            partial(measure_import, source_of),
            tools=(VhsMount, SquashfuseUnderOverlay),
            targets=(import_time(Level.MUST, 1.5), import_time(Level.GOAL, 1)),
            columns=(Metric.SECONDS,),
        ),
        Row(
            "mount-save",
            "Save a writable mount of the workspace after an edit",
            partial(measure_save, source_of),
            tools=(VhsMount, VhsMountLibrary, TarZstd),
            targets=(
                AtMostTimes(
                    Level.MUST,
                    1,
                    (VhsMount.name, Metric.SOURCE_READ),
                    (VhsMount.name, Metric.EDITED_FILES),
                    "vhs reads no more of the source than the edited files",
                ),
                Faster(Level.GOAL, 20, (TarZstd.name,), VhsMountLibrary.name),
            ),
            columns=(Metric.SECONDS, Metric.EDITED_FILES, Metric.SOURCE_READ),
        ),
    )


ROWS = (
    *rows_for(lambda trial: trial.session.inputs.workspace()),
    *(
        dataclasses.replace(row, name=f"{row.name}-10x", title=f"{row.title}, at ten times the size")
        for row in rows_for(lambda trial: trial.session.inputs.tenfold_workspace())
    ),
)
