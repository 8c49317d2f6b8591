"""Results as text for people, and as JSON for programs."""

import dataclasses
import os
import platform
import textwrap
from collections import Counter
from collections.abc import Sequence

from benchmarks.figures import Metric
from benchmarks.inputs.shelf import InputShelf
from benchmarks.rows.row import RowResult
from benchmarks.table import align, cells, headings
from benchmarks.targets import Level, Outcome, Verdict


def row_as_text(result: RowResult) -> str:
    row = result.row
    lines = []
    if figures := result.figures():
        table = [["", *headings(row.columns), "range s"]]
        for name in (tool.name for tool in row.tools if tool.name in figures):
            seconds = [run[Metric.SECONDS] for run in result.runs_by_tool[name]]
            table.append([name, *cells(figures[name], row.columns), f"{min(seconds):.2f}-{max(seconds):.2f}"])
        lines += align(table)
    lines += [f"{name}: MISSING: {reason}" for name, reason in result.missing.items()]
    lines += [f"{name}: FAILED: {reason}" for name, reason in result.failed.items()]
    lines += map(_verdict_as_text, result.verdicts())
    return f"{row.title} ({row.name})\n" + textwrap.indent("\n".join(lines), "  ") + "\n"


def totals_as_text(results: Sequence[RowResult]) -> str:
    counts = Counter((verdict.level, verdict.outcome) for result in results for verdict in result.verdicts())
    return "\n".join(
        f"{level}: " + ", ".join(f"{counts[level, outcome]} {outcome}" for outcome in Outcome)
        for level in Level
    )


def as_json(results: Sequence[RowResult], inputs: InputShelf) -> dict[str, object]:
    return {
        "machine": {
            "cores": len(os.sched_getaffinity(0)),
            "system": platform.platform(),
            "python": platform.python_version(),
        },
        "inputs": {
            "workspace": str(inputs.own_workspace or "standard"),
            "disk": str(inputs.own_disk or "standard"),
        },
        "rows": [
            {
                "name": result.row.name,
                "title": result.row.title,
                "figures": result.figures(),
                "runs": result.runs_by_tool,
                "missing": result.missing,
                "failed": result.failed,
                "verdicts": [dataclasses.asdict(verdict) for verdict in result.verdicts()],
            }
            for result in results
        ],
    }


def _verdict_as_text(verdict: Verdict) -> str:
    details = []
    if verdict.value is not None:
        value = f"{verdict.value:.3f}x" if verdict.unit == "x" else f"{verdict.value:.4g} {verdict.unit}"
        details.append(f"{value} {verdict.against or ''}".strip())
    if verdict.lacking:
        details.append(f"no figure for {', '.join(verdict.lacking)}")
    outcome = verdict.outcome if verdict.outcome is Outcome.MET else verdict.outcome.upper()
    return f"{verdict.level}  {outcome:<8}  {verdict.target}: {'; '.join(details)}"
