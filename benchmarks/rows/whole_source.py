"""The first pack and the full restore, which are the same for a tree and for an image."""

from collections.abc import Callable
from pathlib import Path

from benchmarks.compare import Fingerprint, fingerprint, require_equal
from benchmarks.figures import Figures, Metric
from benchmarks.files import total_bytes
from benchmarks.page_cache import level_page_cache
from benchmarks.tools.floors import Floor
from benchmarks.tools.tool import ArchiveTool, Bucket, Tool
from benchmarks.trial import ToolType, Trial

PACK, RESTORE, SAVE = "pack", "restore", "save"


def save_with_each_tool(
    trial: Trial, source: Path, new_bucket: Callable[[], Bucket] | None = None, *, as_base: bool = False
) -> dict[ToolType, Tool]:
    """Give every tool a new repository that holds `source`.

    `as_base` says that only later saves will use it. Archives and floors gain nothing from a base.
    """
    tools: dict[ToolType, Tool] = {}

    def save(tool_type: ToolType) -> None:
        tools[tool_type] = trial.new_repository(tool_type, new_bucket() if new_bucket else None)
        if not (as_base and issubclass(tool_type, (ArchiveTool, Floor))):
            tools[tool_type].save(source)

    trial.for_each_tool(save)
    return tools


def save_and_weigh(tool: Tool, source: Path, stored_before: int = 0) -> Figures:
    """The files on disk count, not what a tool says it stored."""
    figures = tool.save(source)
    if tool.keeps_data:
        figures[Metric.STORED] = total_bytes(tool.setting.folder) - stored_before
    return figures


def measure_first_pack(trial: Trial, source: Path, runs: int | None = None) -> None:
    latest: dict[ToolType, Tool] = {}

    def pack(tool_type: ToolType, turn: int) -> Figures:
        tool = latest[tool_type] = trial.new_repository(tool_type)
        level_page_cache(source)
        return save_and_weigh(tool, source)

    trial.take_turns(pack, runs=runs)
    trial.check_last_saves(latest, source)


def measure_restore(trial: Trial, source: Path) -> None:
    expected = fingerprint(source)
    tools = save_with_each_tool(trial, source)
    trial.take_turns(
        lambda tool_type, turn: restore_on_new_host(trial, tools[tool_type], expected),
        runs=trial.session.more_runs,
    )


def restore_on_new_host(trial: Trial, saver: Tool, expected: Fingerprint) -> Figures:
    tool, target = trial.on_new_host(saver), trial.session.scratch.new_path("restored")
    level_page_cache(tool.setting.folder)
    figures = tool.restore(target)
    require_equal(expected, target, tool.fidelity)
    trial.session.scratch.release(target)
    return figures


def pack_and_restore(
    trial: Trial, tool_type: ToolType, source: Path, expected: Fingerprint
) -> dict[str, Figures]:
    """Time both in a new repository. The restore is the check of the pack."""
    tool = trial.new_repository(tool_type)
    level_page_cache(source)
    return {PACK: tool.save(source), RESTORE: restore_on_new_host(trial, tool, expected)}
