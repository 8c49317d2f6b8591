"""One row being measured: tools take turns, and one that fails drops out without stopping the others."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from benchmarks.compare import Fingerprint, fingerprint, require_equal
from benchmarks.errors import BenchmarkError
from benchmarks.figures import Figures, Metric
from benchmarks.inputs.shelf import InputShelf
from benchmarks.inputs.siblings import Siblings
from benchmarks.progress import announce
from benchmarks.scratch import Scratch
from benchmarks.tools.tool import Bucket, Setting, Tool

ToolType = type[Tool]
SomeTool = TypeVar("SomeTool", bound=Tool)


def line_name(operation: str, tool_type: ToolType) -> str:
    """What results and targets call one of several operations. A row's only one goes by the tool's name."""
    return f"{operation}: {tool_type.name}"


def split_line_name(line: str) -> tuple[str, str]:
    """The operation, which may be empty, and the tool's name."""
    operation, _, tool = line.rpartition(": ")
    return operation, tool


@dataclass(frozen=True)
class Session:
    """What all rows of one invocation share."""

    inputs: InputShelf
    scratch: Scratch
    vhs_program: Path
    runs: int
    # By tool and input, for rows that need an input saved and do not care who saved it.
    first_saves: dict[tuple[ToolType, Path], Tool] = field(default_factory=dict)
    siblings: dict[Path, Siblings] = field(default_factory=dict)

    @property
    def more_runs(self) -> int:
        """The runs of a row whose times scatter by more than its margin: 7 for 3."""
        return 3 * self.runs - 2


@dataclass
class Trial:
    session: Session
    tool_types: Sequence[ToolType]
    # Closed when the row ends, in reverse order.
    resources: ExitStack
    runs_by_line: dict[str, list[Figures]] = field(default_factory=dict)
    problems: dict[str, BenchmarkError] = field(default_factory=dict)

    def for_each_tool(self, step: Callable[[ToolType], object]) -> None:
        """Do untimed work for every tool that is still in the row."""
        for tool_type in self._remaining():
            with self._dropping_on_failure(tool_type):
                step(tool_type)

    def take_turns(
        self,
        step: Callable[[ToolType, int], Figures],
        before_turn: Callable[[int], object] | None = None,
        once: Collection[ToolType] = (),
        runs: int | None = None,
    ) -> None:
        """Record `step` for every tool in every turn. Tools that are too slow for that run `once`."""

        def record(tool_type: ToolType, turn: int) -> None:
            if turn == 0 or tool_type not in once:
                self.record(tool_type.name, step(tool_type, turn))

        self._rotate(record, before_turn, runs or self.session.runs)

    def take_turns_at_operations(
        self,
        step: Callable[[ToolType, int], Mapping[str, Figures]],
        before_turn: Callable[[int], object] | None = None,
        runs: int | None = None,
        once: Collection[ToolType] = (),
    ) -> None:
        """The same for a step that times several operations. Each gets a line of its own in the results."""

        def record(tool_type: ToolType, turn: int) -> None:
            if turn == 0 or tool_type not in once:
                for operation, figures in step(tool_type, turn).items():
                    self.record(line_name(operation, tool_type), figures)

        self._rotate(record, before_turn, runs or self.session.runs)

    def _rotate(
        self, step: Callable[[ToolType, int], None], before_turn: Callable[[int], object] | None, runs: int
    ) -> None:
        """The order rotates, so that no tool always goes first."""
        for turn in range(runs):
            if before_turn is not None and self._remaining():
                before_turn(turn)
            if not (remaining := self._remaining()):
                return
            first = turn % len(remaining)
            for tool_type in remaining[first:] + remaining[:first]:
                with self._dropping_on_failure(tool_type):
                    step(tool_type, turn)

    def record(self, line: str, figures: Figures) -> None:
        runs = self.runs_by_line.setdefault(line, [])
        runs.append(figures)
        announce(f"  {line}, run {len(runs)}: {figures[Metric.SECONDS]:.3f} s")

    def new_repository(self, tool_type: type[SomeTool], bucket: Bucket | None = None) -> SomeTool:
        scratch = self.session.scratch
        folder, cache = scratch.new_folder(tool_type.name), scratch.new_folder("cache")
        tool = tool_type(Setting(folder, cache, self.session.vhs_program, bucket))
        self.resources.callback(tool.close)
        tool.create()
        return tool

    def first_save(self, tool_type: ToolType, source: Path) -> Tool:
        """A tool that has saved `source`, which is done only once in a session."""
        if (tool_type, source) not in self.session.first_saves:
            tool = self.new_repository(tool_type)
            tool.save(source)
            self.session.scratch.keep(tool.setting.folder)
            self.session.scratch.keep(tool.setting.cache)
            self.session.first_saves[tool_type, source] = tool
        return self.session.first_saves[tool_type, source]

    def on_new_host(self, tool: SomeTool) -> SomeTool:
        return tool.with_cache(self.session.scratch.new_folder("cache"))

    def check_last_saves(self, tools: Mapping[ToolType, Tool], source: Path) -> None:
        if self._remaining():
            expected = fingerprint(source)
            self.for_each_tool(lambda tool_type: self.check_last_save(tools[tool_type], expected))

    def check_last_save(self, tool: Tool, expected: Fingerprint) -> None:
        """Restore on a host with no cache, so that only the repository can supply the data, and compare."""
        if tool.keeps_data:
            target = self.session.scratch.new_path("check")
            self.on_new_host(tool).restore(target)
            require_equal(expected, target, tool.fidelity)
            self.session.scratch.release(target)

    def _remaining(self) -> list[ToolType]:
        return [tool_type for tool_type in self.tool_types if tool_type.name not in self.problems]

    @contextmanager
    def _dropping_on_failure(self, tool_type: ToolType) -> Iterator[None]:
        try:
            yield
        except BenchmarkError as error:
            announce(f"  {tool_type.name}: {error}")
            self.problems[tool_type.name] = error
            # The times of a tool that went wrong prove nothing.
            for line in list(self.runs_by_line):
                if split_line_name(line)[1] == tool_type.name:
                    del self.runs_by_line[line]
