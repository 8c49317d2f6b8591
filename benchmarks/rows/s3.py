"""Rows for a directory tree and a repository on S3, with a delay added to every request."""

from pathlib import Path

from benchmarks.compare import Fingerprint, fingerprint, require_equal
from benchmarks.figures import Figures, Metric
from benchmarks.inputs.edits import edit_tree
from benchmarks.object_store import ObjectStore, object_store_for
from benchmarks.page_cache import level_page_cache
from benchmarks.programs import copy_exactly
from benchmarks.rows.row import USUAL_COLUMNS, Row
from benchmarks.rows.whole_source import save_with_each_tool
from benchmarks.targets import BOUNDED_MEMORY, AtMost, AtMostTimes, Faster, Level
from benchmarks.tools.restic import Restic
from benchmarks.tools.tool import Tool
from benchmarks.tools.vhs_command import VhsCommand
from benchmarks.tools.vhs_library import VhsLibrary
from benchmarks.trial import ToolType, Trial

TRAFFIC_COLUMNS = (*USUAL_COLUMNS, Metric.REQUESTS, Metric.ROUND_TRIPS, Metric.SENT, Metric.FETCHED)


def measure_first_pack(trial: Trial) -> None:
    store = object_store_for(trial)
    source = trial.session.inputs.workspace()
    latest: dict[ToolType, Tool] = {}

    def pack(tool_type: ToolType, turn: int) -> Figures:
        tool = latest[tool_type] = trial.new_repository(tool_type, store.new_bucket())
        level_page_cache(source)
        return store.with_traffic(lambda: tool.save(source))

    trial.take_turns(pack)
    trial.check_last_saves(latest, source)


def measure_cold_restore(trial: Trial) -> None:
    store = object_store_for(trial)
    source = trial.session.inputs.workspace()
    expected = fingerprint(source)
    tools = save_with_each_tool(trial, source, store.new_bucket)
    trial.take_turns(
        lambda tool_type, turn: checked_restore(trial, store, trial.on_new_host(tools[tool_type]), expected)
    )


def measure_save_after_edit(trial: Trial) -> None:
    store = object_store_for(trial)
    tree = _copy_of_workspace(trial)
    tools = save_with_each_tool(trial, tree, store.new_bucket)

    def save(tool_type: ToolType, turn: int) -> Figures:
        level_page_cache(tree)
        return store.with_traffic(lambda: tools[tool_type].save(tree))

    trial.take_turns(save, before_turn=lambda turn: edit_tree(tree, turn))
    trial.check_last_saves(tools, tree)


def measure_child_restore(trial: Trial) -> None:
    """Each turn's child is the next turn's base. It goes to an empty target, so only the host cache helps."""
    store = object_store_for(trial)
    tree = _copy_of_workspace(trial)
    writers = save_with_each_tool(trial, tree, store.new_bucket)
    readers = {tool_type: trial.on_new_host(writer) for tool_type, writer in writers.items()}
    base = fingerprint(tree)
    trial.for_each_tool(lambda tool_type: checked_restore(trial, store, readers[tool_type], base))

    def save_and_restore_child(tool_type: ToolType, turn: int) -> Figures:
        saved = writers[tool_type].save(tree)
        figures = checked_restore(trial, store, readers[tool_type], fingerprint(tree))
        if Metric.STORED in saved:
            figures[Metric.STORED] = saved[Metric.STORED]
        return figures

    trial.take_turns(save_and_restore_child, before_turn=lambda turn: edit_tree(tree, turn))


def _copy_of_workspace(trial: Trial) -> Path:
    return copy_exactly(trial.session.inputs.workspace(), trial.session.scratch.new_path("tree"))


def checked_restore(trial: Trial, store: ObjectStore, tool: Tool, expected: Fingerprint) -> Figures:
    target = trial.session.scratch.new_path("restored")
    level_page_cache(tool.setting.cache)
    figures = store.with_traffic(lambda: tool.restore(target))
    require_equal(expected, target, tool.fidelity)
    trial.session.scratch.release(target)
    return figures


def _round_trips(level: Level, limit: int) -> AtMost:
    text = "a warm library call makes at most {limit} round trips in sequence"
    return AtMost(level, limit, (VhsLibrary.name, Metric.ROUND_TRIPS), text)


def _fetched_bytes(level: Level, factor: float) -> AtMostTimes:
    text = "vhs fetches at most {factor} times the bytes that the child stored"
    return AtMostTimes(
        level, factor, (VhsCommand.name, Metric.FETCHED), (VhsCommand.name, Metric.STORED), text
    )


AGAINST_RESTIC = (
    Faster(Level.MUST, 2, (Restic.name,)),
    BOUNDED_MEMORY,
    Faster(Level.GOAL, 3.5, (Restic.name,)),
)

ROWS = (
    Row(
        "s3-pack",
        "S3: first pack of the workspace",
        measure_first_pack,
        tools=(VhsCommand, Restic),
        targets=AGAINST_RESTIC,
        columns=TRAFFIC_COLUMNS,
    ),
    Row(
        "s3-restore",
        "S3: restore the workspace, with an empty host cache",
        measure_cold_restore,
        tools=(VhsCommand, Restic),
        targets=AGAINST_RESTIC,
        columns=TRAFFIC_COLUMNS,
    ),
    Row(
        "s3-save",
        "S3: save after an edit",
        measure_save_after_edit,
        tools=(VhsLibrary, Restic),
        targets=(_round_trips(Level.MUST, 6), _round_trips(Level.GOAL, 5)),
        columns=TRAFFIC_COLUMNS,
    ),
    Row(
        "s3-child",
        "S3: restore a child on a host that has the base",
        measure_child_restore,
        tools=(VhsCommand, Restic),
        targets=(_fetched_bytes(Level.MUST, 1.3), BOUNDED_MEMORY, _fetched_bytes(Level.GOAL, 1.1)),
        columns=(*TRAFFIC_COLUMNS, Metric.STORED),
    ),
)
