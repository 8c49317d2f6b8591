"""Mount many siblings at once, have each read the same files, and measure their time and memory."""

import statistics
from collections.abc import Sequence
from pathlib import Path

from benchmarks.errors import BenchmarkError
from benchmarks.figures import Figures, Metric
from benchmarks.host_memory import memory_in_use, page_cache_of
from benchmarks.inputs.siblings import Siblings
from benchmarks.tools.sandbox_host import SandboxHost

ALL = "mount all"
FIRST_MOUNT, LAST_MOUNT = "mount first", "mount last"
# Of the sibling that was mounted first, and of the one that was mounted last.
FIRST_UNMOUNT, LAST_UNMOUNT = "unmount first", "unmount last"
# So many at each end give a median.
ENDS = 20


def measure_crowd(host: SandboxHost, siblings: Siblings, count: int, folder: Path) -> dict[str, Figures]:
    """Memory is what each sibling after the very first adds. That one also pays for the host's start."""
    places = [folder / str(number) for number in range(count)]
    common = {name: (siblings.source / name).read_bytes() for name in siblings.common_files}

    def mount_and_read(number: int) -> float:
        figures, _ = host.mount(number, places[number])
        for name, content in common.items():
            if (places[number] / name).read_bytes() != content:
                raise BenchmarkError(f"{places[number] / name} differs from its source")
        return figures[Metric.SECONDS]

    start = mount_and_read(0)
    data_of_one = page_cache_of(places[0] / name for name in common)
    before = memory_in_use(host.service_processes())
    mounts = [mount_and_read(number) for number in range(1, count)]
    data_of_all = page_cache_of(place / name for place in places for name in common)
    after = memory_in_use(processes := host.service_processes())

    growth = {metric: after[metric] - before[metric] for metric in before}
    growth[Metric.OTHER_CACHE] -= data_of_all - data_of_one
    # What the machine has freed meanwhile must not pay for the rest.
    each = {metric: max(0, size) / len(mounts) for metric, size in growth.items()}
    # Newest first, so that each goes from a host as crowded as the one that it came to.
    unmounts = [host.unmount(place)[Metric.SECONDS] for place in reversed(places[1:])][::-1]
    host.unmount(places[0])
    ends = min(ENDS, (len(mounts) + 1) // 2)
    return {
        ALL: {
            Metric.SECONDS: start + sum(mounts),
            Metric.PROCESSES: len(processes),
            Metric.MEMORY_EACH: sum(each.values()),
            **each,
            Metric.DATA_CACHE: data_of_all,
            Metric.DATA_CACHE_OF_ONE: data_of_one,
        },
        FIRST_MOUNT: _median(mounts[:ends]),
        LAST_MOUNT: _median(mounts[-ends:]),
        FIRST_UNMOUNT: _median(unmounts[:ends]),
        LAST_UNMOUNT: _median(unmounts[-ends:]),
    }


def _median(seconds: Sequence[float]) -> Figures:
    return {Metric.SECONDS: statistics.median(seconds)}
