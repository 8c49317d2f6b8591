"""A row for forking the workspace on S3, once and a hundred times."""

from pathlib import Path
from typing import ClassVar

from benchmarks.figures import Figures, Metric
from benchmarks.object_store import object_store_for
from benchmarks.rows.row import Row
from benchmarks.rows.s3 import TRAFFIC_COLUMNS
from benchmarks.rows.whole_source import save_with_each_tool
from benchmarks.targets import AtMost, AtMostTimes, Level
from benchmarks.tools.vhs_command import SNAPSHOT_NAME, VhsCommand
from benchmarks.trial import ToolType, Trial


class OneFork(VhsCommand):
    name = "vhs-1-fork"
    count: ClassVar[int] = 1
    _last_fork = SNAPSHOT_NAME

    def fork(self, turn: int) -> Figures:
        names = [f"fork-{turn}-{number}" for number in range(self.count)]
        self._last_fork = names[-1]
        return self._vhs("fork", SNAPSHOT_NAME, *names).figures

    def restore(self, target: Path) -> Figures:
        return self._vhs("restore", self._last_fork, target).figures


class HundredForks(OneFork):
    name = "vhs-100-forks"
    count = 100


def measure_forks(trial: Trial) -> None:
    store = object_store_for(trial)
    source = trial.session.inputs.workspace()
    tools = save_with_each_tool(trial, source, store.new_bucket)

    def fork(tool_type: ToolType, turn: int) -> Figures:
        tool = tools[tool_type]
        assert isinstance(tool, OneFork)
        return store.with_traffic(lambda: tool.fork(turn))

    trial.take_turns(fork)
    trial.check_last_saves(tools, source)


ROWS = (
    Row(
        "s3-fork",
        "S3: fork the workspace",
        measure_forks,
        tools=(OneFork, HundredForks),
        targets=(
            AtMost(
                Level.MUST,
                8,
                (HundredForks.name, Metric.SENT),
                "a fork sends at most {limit} KiB a name, so it copies no data",
                "KiB",
                HundredForks.count << 10,
            ),
            AtMostTimes(
                Level.GOAL,
                3,
                (HundredForks.name, Metric.SECONDS),
                (OneFork.name, Metric.SECONDS),
                "100 forks take at most {factor} times as long as one",
            ),
        ),
        columns=TRAFFIC_COLUMNS,
    ),
)
