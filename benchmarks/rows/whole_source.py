"""The first pack and the full restore, which are the same for a tree and for an image."""

from collections.abc import Callable
from pathlib import Path

from benchmarks.compare import fingerprint, require_equal
from benchmarks.figures import Figures, Metric
from benchmarks.files import total_bytes
from benchmarks.page_cache import level_page_cache
from benchmarks.tools.tool import Bucket, Tool
from benchmarks.trial import ToolType, Trial


def save_with_each_tool(
    trial: Trial, source: Path, new_bucket: Callable[[], Bucket] | None = None
) -> dict[ToolType, Tool]:
    """Give every tool a new repository that holds `source`."""
    tools: dict[ToolType, Tool] = {}

    def save(tool_type: ToolType) -> None:
        tools[tool_type] = trial.new_repository(tool_type, new_bucket() if new_bucket else None)
        tools[tool_type].save(source)

    trial.for_each_tool(save)
    return tools


def measure_first_pack(trial: Trial, source: Path) -> None:
    latest: dict[ToolType, Tool] = {}

    def pack(tool_type: ToolType, turn: int) -> Figures:
        tool = latest[tool_type] = trial.new_repository(tool_type)
        level_page_cache(source)
        # The files on disk count, not what a tool says it stored.
        return tool.save(source) | {Metric.STORED: total_bytes(tool.setting.folder)}

    trial.take_turns(pack)
    trial.check_last_saves(latest, source)


def measure_restore(trial: Trial, source: Path) -> None:
    expected = fingerprint(source)
    tools = save_with_each_tool(trial, source)

    def restore(tool_type: ToolType, turn: int) -> Figures:
        tool = trial.on_new_host(tools[tool_type])
        target = trial.session.scratch.new_path("restored")
        level_page_cache(tool.setting.folder)
        figures = tool.restore(target)
        require_equal(expected, target, tool.fidelity)
        trial.session.scratch.release(target)
        return figures

    trial.take_turns(restore)
