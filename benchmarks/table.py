"""Lay out figures as aligned text."""

from collections.abc import Sequence

from benchmarks.figures import Figures, Metric

MB, MIB = 10**6, 1 << 20

# Heading, divisor and decimal places.
COLUMNS: dict[Metric, tuple[str, float, int]] = {
    Metric.SECONDS: ("seconds", 1, 3),
    Metric.P95_SECONDS: ("p95 s", 1, 3),
    Metric.NEXT_SAVE_SECONDS: ("next save s", 1, 3),
    Metric.CPU_SECONDS: ("CPU s", 1, 2),
    Metric.GIL_SHARE: ("GIL %", 0.01, 1),
    Metric.PEAK_MEMORY: ("peak MiB", MIB, 0),
    Metric.STORED: ("stored MB", MB, 3),
    Metric.PROCESS_READ: ("all reads MB", MB, 3),
    Metric.SOURCE_READ: ("source read MB", MB, 3),
    Metric.EDITED_FILES: ("edited MB", MB, 3),
    Metric.REQUESTS: ("requests", 1, 0),
    Metric.ROUND_TRIPS: ("in sequence", 1, 0),
    Metric.SENT: ("sent MB", MB, 3),
    Metric.FETCHED: ("fetched MB", MB, 3),
}


def headings(metrics: Sequence[Metric]) -> list[str]:
    return [COLUMNS[metric][0] for metric in metrics]


def cells(figures: Figures, metrics: Sequence[Metric]) -> list[str]:
    formatted = []
    for metric in metrics:
        _, divisor, places = COLUMNS[metric]
        formatted.append(f"{figures[metric] / divisor:.{places}f}" if metric in figures else "-")
    return formatted


def align(table: Sequence[Sequence[str]]) -> list[str]:
    """The first column to the left, the others to the right."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["  ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]) for line in table]
