"""Rows for a directory tree and a local repository."""

from pathlib import Path

from benchmarks.compare import fingerprint, require_equal
from benchmarks.figures import Figures, Metric
from benchmarks.inputs.edits import edit_tree
from benchmarks.page_cache import level_page_cache
from benchmarks.programs import copy_exactly
from benchmarks.rows.row import USUAL_COLUMNS, Row
from benchmarks.rows.whole_source import measure_first_pack, measure_restore, save_with_each_tool
from benchmarks.targets import BOUNDED_MEMORY, AtMostTimes, Faster, Level
from benchmarks.tools.borg import Borg
from benchmarks.tools.floors import CreateFiles, StatWalk, ZstdAlone
from benchmarks.tools.git import Git
from benchmarks.tools.restic import Restic
from benchmarks.tools.rsync import Rsync
from benchmarks.tools.squashfs import Squashfs
from benchmarks.tools.tar import TarZstd
from benchmarks.tools.vhs_command import VhsCommand
from benchmarks.tools.vhs_library import VhsLibrary
from benchmarks.trial import ToolType, Trial

WHOLE_TREE_PEERS = (TarZstd.name, Squashfs.name, Restic.name)


def measure_save_after_edit(trial: Trial) -> None:
    tree = copy_exactly(trial.session.inputs.workspace(), trial.session.scratch.new_path("tree"))
    tools = save_with_each_tool(trial, tree, as_base=True)

    def save(tool_type: ToolType, turn: int) -> Figures:
        tool = tools[tool_type]
        level_page_cache(tree, tool.setting.folder, tool.setting.cache)
        return tool.save(tree)

    trial.take_turns(save, before_turn=lambda turn: edit_tree(tree, turn))
    trial.check_last_saves(tools, tree)


def measure_save_on_new_host(trial: Trial) -> None:
    tools = save_with_each_tool(trial, trial.session.inputs.workspace())

    def restore_edit_and_save(tool_type: ToolType, turn: int) -> Figures:
        tool = trial.on_new_host(tools[tool_type])
        tree = trial.session.scratch.new_path("tree")
        tool.restore(tree)
        edited_bytes = edit_tree(tree, 2 * turn)
        level_page_cache(tree)
        figures = tool.save(tree) | {Metric.EDITED_FILES: edited_bytes}

        edit_tree(tree, 2 * turn + 1)
        level_page_cache(tree)
        figures[Metric.NEXT_SAVE_SECONDS] = tool.save(tree)[Metric.SECONDS]

        if turn == trial.session.runs - 1:
            trial.check_last_save(tool, fingerprint(tree))
        trial.session.scratch.release(tree)
        return figures

    trial.take_turns(restore_edit_and_save)


def measure_rollback(trial: Trial) -> None:
    source = trial.session.inputs.workspace()
    expected = fingerprint(source)
    tools = save_with_each_tool(trial, source)
    trees: dict[ToolType, Path] = {}

    def restore(tool_type: ToolType) -> None:
        if tool_type is not StatWalk:
            trees[tool_type] = trial.session.scratch.new_path("tree")
            tools[tool_type].restore(trees[tool_type])

    def edit_and_roll_back(tool_type: ToolType, turn: int) -> Figures:
        if tool_type is StatWalk:
            level_page_cache(source)
            return tools[tool_type].save(source)
        tool, tree = tools[tool_type], trees[tool_type]
        edit_tree(tree, turn)
        level_page_cache(tool.setting.folder, tree)
        figures = tool.roll_back(tree)
        require_equal(expected, tree, tool.fidelity)
        return figures

    trial.for_each_tool(restore)
    trial.take_turns(edit_and_roll_back)


def stored_size(level: Level, factor: float) -> AtMostTimes:
    text = "vhs stores at most {factor} times the bytes of tar+zstd"
    return AtMostTimes(level, factor, (VhsCommand.name, Metric.STORED), (TarZstd.name, Metric.STORED), text)


ROWS = (
    Row(
        "workspace-save",
        "Save the workspace after an edit",
        measure_save_after_edit,
        tools=(VhsCommand, VhsLibrary, TarZstd, Git, Restic, Borg, StatWalk),
        targets=(
            Faster(Level.MUST, 10, (TarZstd.name,)),
            BOUNDED_MEMORY,
            Faster(Level.GOAL, 3.5, (Git.name,)),
            AtMostTimes(
                Level.GOAL,
                1.5,
                (VhsLibrary.name, Metric.SECONDS),
                (StatWalk.name, Metric.SECONDS),
                "a library call takes at most {factor} times the bare stat walk",
            ),
        ),
    ),
    Row(
        "workspace-new-host",
        "First save after a restore on a new host",
        measure_save_on_new_host,
        tools=(VhsCommand, Restic),
        targets=(
            AtMostTimes(
                Level.MUST,
                1,
                (VhsCommand.name, Metric.SOURCE_READ),
                (VhsCommand.name, Metric.EDITED_FILES),
                "vhs reads no more of the source than the edited files",
            ),
            BOUNDED_MEMORY,
            # Two timings of equal work differ, so "as fast" needs a margin.
            AtMostTimes(
                Level.GOAL,
                1.1,
                (VhsCommand.name, Metric.SECONDS),
                (VhsCommand.name, Metric.NEXT_SAVE_SECONDS),
                "it takes at most {factor} times the next save on that host",
            ),
        ),
        columns=(
            *USUAL_COLUMNS,
            Metric.NEXT_SAVE_SECONDS,
            Metric.EDITED_FILES,
            Metric.SOURCE_READ,
            Metric.PROCESS_READ,
        ),
    ),
    Row(
        "workspace-pack",
        "First pack of the workspace, and its stored size",
        lambda trial: measure_first_pack(trial, trial.session.inputs.workspace()),
        tools=(VhsCommand, TarZstd, Squashfs, Restic, Borg, ZstdAlone),
        targets=(
            Faster(Level.MUST, 1, WHOLE_TREE_PEERS),
            stored_size(Level.MUST, 1.1),
            BOUNDED_MEMORY,
            Faster(Level.GOAL, 1.3, WHOLE_TREE_PEERS),
            stored_size(Level.GOAL, 1.03),
        ),
        columns=(*USUAL_COLUMNS, Metric.STORED),
    ),
    Row(
        "workspace-restore",
        "Full restore of the workspace, with an empty host cache",
        lambda trial: measure_restore(trial, trial.session.inputs.workspace()),
        tools=(VhsCommand, TarZstd, Squashfs, Restic, CreateFiles),
        targets=(
            Faster(Level.MUST, 1, WHOLE_TREE_PEERS),
            BOUNDED_MEMORY,
            Faster(Level.GOAL, 1.4, WHOLE_TREE_PEERS),
        ),
    ),
    Row(
        "workspace-rollback",
        "Roll back an edit in place",
        measure_rollback,
        tools=(VhsCommand, Rsync, Restic, StatWalk),
        targets=(Faster(Level.MUST, 2, (Rsync.name,)), BOUNDED_MEMORY, Faster(Level.GOAL, 6, (Rsync.name,))),
    ),
)
