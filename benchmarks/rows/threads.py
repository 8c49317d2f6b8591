"""Rows for how well vhs uses its cores: two threads against one, and the share of time under the GIL."""

from pathlib import Path
from typing import ClassVar

from benchmarks.compare import fingerprint
from benchmarks.errors import UnavailableError
from benchmarks.figures import Figures, Metric
from benchmarks.programs import CORES, Command, find_program
from benchmarks.rows.row import USUAL_COLUMNS, Row
from benchmarks.rows.whole_source import PACK, RESTORE, pack_and_restore
from benchmarks.targets import AtMost, Faster, Level
from benchmarks.tools.gil_sampler import VhsSampled
from benchmarks.tools.vhs_command import VhsCommand
from benchmarks.trial import ToolType, Trial, line_name


class OneThread(VhsCommand):
    name = "vhs-1-thread"
    threads: ClassVar[int] = 1

    def create(self) -> None:
        if self.threads > CORES:
            raise UnavailableError(f"this needs {self.threads} cores")
        super().create()

    def _command(self, *arguments: str | Path) -> Command:
        return super()._command(*arguments, f"--threads={self.threads}")


class TwoThreads(OneThread):
    name = "vhs-2-threads"
    threads = 2


def measure_threads(trial: Trial) -> None:
    source = trial.session.inputs.workspace()
    expected = fingerprint(source)
    trial.take_turns_at_operations(
        lambda tool_type, turn: pack_and_restore(trial, tool_type, source, expected)
    )


def measure_gil(trial: Trial) -> None:
    """All but the time with the GIL comes from a run without the sampler, whose own work must not count."""
    find_program("py-spy")
    source = trial.session.inputs.workspace()
    expected = fingerprint(source)

    def sample(tool_type: ToolType, turn: int) -> dict[str, Figures]:
        results = pack_and_restore(trial, tool_type, source, expected)
        for operation, sampled in pack_and_restore(trial, VhsSampled, source, expected).items():
            figures = results[operation]
            figures[Metric.GIL_SHARE] = sampled[Metric.GIL_SECONDS] / figures[Metric.CPU_SECONDS]
        return results

    # One run has a thousand samples.
    trial.take_turns_at_operations(sample, runs=1)


ROWS = (
    Row(
        "scale-threads",
        "First pack and full restore of the workspace, on one thread and on two",
        measure_threads,
        tools=(OneThread, TwoThreads),
        targets=tuple(
            Faster(Level.GOAL, 1.7, (line_name(operation, OneThread),), line_name(operation, TwoThreads))
            for operation in (PACK, RESTORE)
        ),
    ),
    Row(
        "scale-gil",
        "Share of CPU time with the GIL held, in a first pack and a full restore of the workspace",
        measure_gil,
        tools=(VhsCommand,),
        targets=tuple(
            AtMost(
                Level.GOAL,
                15,
                (line_name(operation, VhsCommand), Metric.GIL_SHARE),
                f"a {operation} holds the GIL for under {{limit}}% of its CPU time",
                "%",
                0.01,
            )
            for operation in (PACK, RESTORE)
        ),
        columns=(*USUAL_COLUMNS, Metric.GIL_SHARE),
    ),
)
