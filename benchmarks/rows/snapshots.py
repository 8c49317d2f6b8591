"""A row for commands in a repository of 100,000 snapshots, against one of ten.

The tree is small, so that its own cost does not hide the repository's.
"""

import json
from pathlib import Path
from typing import ClassVar

from benchmarks.compare import fingerprint, require_equal
from benchmarks.errors import BenchmarkError
from benchmarks.figures import Figures, Metric
from benchmarks.inputs.edits import edit_tree
from benchmarks.inputs.generated import build_small_files
from benchmarks.inputs.snapshots import unpack_snapshots
from benchmarks.page_cache import level_page_cache
from benchmarks.rows.row import Row
from benchmarks.rows.whole_source import RESTORE, SAVE
from benchmarks.targets import AtMostTimes, Level
from benchmarks.tools.vhs_command import SNAPSHOT_NAME, VhsCommand
from benchmarks.trial import ToolType, Trial, line_name

FORK, LIST = "fork", "list"
FILES = 200
# A page that both repositories can fill.
PAGE = 10
# The commands are short, and the target is narrow.
RUNS = 15


class AmongTen(VhsCommand):
    name = "vhs-10"
    snapshots: ClassVar[int] = 10

    def create(self) -> None:
        """The repository is unpacked instead."""

    def fork(self, name: str) -> Figures:
        return self._vhs("fork", SNAPSHOT_NAME, name).figures

    def restore_fork(self, name: str, target: Path) -> Figures:
        return self._vhs("restore", name, target).figures

    def list_a_page(self) -> Figures:
        measured = self._vhs("list", f"--limit={PAGE}", "--json")
        if (listed := len(json.loads(measured.output)["items"])) != PAGE:
            raise BenchmarkError(f"`vhs list` gave {listed} snapshots instead of {PAGE}")
        return measured.figures


class AmongMany(AmongTen):
    name = "vhs-100000"
    snapshots = 100_000


def measure_among_snapshots(trial: Trial) -> None:
    scratch = trial.session.scratch
    tree = scratch.new_path("tree")
    build_small_files(tree, FILES)
    tools: dict[ToolType, AmongTen] = {}

    def unpack(tool_type: ToolType) -> None:
        assert issubclass(tool_type, AmongTen)
        tool = tools[tool_type] = trial.new_repository(tool_type)
        # Its objects are too small to be worth releasing.
        scratch.keep(tool.setting.folder)
        unpack_snapshots(trial.session.inputs.snapshots(tool.snapshots), Path(tool.repository))
        tool.save(tree)

    def run_commands(tool_type: ToolType, turn: int) -> dict[str, Figures]:
        tool, fork, target = tools[tool_type], f"fork-{turn}", scratch.new_path("restored")
        level_page_cache()
        results = {SAVE: tool.save(tree), FORK: tool.fork(fork), LIST: tool.list_a_page()}
        results[RESTORE] = trial.on_new_host(tool).restore_fork(fork, target)
        require_equal(fingerprint(tree), target, tool.fidelity)
        return results

    trial.for_each_tool(unpack)
    trial.take_turns_at_operations(run_commands, lambda turn: edit_tree(tree, turn), RUNS)


ROWS = (
    Row(
        "scale-snapshots",
        "Commands in a repository of ten snapshots, and of 100,000",
        measure_among_snapshots,
        tools=(AmongTen, AmongMany),
        targets=tuple(
            AtMostTimes(
                Level.GOAL,
                1.2,
                (line_name(operation, AmongMany), Metric.SECONDS),
                (line_name(operation, AmongTen), Metric.SECONDS),
                f"a {operation} among 100,000 takes at most {{factor}} times as long as among ten",
            )
            for operation in (SAVE, FORK, LIST, RESTORE)
        ),
        slow=True,
        build_own_input=lambda inputs: inputs.snapshots(AmongMany.snapshots),
    ),
)
