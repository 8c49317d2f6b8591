"""Rows for a backend's loop of saving and resuming, as library calls, with their 50th and 95th percentiles.

Warm is one long-lived `Repository` with its host cache. Cold is a new `Repository` with an empty host cache
for each call, in a process that has its imports behind it.
"""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.compare import fingerprint, fingerprint_of_some
from benchmarks.figures import Figures, Metric
from benchmarks.inputs.edits import append_to_some, editable_files
from benchmarks.object_store import object_store_for
from benchmarks.page_cache import level_page_cache
from benchmarks.programs import copy_exactly
from benchmarks.rows.row import Row
from benchmarks.rows.whole_source import save_with_each_tool
from benchmarks.targets import AtMost, Level
from benchmarks.tools.mounted import VhsMountLibrary
from benchmarks.tools.tool import Tool
from benchmarks.tools.vhs_library import VhsLibrary
from benchmarks.trial import ToolType, Trial, line_name

ITERATIONS = 30

# Runs a call that counts, and returns its figures.
Timer = Callable[[Callable[[], Figures]], Figures]


class Warm(VhsLibrary):
    name = "vhs-warm"


class Cold(VhsLibrary):
    name = "vhs-cold"

    def _cold_cache(self) -> str:
        return tempfile.mkdtemp(dir=self.setting.cache)


class WarmMount(Warm, VhsMountLibrary):
    pass


class ColdMount(Cold, VhsMountLibrary):
    pass


def set_up(trial: Trial, source: Path, on_s3: bool) -> tuple[dict[ToolType, Tool], Timer]:
    if not on_s3:
        return save_with_each_tool(trial, source), lambda call: call()
    store = object_store_for(trial)
    return save_with_each_tool(trial, source, store.new_bucket), store.with_traffic


def measure_directory_loop(trial: Trial, on_s3: bool) -> None:
    tree = copy_exactly(trial.session.inputs.workspace(), trial.session.scratch.new_path("tree"))
    names = editable_files(tree)
    tools, timed = set_up(trial, tree, on_s3)

    def save(tool_type: ToolType, turn: int) -> dict[str, Figures]:
        level_page_cache()
        return {"save": timed(lambda: tools[tool_type].save(tree))}

    level_page_cache(tree)
    trial.take_turns_at_operations(save, partial(append_to_some, tree, names), ITERATIONS)
    trial.check_last_saves(tools, tree)


def measure_mount_loop(trial: Trial, on_s3: bool) -> None:
    """Each turn resumes the last save and reads the same file first, as a sandbox starts its program."""
    source = trial.session.inputs.workspace()
    names = editable_files(source)
    first_file = names.pop(len(names) // 2)
    unedited = fingerprint(source)
    expected = {tool_type: dict(unedited) for tool_type in trial.tool_types}
    tools, timed = set_up(trial, source, on_s3)

    def resume_edit_and_save(tool_type: ToolType, turn: int) -> dict[str, Figures]:
        tool, directory = tools[tool_type], trial.session.scratch.new_path("mount")
        assert isinstance(tool, VhsMountLibrary)
        try:
            level_page_cache()
            resumed = timed(lambda: tool.resume_and_read(directory, first_file, source / first_file))
            expected[tool_type] |= fingerprint_of_some(directory, append_to_some(directory, names, turn))
            level_page_cache()
            return {"resume": resumed, "save": timed(lambda: tool.save(directory))}
        finally:
            tool.put_away(directory)

    trial.for_each_tool(lambda tool_type: level_page_cache(tools[tool_type].setting.folder))
    trial.for_each_tool(lambda tool_type: resume_edit_and_save(tool_type, ITERATIONS))
    trial.take_turns_at_operations(resume_edit_and_save, runs=ITERATIONS)
    trial.for_each_tool(lambda tool_type: trial.check_last_save(tools[tool_type], expected[tool_type]))


def _cold_round_trips(operation: str, limit: int) -> AtMost:
    text = f"a cold {operation} makes at most {{limit}} round trips in sequence"
    return AtMost(Level.GOAL, limit, (line_name(operation, ColdMount), Metric.ROUND_TRIPS), text)


def rows_for(on_s3: bool) -> tuple[Row, ...]:
    prefix, place = ("s3-", "S3: library") if on_s3 else ("", "Library")
    traffic = (Metric.REQUESTS, Metric.ROUND_TRIPS) if on_s3 else ()
    columns = (Metric.SECONDS, Metric.P95_SECONDS, *traffic)
    return (
        Row(
            f"{prefix}loop-directory",
            f"{place} loop: edit the workspace and save it",
            partial(measure_directory_loop, on_s3=on_s3),
            tools=(Warm, Cold),
            targets=(),
            columns=columns,
        ),
        Row(
            f"{prefix}loop-mount",
            f"{place} loop: mount and read a first file, edit, and save",
            partial(measure_mount_loop, on_s3=on_s3),
            tools=(WarmMount, ColdMount),
            targets=(_cold_round_trips("resume", 7), _cold_round_trips("save", 6)) if on_s3 else (),
            columns=columns,
        ),
    )


ROWS = (*rows_for(on_s3=False), *rows_for(on_s3=True))
