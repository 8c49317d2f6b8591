"""Results as text for people, and as JSON for programs."""

import dataclasses
import platform
import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence

from benchmarks.figures import Figures, Metric
from benchmarks.inputs.shelf import InputShelf
from benchmarks.programs import CORES
from benchmarks.rows.row import RowResult
from benchmarks.table import align, cells, headings
from benchmarks.targets import Level, Outcome, Verdict
from benchmarks.tools.tool import Role
from benchmarks.trial import split_line_name


def row_as_text(result: RowResult) -> str:
    row = result.row
    lines = []
    if figures := result.figures():
        table = [["", *headings(row.columns), "range s"]]
        roles = result.roles()
        for name, own in figures.items():
            seconds = [run[Metric.SECONDS] for run in result.runs_by_line[name]]
            spread = f"{min(seconds):.2f}-{max(seconds):.2f}"
            table.append([label(name, roles[name]), *cells(own, row.columns), spread])
        lines += align(table)
        lines += room_left(figures, roles)
    lines += [f"{name}: MISSING: {reason}" for name, reason in result.missing.items()]
    lines += [f"{name}: FAILED: {reason}" for name, reason in result.failed.items()]
    lines += map(_verdict_as_text, result.verdicts())
    return f"{row.title} ({row.name})\n" + textwrap.indent("\n".join(lines), "  ") + "\n"


def label(line: str, role: Role) -> str:
    return f"{line} (floor)" if role is Role.FLOOR else line


def room_left(figures: Mapping[str, Figures], roles: Mapping[str, Role]) -> list[str]:
    seconds = {line: own[Metric.SECONDS] for line, own in figures.items()}
    return [
        f"{line} takes {seconds[line] / seconds[floor]:.2f} times the floor"
        for floor in seconds
        for line in seconds
        if roles[floor] is Role.FLOOR and roles[line] is Role.VHS
        if split_line_name(floor)[0] in ("", split_line_name(line)[0])
    ]


def totals_as_text(results: Sequence[RowResult]) -> str:
    counts = Counter((verdict.level, verdict.outcome) for result in results for verdict in result.verdicts())
    return "\n".join(
        f"{level}: " + ", ".join(f"{counts[level, outcome]} {outcome}" for outcome in Outcome)
        for level in Level
    )


def as_json(results: Sequence[RowResult], inputs: InputShelf) -> dict[str, object]:
    return {
        "machine": {
            "cores": CORES,
            "system": platform.platform(),
            "python": platform.python_version(),
        },
        "inputs": {
            "workspace": str(inputs.own_workspace or "standard"),
            "disk": str(inputs.own_disk or "standard"),
            "shrink": inputs.shrink,
        },
        "rows": [
            {
                "name": result.row.name,
                "title": result.row.title,
                "figures": result.figures(),
                "roles": result.roles(),
                "columns": result.row.columns,
                "runs": result.runs_by_line,
                "missing": result.missing,
                "failed": result.failed,
                "verdicts": [dataclasses.asdict(verdict) for verdict in result.verdicts()],
            }
            for result in results
        ],
    }


def _verdict_as_text(verdict: Verdict) -> str:
    return f"{verdict.level}  {outcome_as_text(verdict):<8}  {verdict.target}: {measured_as_text(verdict)}"


def outcome_as_text(verdict: Verdict) -> str:
    return verdict.outcome if verdict.outcome is Outcome.MET else verdict.outcome.upper()


def measured_as_text(verdict: Verdict) -> str:
    details = []
    if verdict.value is not None:
        value = f"{verdict.value:.3f}x" if verdict.unit == "x" else f"{verdict.value:.4g} {verdict.unit}"
        details.append(f"{value} {verdict.against or ''}".strip())
    if verdict.lacking:
        details.append(f"no figure for {', '.join(verdict.lacking)}")
    return "; ".join(details)
