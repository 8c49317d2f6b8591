"""Rows for the changes in a mount: saving, listing and undoing them should cost what was edited."""

from collections.abc import Callable
from pathlib import Path

from benchmarks.compare import differences, fingerprint, fingerprint_of_some, require_equal
from benchmarks.errors import BenchmarkError
from benchmarks.figures import Figures, Metric
from benchmarks.inputs.edits import append_to_some, editable_files, size_of
from benchmarks.inputs.generated import build_small_files
from benchmarks.page_cache import level_page_cache
from benchmarks.read_watch import files_read_in
from benchmarks.rows.mounts import holding, mount_until_row_ends, new_place
from benchmarks.rows.row import Row
from benchmarks.targets import AtMostTimes, Faster, Level
from benchmarks.tools.mounted import Resumer, VhsMount, VhsMountLibrary
from benchmarks.tools.rsync import Rsync
from benchmarks.tools.tool import Tool
from benchmarks.trial import ToolType, Trial, line_name

MOUNT, DIRECTORY, DIFF, ROLLBACK = "mount", "directory", "diff", "rollback"
WRITTEN_FILES = 40_000
SAVES_A_RUN = 3
CALLERS = (VhsMount, VhsMountLibrary)


def measure_save_of_full_upper(trial: Trial) -> None:
    """The mount is of an empty tree, so that it and the plain directory hold the same."""
    trees: dict[ToolType, dict[str, tuple[Tool, Path]]] = {}
    names: list[str] = []

    def fill_and_save(tool_type: ToolType) -> None:
        assert issubclass(tool_type, Resumer)
        mounting, plain = trial.new_repository(tool_type), trial.new_repository(tool_type)
        mounting.save(trial.session.scratch.new_folder("empty"))
        trees[tool_type] = {
            MOUNT: (mounting, mount_until_row_ends(trial, mounting)),
            DIRECTORY: (plain, trial.session.scratch.new_folder("tree")),
        }
        for tool, tree in trees[tool_type].values():
            build_small_files(tree / "written", WRITTEN_FILES // trial.session.inputs.shrink)
            tool.save(tree)
        names[:] = editable_files(tree)

    def edit_and_save(tool_type: ToolType, turn: int) -> dict[str, Figures]:
        figures = {}
        for operation, (tool, tree) in trees[tool_type].items():
            append_to_some(tree, names, turn)
            level_page_cache()
            figures[operation] = tool.save(tree)
        return figures

    def check(tool_type: ToolType) -> None:
        for tool, tree in trees[tool_type].values():
            trial.check_last_save(tool, fingerprint(tree))

    trial.for_each_tool(fill_and_save)
    trial.take_turns_at_operations(edit_and_save, runs=SAVES_A_RUN * trial.session.runs)
    trial.for_each_tool(check)


def diff_and_roll_back(tool: Tool, tree: Path, edited: list[str]) -> dict[str, Figures]:
    edit: Figures = {Metric.EDITED_FILES: size_of(tree, edited)}

    def diff() -> Figures:
        figures, listed = tool.diff(tree)
        if sorted(listed) != sorted(edited):
            raise BenchmarkError(f"the diff lists {listed[:5]} of {len(listed)}, not the edited files")
        return figures

    def watched(do: Callable[[], Figures]) -> Figures:
        if not isinstance(tool, Resumer):
            return do() | edit
        with files_read_in(tree) as sizes:
            figures = do()
        return figures | edit | {Metric.FILES_READ: sum(sizes.values())}

    level_page_cache(tool.setting.folder)
    return {DIFF: watched(diff), ROLLBACK: watched(lambda: tool.roll_back(tree))}


def measure_diff_and_rollback(trial: Trial) -> None:
    """Each mount is new, so no earlier call has looked at it. rsync is fastest in a plain directory."""
    source = trial.session.inputs.workspace()
    names, expected = editable_files(source), fingerprint(source)
    tools = holding(trial, source)
    plain = trial.session.scratch.new_path("tree")

    def edit_and_undo(tool: Tool, tree: Path, turn: int) -> dict[str, Figures]:
        figures = diff_and_roll_back(tool, tree, edited := append_to_some(tree, names, turn))
        undone = fingerprint_of_some(tree, edited)
        if left := differences({name: expected[name] for name in edited}, undone, tool.fidelity):
            raise BenchmarkError(f"the rollback left an edit: {left[0]}")
        if turn == trial.session.runs - 1:
            require_equal(expected, tree, tool.fidelity)
        return figures

    def take_turn(tool_type: ToolType, turn: int) -> dict[str, Figures]:
        if tool_type is Rsync:
            return edit_and_undo(tools[tool_type], plain, turn)
        with new_place(trial, tools[tool_type]) as (tool, directory):
            tool.run(*tool.resume_commands(directory))
            return edit_and_undo(tool, directory, turn)

    def prepare(tool_type: ToolType) -> None:
        if tool_type is Rsync:
            tools[tool_type].save(source)
            tools[tool_type].restore(plain)
        elif tool_type is VhsMountLibrary:
            # A long-lived process has its imports behind it.
            take_turn(tool_type, trial.session.runs)

    trial.for_each_tool(prepare)
    trial.take_turns_at_operations(take_turn)


def against_directory(level: Level, factor: float, tool: ToolType) -> AtMostTimes:
    mount, directory = ((line_name(operation, tool), Metric.SECONDS) for operation in (MOUNT, DIRECTORY))
    text = f"{tool.name} takes at most {{factor}} times as long as for a plain directory"
    return AtMostTimes(level, factor, mount, directory, text)


def reads_only_edits(operation: str) -> AtMostTimes:
    line, text = line_name(operation, VhsMount), f"a {operation} reads no more than the edited files"
    return AtMostTimes(Level.MUST, 1, (line, Metric.FILES_READ), (line, Metric.EDITED_FILES), text)


ROWS = (
    Row(
        "sandbox-save",
        "Save an edit in a mount whose upper layer holds 40,000 saved files, and in a plain directory",
        measure_save_of_full_upper,
        tools=CALLERS,
        targets=tuple(
            against_directory(level, factor, tool)
            for level, factor in ((Level.MUST, 1.5), (Level.GOAL, 0.5))
            for tool in CALLERS
        ),
        columns=(Metric.SECONDS, Metric.SOURCE_READ),
    ),
    Row(
        "sandbox-rollback",
        "Diff a mount of the workspace after an edit, and roll it back",
        measure_diff_and_rollback,
        tools=(*CALLERS, Rsync),
        targets=(
            reads_only_edits(DIFF),
            reads_only_edits(ROLLBACK),
            *(
                Faster(Level.GOAL, 10, (line_name(operation, Rsync),), line_name(operation, tool))
                for operation in (DIFF, ROLLBACK)
                for tool in CALLERS
            ),
        ),
        columns=(Metric.SECONDS, Metric.EDITED_FILES, Metric.FILES_READ, Metric.PROCESS_READ),
    ),
)
