"""Rows for mounts, with the workspace and with ten times it."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from benchmarks.compare import fingerprint, fingerprint_of_some, require_equal
from benchmarks.errors import UnavailableError
from benchmarks.figures import Figures, Metric
from benchmarks.inputs.edits import append_to_some, editable_files, size_of
from benchmarks.inputs.shelf import InputShelf
from benchmarks.page_cache import level_page_cache
from benchmarks.rows.row import Row
from benchmarks.targets import AtMostTimes, Faster, Level
from benchmarks.tools.mounted import Resumer, SquashfuseUnderOverlay, VhsMount, VhsMountLibrary, VhsRestore
from benchmarks.tools.tar import TarZstd
from benchmarks.tools.tool import Tool
from benchmarks.tools.vhs_command import VhsCommand
from benchmarks.trial import ToolType, Trial, line_name
from benchmarks.workloads import VENV_PYTHON, import_pandas

USUAL_SIZE = line_name("usual size", VhsMount)


def source_and_part(trial: Trial, tenfold: bool) -> tuple[Path, str]:
    """The tree to save, and the folder of it that is read, edited and checked."""
    inputs = trial.session.inputs
    return (inputs.tenfold_workspace(), "copy-5") if tenfold else (inputs.workspace(), ".")


def holding(trial: Trial, source: Path) -> dict[ToolType, Tool]:
    """Give every tool that resumes a repository with `source`, which is saved only once in a session."""
    tools: dict[ToolType, Tool] = {}

    def provide(tool_type: ToolType) -> None:
        tools[tool_type] = trial.new_repository(tool_type)
        if issubclass(tool_type, Resumer):
            saver = VhsCommand if issubclass(tool_type, VhsCommand) else tool_type
            tools[tool_type].take_over(trial.first_save(saver, source))

    trial.for_each_tool(provide)
    return tools


@contextmanager
def new_place(trial: Trial, tool: Tool) -> Iterator[tuple[Resumer, Path]]:
    """The tool on a new host, unless it is a long-lived library object, and where it is to resume."""
    host = tool if isinstance(tool, VhsMountLibrary) else trial.on_new_host(tool)
    assert isinstance(host, Resumer)
    directory = trial.session.scratch.new_path("resumed")
    level_page_cache(tool.setting.folder)
    try:
        yield host, directory
    finally:
        host.put_away(directory)
        if host is not tool:
            host.close()
    trial.session.scratch.release(directory)


def mount_until_row_ends(trial: Trial, tool: Resumer) -> Path:
    directory = trial.session.scratch.new_path("mount")
    trial.resources.callback(tool.put_away, directory)
    tool.run(*tool.resume_commands(directory))
    return directory


def measure_resume(trial: Trial, tenfold: bool) -> None:
    source, part = source_and_part(trial, tenfold)
    files = [f"{part}/{name}" for name in editable_files(source / part)]
    tools, runs = holding(trial, source), trial.session.more_runs

    def resume(tool_type: ToolType, turn: int) -> Figures:
        file = files[(turn + 1) * len(files) // (runs + 1)]
        if tenfold and tool_type is VhsMount:
            trial.record(USUAL_SIZE, resume_at_usual_size(file.removeprefix(f"{part}/")))
        with new_place(trial, tools[tool_type]) as (tool, directory):
            return tool.resume_and_read(directory, file, source / file)

    def resume_at_usual_size(file: str) -> Figures:
        usual, saved = trial.session.inputs.workspace(), trial.new_repository(VhsMount)
        saved.take_over(trial.first_save(VhsCommand, usual))
        with new_place(trial, saved) as (tool, directory):
            return tool.resume_and_read(directory, file, usual / file)

    def warm_up(tool_type: ToolType) -> None:
        # A long-lived process has its imports behind it.
        if tool_type is VhsMountLibrary:
            resume(tool_type, -1)

    trial.for_each_tool(warm_up)
    trial.take_turns(resume, once=[VhsRestore] if tenfold else [], runs=runs)


def measure_import(trial: Trial, tenfold: bool) -> None:
    source, part = source_and_part(trial, tenfold)
    if not (source / part / VENV_PYTHON).exists():
        raise UnavailableError(f"{source} has no venv")
    tools = holding(trial, source)

    def resume_and_import(tool_type: ToolType, turn: int) -> Figures:
        with new_place(trial, tools[tool_type]) as (tool, directory):
            tool.run(*tool.resume_commands(directory))
            return import_pandas(directory / part)

    trial.take_turns(resume_and_import, runs=trial.session.more_runs)


def measure_save(trial: Trial, tenfold: bool) -> None:
    """Each tool has a tree of its own. That of tar is the source, since an edit would not change its time."""
    source, part = source_and_part(trial, tenfold)
    names = editable_files(source / part)
    # Only the edited files are described through the mount, where reading all would take long.
    unedited = fingerprint(source / part)
    expected = {tool_type: dict(unedited) for tool_type in trial.tool_types}
    tools = holding(trial, source)
    mounts: dict[ToolType, Path] = {}

    def mount(tool_type: ToolType) -> None:
        if isinstance(tool := tools[tool_type], Resumer):
            mounts[tool_type] = mount_until_row_ends(trial, tool)
            # Not timed: it starts the library's process, and gives the host a cache.
            save(tool_type, trial.session.runs)

    def save(tool_type: ToolType, turn: int) -> Figures:
        if tool_type not in mounts:
            level_page_cache(source)
            return tools[tool_type].save(source)
        folder = mounts[tool_type] / part
        edited = append_to_some(folder, names, turn)
        expected[tool_type] |= fingerprint_of_some(folder, edited)
        level_page_cache()
        return tools[tool_type].save(mounts[tool_type]) | {Metric.EDITED_FILES: size_of(folder, edited)}

    def check(tool_type: ToolType) -> None:
        if not isinstance(tool := tools[tool_type], VhsCommand):
            return
        if tenfold:
            restored = trial.on_new_host(tool).restore_part(part, trial.session.scratch.new_path("check"))
            require_equal(expected[tool_type], restored, tool.fidelity)
        else:
            trial.check_last_save(tool, expected[tool_type])

    trial.for_each_tool(mount)
    trial.take_turns(save, once=[TarZstd] if tenfold else [])
    trial.for_each_tool(check)


def import_time(level: Level, factor: float) -> AtMostTimes:
    times = (VhsMount.name, Metric.SECONDS), (SquashfuseUnderOverlay.name, Metric.SECONDS)
    return AtMostTimes(level, factor, *times, "vhs takes at most {factor} times squashfuse's time")


AGAINST_USUAL_SIZE = AtMostTimes(
    Level.GOAL,
    2,
    (VhsMount.name, Metric.SECONDS),
    (USUAL_SIZE, Metric.SECONDS),
    "vhs takes at most {factor} times as long as at the usual size",
)


def rows_for(tenfold: bool) -> tuple[Row, ...]:
    # The host service is not among the processes that are measured, so CPU time and memory would mislead.
    return (
        Row(
            "mount-resume",
            "Resume: mount the workspace writable, and read a first file",
            partial(measure_resume, tenfold=tenfold),
            tools=(VhsMount, VhsMountLibrary, VhsRestore, SquashfuseUnderOverlay),
            targets=(
                Faster(Level.MUST, 15 if tenfold else 5, (VhsRestore.name,)),
                Faster(Level.GOAL, 15, (VhsRestore.name,), VhsMountLibrary.name),
                *([AGAINST_USUAL_SIZE] if tenfold else []),
            ),
            columns=(Metric.SECONDS,),
        ),
        Row(
            "mount-import",
            "`import pandas` from a fresh writable mount",
            partial(measure_import, tenfold=tenfold),
            tools=(VhsMount, SquashfuseUnderOverlay),
            targets=(import_time(Level.MUST, 1.5), import_time(Level.GOAL, 1)),
            columns=(Metric.SECONDS,),
        ),
        Row(
            "mount-save",
            "Save a writable mount of the workspace after an edit",
            partial(measure_save, tenfold=tenfold),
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
    *rows_for(tenfold=False),
    *(
        dataclasses.replace(
            row,
            name=f"{row.name}-10x",
            title=f"{row.title}, at ten times the size",
            slow=True,
            build_own_input=InputShelf.tenfold_workspace,
        )
        for row in rows_for(tenfold=True)
    ),
)
