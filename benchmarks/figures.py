"""What is measured of one run, and how several runs become one figure."""

import math
import statistics
from collections.abc import Sequence
from enum import StrEnum


class Metric(StrEnum):
    SECONDS = "seconds"
    P95_SECONDS = "p95_seconds"
    NEXT_SAVE_SECONDS = "next_save_seconds"
    CPU_SECONDS = "cpu_seconds"
    # The time for which some thread held the GIL, and that over the CPU time.
    GIL_SECONDS = "gil_seconds"
    GIL_SHARE = "gil_share"
    PEAK_MEMORY = "peak_memory_bytes"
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

# With fewer, the 95th percentile is just the slowest run.
LEAST_RUNS_FOR_P95 = 20


def summarise(runs: Sequence[Figures]) -> Figures:
    """The median of each metric, but the worst of peak memory: a limit must hold in every run."""
    summary: Figures = {}
    for metric in Metric:
        if values := [run[metric] for run in runs if metric in run]:
            summary[metric] = max(values) if metric is Metric.PEAK_MEMORY else statistics.median(values)
    seconds = sorted(run[Metric.SECONDS] for run in runs if Metric.SECONDS in run)
    if len(seconds) >= LEAST_RUNS_FOR_P95:
        summary[Metric.P95_SECONDS] = seconds[math.ceil(len(seconds) * 95 / 100) - 1]
    return summary
