"""Lay out figures as aligned text."""

from collections.abc import Sequence

from benchmarks.figures import Figures, Metric

MB, KIB, MIB = 10**6, 1 << 10, 1 << 20

# A time gets another decimal place for each of these that it is below.
SHORT_SECONDS = (0.02, 0.002)

# Heading, divisor and decimal places.
COLUMNS: dict[Metric, tuple[str, float, int]] = {
    Metric.SECONDS: ("seconds", 1, 3),
    Metric.P95_SECONDS: ("p95 s", 1, 3),
    Metric.P99_SECONDS: ("p99 s", 1, 3),
    Metric.RUNS: ("count", 1, 0),
    Metric.NEXT_SAVE_SECONDS: ("next save s", 1, 3),
    Metric.CPU_SECONDS: ("CPU s", 1, 2),
    Metric.GIL_SHARE: ("GIL %", 0.01, 1),
    Metric.PEAK_MEMORY: ("peak MiB", MIB, 0),
    Metric.STORED: ("stored MB", MB, 3),
    Metric.PROCESS_READ: ("all reads MB", MB, 3),
    Metric.SOURCE_READ: ("source read MB", MB, 3),
    Metric.EDITED_FILES: ("edited MB", MB, 3),
    Metric.FILES_READ: ("files read MB", MB, 3),
    Metric.PROCESSES: ("processes", 1, 0),
    Metric.MEMORY_EACH: ("KiB each", KIB, 0),
    Metric.SERVICE_MEMORY: ("service", KIB, 0),
    Metric.KERNEL_MEMORY: ("kernel", KIB, 0),
    Metric.OTHER_CACHE: ("other cache", KIB, 0),
    Metric.DATA_CACHE: ("data cache MB", MB, 1),
    Metric.DATA_CACHE_OF_ONE: ("one's MB", MB, 1),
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
        if metric in (Metric.SECONDS, Metric.P99_SECONDS):
            places += sum(figures.get(metric, 1) < short for short in SHORT_SECONDS)
        formatted.append(f"{figures[metric] / divisor:.{places}f}" if metric in figures else "-")
    return formatted


def align(table: Sequence[Sequence[str]]) -> list[str]:
    """The first column to the left, the others to the right."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["  ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]) for line in table]
