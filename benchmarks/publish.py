"""`python -m benchmarks.publish RESULTS...`: draw the chart, and print figures and verdicts as Markdown."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks.chart import draw_chart
from benchmarks.errors import BenchmarkError
from benchmarks.programs import CHECKOUT
from benchmarks.report import label, measured_as_text, outcome_as_text
from benchmarks.results import RecordedRow, read_results
from benchmarks.table import cells, headings


def as_markdown(rows: Sequence[RecordedRow]) -> str:
    blocks = [f"Measured on {machine}." for machine in dict.fromkeys(row.machine for row in rows)]
    if unusual := [f"`{row.name}`" for row in rows if not row.has_standard_inputs]:
        blocks.append(f"Not measured on the standard inputs: {', '.join(unusual)}.")
    verdicts = [
        [f"`{row.name}`", verdict.level, verdict.target, measured_as_text(verdict), outcome_as_text(verdict)]
        for row in rows
        for verdict in row.verdicts
    ]
    blocks += ["## Verdicts", _table(["Row", "Level", "Target", "Measured", "Outcome"], verdicts, "---")]
    blocks.append("## Figures")
    for row in rows:
        blocks.append(f"**{row.title}** (`{row.name}`)")
        if lines := [
            [label(line, row.roles[line]), *cells(own, row.columns)] for line, own in row.figures.items()
        ]:
            blocks.append(_table(["", *headings(row.columns)], lines, "--:"))
        blocks += [
            f"No figure for {tool}: {' '.join(reason.split())}" for tool, reason in row.problems.items()
        ]
    return "\n\n".join(blocks)


def _table(head: Sequence[str], lines: Sequence[Sequence[str]], alignment: str) -> str:
    rule = ["---", *[alignment] * (len(head) - 1)]
    return "\n".join(f"| {' | '.join(line)} |" for line in (head, rule, *lines))


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.publish",
        description="Draw a chart of results, and print their figures and verdicts as Markdown.",
    )
    parser.add_argument(
        "results", nargs="+", type=Path, help="JSON files; a later one's rows replace an earlier one's"
    )
    parser.add_argument(
        "--chart", type=Path, default=CHECKOUT / "docs/benchmarks.svg", help="default: %(default)s"
    )
    options = parser.parse_args(arguments)
    rows = read_results(options.results)
    options.chart.write_text(draw_chart(rows))
    print(as_markdown(rows))


if __name__ == "__main__":
    try:
        main()
    except (BenchmarkError, OSError) as error:
        sys.exit(f"benchmarks: {error}")
