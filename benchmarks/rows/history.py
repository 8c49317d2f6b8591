"""Rows for work on stored snapshots alone: a patch, a merge and an edit should cost what differs."""

from benchmarks.errors import BenchmarkError
from benchmarks.figures import Figures, Metric
from benchmarks.inputs.shelf import InputShelf
from benchmarks.inputs.siblings import Siblings
from benchmarks.object_store import object_store_for
from benchmarks.page_cache import level_page_cache
from benchmarks.rows.row import Row
from benchmarks.rows.s3 import TRAFFIC_COLUMNS
from benchmarks.targets import AtMost, AtMostTimes, Faster, Level
from benchmarks.tools.merging import OURS, THEIRS, GitMerger, Merger, VhsMerger, VhsMergerTenfold, files_in
from benchmarks.tools.vhs_command import SNAPSHOT_NAME
from benchmarks.trial import ToolType, Trial, line_name

PATCH, MERGE = "patch", "merge"
SAME_HOST, OTHER_HOST = "same host", "other host"
TURNS_A_RUN = 5


def _siblings(trial: Trial) -> Siblings:
    return Siblings(trial.session.inputs.workspace(), trial.session.scratch.new_folder("siblings"))


def measure_patch_and_merge(trial: Trial) -> None:
    inputs, siblings = trial.session.inputs, _siblings(trial)
    tools: dict[ToolType, Merger] = {}

    def patch_and_merge(tool_type: ToolType, turn: int) -> dict[str, Figures]:
        tool, (ours, theirs) = tools[tool_type], (siblings.layer(2 * turn + side) for side in (0, 1))
        for name in set(files_in(ours)).intersection(files_in(theirs)):  # Both append, so it would conflict.
            (ours if len(files_in(ours)) > 1 else theirs).joinpath(name).unlink()
        tool.branch(THEIRS, theirs)
        tool.branch(OURS, ours)
        edited = sorted(files_in(ours) + files_in(theirs))
        level_page_cache()
        figures, patch = tool.patch()
        merged = tool.merge()
        if (b"\n" + patch).count(b"\ndiff --git ") != len(edited) or sorted(tool.merged_paths()) != edited:
            raise BenchmarkError("the patch or the merge does not have just the edited files")
        return {PATCH: figures, MERGE: merged}

    def prepare(tool_type: ToolType) -> None:
        assert issubclass(tool_type, Merger)
        tools[tool_type] = trial.new_repository(tool_type)
        tools[tool_type].hold(
            inputs.tenfold_workspace() if tool_type is VhsMergerTenfold else inputs.workspace()
        )
        patch_and_merge(tool_type, runs)  # A long-lived process has its imports behind it.

    runs = TURNS_A_RUN * trial.session.runs
    trial.for_each_tool(prepare)
    trial.take_turns_at_operations(patch_and_merge, runs=runs)


def measure_edit(trial: Trial) -> None:
    """The host has saved the snapshot, as in `s3-save`. Another host has only made one edit, elsewhere."""
    store, siblings = object_store_for(trial), _siblings(trial)
    saver = trial.new_repository(VhsMerger, store.new_bucket())
    other = trial.on_new_host(saver)
    trial.resources.callback(other.close)
    saver.save(siblings.source)

    def edit(tool: VhsMerger, turn: int) -> Figures:
        name, file = siblings.first_file(turn), trial.session.scratch.new_path("edit")
        file.write_text(text := f"the edit of turn {turn}")
        figures = store.with_traffic(lambda: tool.edit(name, file))
        if tool.read(SNAPSHOT_NAME, name) != text:
            raise BenchmarkError("the edit was not saved")
        return figures

    runs = trial.session.runs
    trial.take_turns_at_operations(lambda _, turn: {SAME_HOST: edit(saver, turn)})
    trial.for_each_tool(lambda _: edit(other, runs))
    trial.take_turns_at_operations(lambda _, turn: {OTHER_HOST: edit(other, runs + 1 + turn)})


def _against_git(level: Level, operation: str, factor: float) -> Faster:
    return Faster(level, factor, (line_name(operation, GitMerger),), line_name(operation, VhsMerger))


def _at_ten_times(operation: str) -> AtMostTimes:
    large, usual = ((line_name(operation, tool), Metric.SECONDS) for tool in (VhsMergerTenfold, VhsMerger))
    text = f"a {operation} takes at most {{factor}} times as long at ten times the size"
    return AtMostTimes(Level.MUST, 1.5, large, usual, text)


ROWS = (
    Row(
        "history-merge",
        "Make a patch of two siblings, and merge them",
        measure_patch_and_merge,
        tools=(VhsMerger, VhsMergerTenfold, GitMerger),
        targets=(
            _against_git(Level.MUST, MERGE, 2),
            _against_git(Level.MUST, PATCH, 1),
            *map(_at_ten_times, (MERGE, PATCH)),
            _against_git(Level.GOAL, MERGE, 10),
            _against_git(Level.GOAL, PATCH, 3),
        ),
        columns=(Metric.SECONDS,),
        slow=True,
        build_own_input=InputShelf.tenfold_workspace,
    ),
    Row(
        "s3-edit",
        "S3: put one file into the workspace's snapshot",
        measure_edit,
        tools=(VhsMerger,),
        targets=(
            AtMost(
                Level.MUST,
                5,
                (line_name(SAME_HOST, VhsMerger), Metric.ROUND_TRIPS),
                "a warm library call makes at most {limit} round trips in sequence",
            ),
            AtMost(
                Level.MUST,
                8,
                (line_name(SAME_HOST, VhsMerger), Metric.FETCHED),
                "it fetches at most {limit} KiB, so no file's data",
                "KiB",
                1 << 10,
            ),
        ),
        columns=(Metric.SECONDS, *TRAFFIC_COLUMNS[3:]),
    ),
)
