"""A row: one kind of work, the tools that do it, and the targets that vhs has there."""

from collections.abc import Callable, Collection
from contextlib import ExitStack
from dataclasses import dataclass

from benchmarks.errors import BenchmarkError, UnavailableError
from benchmarks.figures import Figures, Metric, summarise
from benchmarks.progress import announce
from benchmarks.targets import Target, Verdict
from benchmarks.trial import Session, ToolType, Trial

USUAL_COLUMNS = (Metric.SECONDS, Metric.CPU_SECONDS, Metric.PEAK_MEMORY)


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    measure: Callable[[Trial], None]
    tools: tuple[ToolType, ...]
    targets: tuple[Target, ...]
    columns: tuple[Metric, ...] = USUAL_COLUMNS


@dataclass(frozen=True)
class RowResult:
    row: Row
    runs_by_tool: dict[str, list[Figures]]
    # Both give the reason by tool: it could not run here, or it went wrong.
    missing: dict[str, str]
    failed: dict[str, str]

    def figures(self) -> dict[str, Figures]:
        return {tool: summarise(runs) for tool, runs in self.runs_by_tool.items()}

    def verdicts(self) -> list[Verdict]:
        return [target.judge(self.figures()) for target in self.row.targets]


def run_row(row: Row, session: Session, chosen_tools: Collection[str]) -> RowResult:
    announce(f"{row.name}: {row.title}")
    with ExitStack() as resources:
        resources.callback(session.scratch.release_all)
        trial = Trial(session, [tool for tool in row.tools if tool.name in chosen_tools], resources)
        try:
            if trial.tool_types:
                row.measure(trial)
        except BenchmarkError as error:
            # What all tools share, such as an input or a server, could not be had.
            announce(f"  {error}")
            trial.runs_by_tool.clear()
            trial.problems = {tool.name: error for tool in trial.tool_types} | trial.problems
    missing, failed = {}, {}
    for name, problem in trial.problems.items():
        if isinstance(problem, UnavailableError):
            missing[name] = str(problem)
        else:
            failed[name] = str(problem)
    return RowResult(row, trial.runs_by_tool, missing, failed)
