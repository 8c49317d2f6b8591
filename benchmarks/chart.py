"""Draw results as an SVG: a panel for each row, and in it a bar of seconds for each tool."""

import textwrap
from collections.abc import Sequence
from html import escape
from itertools import accumulate

from benchmarks.figures import Metric
from benchmarks.results import RecordedRow
from benchmarks.targets import Outcome
from benchmarks.tools.tool import Role

# There is no background, so each colour must stand out from both white and black.
INK, WARNING = "#767c85", "#d1600f"
PAINT = {Role.VHS: 'fill="#2f7de1"', Role.PEER: 'fill="#9aa0a8"', Role.FLOOR: 'fill="none" stroke="#2a9d62"'}

MARGIN, PANEL_WIDTH, LABEL_WIDTH, LONGEST_BAR = 10, 450, 135, 190
LINE_HEIGHT, BAR_HEIGHT = 15, 9
TITLE_CHARACTERS = 62

# The elements of each line of a panel, drawn around a baseline of zero.
Panel = list[str]


def draw_chart(rows: Sequence[RecordedRow]) -> str:
    panels = [_panel(row) for row in rows]
    # Two columns, parted where they come out most even.
    ends = list(accumulate(map(len, panels), initial=0))
    parting = min(range(len(ends)), key=lambda index: (abs(2 * ends[index] - ends[-1]), -index))
    columns = [[line for panel in half for line in panel] for half in (panels[:parting], panels[parting:])]
    heading = _heading(rows)
    placed = [(0, number, line) for number, line in enumerate(heading)]
    for column, lines in enumerate(columns):
        placed += [(column, number, line) for number, line in enumerate(lines, start=len(heading))]
    width, height = 2 * (MARGIN + PANEL_WIDTH), LINE_HEIGHT * (len(heading) + max(map(len, columns))) + MARGIN
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"'
            f' viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="11" fill="{INK}">',
            "<title>Seconds that vhs, its peers and the floor take in each benchmark</title>",
            *(_moved(line, column, number) for column, number, line in placed if line),
            "</svg>\n",
        ]
    )


def _heading(rows: Sequence[RecordedRow]) -> Panel:
    legend = "".join(
        _bar(70 * place, 14, role) + _text(70 * place + 19, role) for place, role in enumerate(Role)
    )
    lines = [
        legend + _text(70 * len(Role), "Median seconds; shorter is better. Each panel has its own scale.")
    ]
    if not all(row.has_standard_inputs for row in rows):
        lines.append(_text(0, "Not measured on the standard inputs.", f' fill="{WARNING}"'))
    return [*lines, ""]


def _panel(row: RecordedRow) -> Panel:
    title = textwrap.wrap(row.title.replace("`", ""), TITLE_CHARACTERS)
    lines = [_text(0, line, ' font-weight="bold"') for line in title]
    longest = max((figures[Metric.SECONDS] for figures in row.figures.values()), default=0)
    for line, figures in row.figures.items():
        length = max(1, LONGEST_BAR * figures[Metric.SECONDS] / longest)
        value = f"{figures[Metric.SECONDS]:.3g}"
        if Metric.P95_SECONDS in figures:
            value += f" (p95 {figures[Metric.P95_SECONDS]:.3g})"
        if Metric.GIL_SHARE in figures:
            value += f" (GIL {figures[Metric.GIL_SHARE]:.0%})"
        label = _text(LABEL_WIDTH - 6, line, ' text-anchor="end"')
        lines.append(
            label + _bar(LABEL_WIDTH, length, row.roles[line]) + _text(LABEL_WIDTH + length + 5, value)
        )
    shortfalls = [f"no figure for {tool}" for tool in row.problems]
    if unmet := sum(verdict.outcome is not Outcome.MET for verdict in row.verdicts):
        shortfalls.insert(0, f"targets not met: {unmet} of {len(row.verdicts)}")
    lines += [_text(LABEL_WIDTH, shortfall, f' fill="{WARNING}"') for shortfall in shortfalls]
    return [*lines, ""]


def _moved(line: str, column: int, number: int) -> str:
    x, y = MARGIN + column * PANEL_WIDTH, (number + 1) * LINE_HEIGHT
    return f'<g transform="translate({x} {y})">{line}</g>'


def _text(x: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}"{attributes}>{escape(words)}</text>'


def _bar(x: float, length: float, role: Role) -> str:
    return f'<rect x="{x}" y="{-BAR_HEIGHT}" width="{length:.1f}" height="{BAR_HEIGHT}" {PAINT[role]}/>'
