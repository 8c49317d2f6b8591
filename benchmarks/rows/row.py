"""A row: one kind of work, the tools that do it, and the targets that vhs has there."""

import time
from collections.abc import Callable, Collection
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from benchmarks.errors import BenchmarkError, UnavailableError
from benchmarks.figures import Figures, Metric, summarise
from benchmarks.inputs.shelf import InputShelf
from benchmarks.progress import announce
from benchmarks.targets import Target, Verdict
from benchmarks.tools.tool import Role
from benchmarks.trial import Session, ToolType, Trial, split_line_name

USUAL_COLUMNS = (Metric.SECONDS, Metric.CPU_SECONDS, Metric.PEAK_MEMORY)


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    measure: Callable[[Trial], None]
    tools: tuple[ToolType, ...]
    targets: tuple[Target, ...]
    columns: tuple[Metric, ...] = USUAL_COLUMNS
    # It runs only when asked for.
    slow: bool = False
    # It measures the whole machine, on which the kernel would still be freeing the caches of other rows.
    first: bool = False
    # For `--build-inputs`, if the row has a large input that the others do without.
    build_own_input: Callable[[InputShelf], Path] | None = None


@dataclass(frozen=True)
class RowResult:
    row: Row
    runs_by_line: dict[str, list[Figures]]
    # Both give the reason by tool: it could not run here, or it went wrong.
    missing: dict[str, str]
    failed: dict[str, str]

    def figures(self) -> dict[str, Figures]:
        """Grouped by operation, with the tools in the row's order."""
        operations = [split_line_name(line)[0] for line in self.runs_by_line]
        tools = [tool.name for tool in self.row.tools]

        def place(line: str) -> tuple[int, int]:
            operation, tool = split_line_name(line)
            return operations.index(operation), tools.index(tool)

        return {line: summarise(self.runs_by_line[line]) for line in sorted(self.runs_by_line, key=place)}

    def roles(self) -> dict[str, Role]:
        by_tool = {tool.name: tool.role for tool in self.row.tools}
        return {line: by_tool[split_line_name(line)[1]] for line in self.runs_by_line}

    def verdicts(self) -> list[Verdict]:
        return [target.judge(self.figures()) for target in self.row.targets]


def run_row(row: Row, session: Session, chosen_tools: Collection[str]) -> RowResult:
    announce(f"{row.name}: {row.title}")
    started = time.monotonic()
    with ExitStack() as resources:
        resources.callback(session.scratch.release_all)
        trial = Trial(session, [tool for tool in row.tools if tool.name in chosen_tools], resources)
        try:
            if trial.tool_types:
                row.measure(trial)
        except BenchmarkError as error:
            # What all tools share, such as an input or a server, could not be had.
            announce(f"  {error}")
            trial.runs_by_line.clear()
            trial.problems = {tool.name: error for tool in trial.tool_types} | trial.problems
    announce(f"  the row took {time.monotonic() - started:.0f} s")
    missing, failed = {}, {}
    for name, problem in trial.problems.items():
        if isinstance(problem, UnavailableError):
            missing[name] = str(problem)
        else:
            failed[name] = str(problem)
    return RowResult(row, trial.runs_by_line, missing, failed)
