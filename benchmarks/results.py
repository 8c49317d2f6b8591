"""Read back the JSON that `python -m benchmarks` wrote."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.errors import BenchmarkError
from benchmarks.figures import Figures, Metric
from benchmarks.rows.catalog import ALL_ROWS
from benchmarks.targets import Level, Outcome, Verdict
from benchmarks.tools.tool import Role


@dataclass(frozen=True)
class RecordedRow:
    name: str
    title: str
    columns: list[Metric]
    figures: dict[str, Figures]
    roles: dict[str, Role]
    verdicts: list[Verdict]
    # The tools that could not run or went wrong, each with the reason.
    problems: dict[str, str]
    machine: str
    has_standard_inputs: bool


def read_results(files: Iterable[Path]) -> list[RecordedRow]:
    """In the order in which rows are shown. A row of a later file replaces that of an earlier one."""
    rows: dict[str, RecordedRow] = {}
    for file in files:
        try:
            results = json.loads(file.read_text())
            rows |= {row["name"]: _recorded(row, results) for row in results["rows"]}
        except (ValueError, KeyError, TypeError) as error:
            raise BenchmarkError(f"{file} does not hold results of this harness: {error!r}") from None
    places = {row.name: place for place, row in enumerate(ALL_ROWS)}
    return sorted(rows.values(), key=lambda row: places.get(row.name, len(places)))


def _recorded(row: dict[str, Any], results: dict[str, Any]) -> RecordedRow:
    return RecordedRow(
        name=row["name"],
        title=row["title"],
        columns=[Metric(column) for column in row["columns"]],
        figures={
            line: {Metric(metric): value for metric, value in own.items()}
            for line, own in row["figures"].items()
        },
        roles={line: Role(role) for line, role in row["roles"].items()},
        verdicts=[
            Verdict(**verdict | {"level": Level(verdict["level"]), "outcome": Outcome(verdict["outcome"])})
            for verdict in row["verdicts"]
        ],
        problems=row["missing"] | row["failed"],
        machine="{cores} cores, {system}, Python {python}".format_map(results["machine"]),
        has_standard_inputs=results["inputs"] == {"workspace": "standard", "disk": "standard", "shrink": 1},
    )
