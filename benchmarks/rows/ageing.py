"""Rows for ageing: a cold restore from S3 after 100 saves, against the same content saved once."""

import random
from collections.abc import Callable
from pathlib import Path

from benchmarks.compare import fingerprint
from benchmarks.figures import Figures, Metric
from benchmarks.inputs.edits import append_to_some, dirty_pages, editable_files
from benchmarks.inputs.memory import PAGE_BYTES, written_pages
from benchmarks.object_store import object_store_for
from benchmarks.programs import copy_exactly
from benchmarks.rows.row import Row
from benchmarks.rows.s3 import checked_restore
from benchmarks.targets import AtMostTimes, Level
from benchmarks.tools.tool import Role, Tool
from benchmarks.tools.vhs_command import VhsCommand
from benchmarks.tools.vhs_library import VhsLibrary
from benchmarks.trial import ToolType, Trial, line_name

GENERATIONS = 100


class Aged(VhsLibrary):
    """Only its saves are library calls. Both tools restore through the command."""

    name = "vhs-aged"


class Fresh(VhsCommand):
    name = "vhs-fresh"
    role = Role.PEER


def measure_ageing(trial: Trial, source: Path, edit_and_save: Callable[[Aged, int], Figures]) -> None:
    store = object_store_for(trial)
    tools: dict[ToolType, Tool] = {}

    def save(tool_type: ToolType) -> None:
        tool = tools[tool_type] = trial.new_repository(tool_type, store.new_bucket())
        tool.save(source)
        if isinstance(tool, Aged):
            for generation in range(GENERATIONS):
                trial.record(line_name("save", tool_type), edit_and_save(tool, generation))

    # The rows name the aged tool first, so the fresh one saves what the last edit left.
    trial.for_each_tool(save)
    expected = fingerprint(source)
    trial.take_turns(
        lambda tool_type, turn: checked_restore(trial, store, trial.on_new_host(tools[tool_type]), expected)
    )


def measure_aged_tree(trial: Trial) -> None:
    tree = copy_exactly(trial.session.inputs.workspace(), trial.session.scratch.new_path("tree"))
    names = editable_files(tree)

    def edit_and_save(tool: Aged, generation: int) -> Figures:
        append_to_some(tree, names, generation)
        return tool.save(tree)

    measure_ageing(trial, tree, edit_and_save)


def measure_aged_memory(trial: Trial) -> None:
    """Each generation dirties as many pages as the real process did, anywhere in its memory."""
    folder, scratch = trial.session.inputs.memory(), trial.session.scratch
    memory = copy_exactly(folder / "base.img", scratch.new_folder("vm") / "memory")
    every_page, count = range(0, memory.stat().st_size, PAGE_BYTES), len(written_pages(folder / "diff.img"))
    diff = scratch.new_path("diff")

    def edit_and_save(tool: Aged, generation: int) -> Figures:
        dirty_pages(memory, diff, random.Random(generation).sample(every_page, count), generation)
        return tool.save_diff(memory.name, diff)

    measure_ageing(trial, memory, edit_and_save)


def _at_most(factor: float, metric: Metric, text: str) -> AtMostTimes:
    return AtMostTimes(Level.GOAL, factor, (Aged.name, metric), (Fresh.name, metric), text)


_SAVE = line_name("save", Aged)
_EVEN_SAVES = [
    AtMostTimes(
        *goal,
        (_SAVE, Metric.P95_SECONDS),
        (_SAVE, Metric.SECONDS),
        "the p95 of the saves is at most {factor} times their median",
    )
    for goal in ((Level.MUST, 3), (Level.GOAL, 2))
]

ROWS = tuple(
    Row(
        name,
        f"S3: cold restore of {what}, against a fresh copy",
        measure,
        tools=(Aged, Fresh),
        targets=(
            _at_most(1.5, Metric.SECONDS, "it takes at most {factor} times as long as a fresh copy"),
            _at_most(2, Metric.FETCHED, "it fetches at most {factor} times the bytes of a fresh copy"),
            *(_EVEN_SAVES if name == "aged-memory" else ()),
        ),
        columns=(Metric.SECONDS, Metric.P95_SECONDS, Metric.PEAK_MEMORY, Metric.REQUESTS, Metric.FETCHED),
        slow=True,
    )
    for name, what, measure in (
        ("aged-tree", f"the workspace after {GENERATIONS} edits", measure_aged_tree),
        ("aged-memory", f"the memory after {GENERATIONS} sparse diffs", measure_aged_memory),
    )
)
