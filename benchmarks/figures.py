"""What is measured of one run, and how several runs become one figure."""

import math
import statistics
from collections.abc import Sequence
from enum import StrEnum


class Metric(StrEnum):
    SECONDS = "seconds"
    P95_SECONDS = "p95_seconds"
    P99_SECONDS = "p99_seconds"
    RUNS = "runs"
    NEXT_SAVE_SECONDS = "next_save_seconds"
    CPU_SECONDS = "cpu_seconds"
    # The time for which some thread held the GIL, and that over the CPU time.
    GIL_SECONDS = "gil_seconds"
    GIL_SHARE = "gil_share"
    PEAK_MEMORY = "peak_memory_bytes"
    # The peak late in a run over an earlier one.
    MEMORY_GROWTH = "memory_growth"
    STORED = "stored_bytes"
    # What the kernel saw the process read: the source, but also its own code, caches and repository.
    PROCESS_READ = "process_read_bytes"
    # What the tool says it read from the source.
    SOURCE_READ = "source_read_bytes"
    EDITED_FILES = "edited_files_bytes"
    # The size of the files of a tree that the kernel saw any process read.
    FILES_READ = "files_read_bytes"
    PROCESSES = "processes"
    # What one more mount takes, which is the sum of the next three.
    MEMORY_EACH = "memory_each_bytes"
    SERVICE_MEMORY = "service_memory_bytes"
    KERNEL_MEMORY = "kernel_memory_bytes"
    OTHER_CACHE = "other_page_cache_bytes"
    # The page cache of the files that all mounts have read, and that when one had.
    DATA_CACHE = "data_page_cache_bytes"
    DATA_CACHE_OF_ONE = "data_page_cache_of_one_bytes"
    REQUESTS = "requests"
    ROUND_TRIPS = "round_trips_in_sequence"
    SENT = "sent_bytes"
    FETCHED = "fetched_bytes"


Figures = dict[Metric, float]

# Each percentile, and the runs with fewer of which it is just the slowest.
PERCENTILES = {Metric.P95_SECONDS: (95, 20), Metric.P99_SECONDS: (99, 100)}


def summarise(runs: Sequence[Figures]) -> Figures:
    """The median of each metric, but the worst of peak memory: a limit must hold in every run."""
    summary: Figures = {}
    for metric in Metric:
        if values := [run[metric] for run in runs if metric in run]:
            summary[metric] = max(values) if metric is Metric.PEAK_MEMORY else statistics.median(values)
    seconds = sorted(run[Metric.SECONDS] for run in runs if Metric.SECONDS in run)
    for metric, (percent, least_runs) in PERCENTILES.items():
        if len(seconds) >= least_runs:
            summary[metric] = seconds[math.ceil(len(seconds) * percent / 100) - 1]
    return summary
