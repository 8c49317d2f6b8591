"""What `/metrics` shows. Each label has a fixed set of values, none of which comes from a client."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import get_args, get_type_hints

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily, Metric
from prometheus_client.registry import Collector

import vhs
from vhs.errors import VhsError
from vhs.host.http.calls import Calls, Running
from vhs.mount.service.client import Service
from vhs.mount.service.wire import Message
from vhs.results.mounts import MountStatus
from vhs.runtime import counters
from vhs.runtime.messages import warn

TEXT = "text/plain; version=0.0.4; charset=utf-8"

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
_WAIT_SECONDS = 5.0  # Half of Prometheus's usual time for a scrape.
_QUICK_SECONDS = 0.25
_REST_FACTOR = 10  # A slower listing is used for so many times as long as it took.
_COUNTED_TOGETHER = 128
_STATES = get_args(get_type_hints(MountStatus)["state"])

_TOTALS = {
    "vhs_store_fetched_bytes": (counters.BYTES_FETCHED, "Bytes of packs that were read from stores."),
    "vhs_store_stored_bytes": (counters.BYTES_STORED, "Bytes of packs that were written to stores."),
    "vhs_store_errors": (counters.STORE_ERRORS, "Requests to stores that failed for good."),
    "vhs_store_retries": (counters.STORE_RETRIES, "Requests to buckets that were sent again."),
}
_BY_CACHE = {
    "vhs_cache_hits": (counters.MEMORY_HITS, counters.DISK_HITS, "Frames that a cache had."),
    "vhs_cache_misses": (counters.MEMORY_MISSES, counters.DISK_MISSES, "Frames that a cache lacked."),
}


class Metrics(Collector):
    """The metrics of one gateway, for the event loop's thread. A scrape takes no place in a lane."""

    def __init__(self, calls: Calls, list_mounts: Callable[[], Iterable[MountStatus]]) -> None:
        self._calls, self._list_mounts = calls, list_mounts
        self._registry = registry = CollectorRegistry()
        self._seconds = Histogram(
            "vhs_request_duration_seconds",
            "From a request's headers to the end of its reply.",
            ["operation"],
            buckets=_BUCKETS,
            registry=registry,
        )
        self._requests = Counter(
            "vhs_requests",
            "Requests that have ended. 499 stands for a client that hung up.",
            ["operation", "status"],
            registry=registry,
        )
        ProcessCollector(registry=registry)
        registry.register(self)
        self._ended: list[tuple[str, int, float]] = []
        self._survey: Running[None] | None = None
        # The survey's thread sets these, each in one step.
        self._service: Message = {}
        self._listing: tuple[float, list[MountStatus]] | None = None
        self._list_at = 0.0

    def observe(self, operation: str, status: int, seconds: float) -> None:
        """Note a request. Many are counted together, which takes less time than one by one."""
        self._ended.append((operation, status, seconds))
        if len(self._ended) == _COUNTED_TOGETHER:
            self._count()

    def _count(self) -> None:
        for operation, status, seconds in self._ended:
            self._seconds.labels(operation).observe(seconds)
            self._requests.labels(operation, status).inc()
        self._ended.clear()

    async def scrape(self) -> bytes:
        """Give the text. If the mounts are slow to list, it has those of the last listing."""
        if not self._survey or self._survey.outcome.done():
            self._survey = self._calls.start(self._look_around)
        await asyncio.wait([self._survey.outcome], timeout=_WAIT_SECONDS)
        self._count()
        return generate_latest(self._registry)

    def _look_around(self) -> None:
        with suppress(VhsError), Service() as service:
            self._service = service.ask({"do": "status"})
        if (started := time.monotonic()) >= self._list_at:
            try:
                self._listing = time.time(), list(self._list_mounts())
            except VhsError as error:
                warn(f"the metrics of mounts are out of date: {error}")
            if (seconds := time.monotonic() - started) > _QUICK_SECONDS:
                self._list_at = time.monotonic() + _REST_FACTOR * seconds

    def collect(self) -> Iterator[Metric]:
        yield InfoMetricFamily("vhs_build", "The gateway's release.", {"version": vhs.__version__})
        running = self._calls.short.taken + self._calls.freeing.taken
        yield GaugeMetricFamily("vhs_calls_in_flight", "Calls that are running.", running)
        yield GaugeMetricFamily(
            "vhs_transfers_in_flight", "Large files on their way up or down.", self._calls.transfers.taken
        )
        for name, (counter, text) in _TOTALS.items():
            yield CounterMetricFamily(name, text, counters.total(counter))
        for name, (memory, disk, text) in _BY_CACHE.items():
            family = CounterMetricFamily(name, text, labels=["cache"])
            family.add_metric(["memory"], counters.total(memory))
            family.add_metric(["disk"], counters.total(disk))
            yield family
        if service := self._service:
            family = CounterMetricFamily("vhs_restarts", "Processes that were replaced.", labels=["process"])
            family.add_metric(["server"], service["restarts"])
            family.add_metric(["gateway"], service["gateway_restarts"])
            yield family
        if self._listing:
            yield from _of_mounts(*self._listing)


def _of_mounts(listed_at: float, mounts: list[MountStatus]) -> Iterator[Metric]:
    by_state = GaugeMetricFamily("vhs_mounts", "This host's mounts.", labels=["state"])
    for state in _STATES:
        by_state.add_metric([state], sum(mount.state == state for mount in mounts))
    yield by_state
    quotas = [(mount.bytes_used, mount.quota) for mount in mounts if mount.quota]
    gauges: dict[str, tuple[str, float]] = {
        "mounts_unsaved": ("Mounts with unsaved writes.", sum(mount.unsaved for mount in mounts)),
        "mounts_save_failing": (
            "Mounts whose last periodic save failed.",
            sum(bool(mount.save_error) for mount in mounts),
        ),
        "unsaved_bytes": ("What has changed since last saves.", sum(mount.bytes_unsaved for mount in mounts)),
        "quota_bytes": ("The sum of all quotas.", sum(quota for _, quota in quotas)),
        "quota_used_bytes": ("What is used of them.", sum(used for used, _ in quotas)),
        "quota_fullest_ratio": (
            "The used share of the fullest quota.",
            max((used / quota for used, quota in quotas), default=0),
        ),
        "mounts_listed_timestamp_seconds": ("When the figures of mounts were taken.", listed_at),
    }
    for name, (text, value) in gauges.items():
        yield GaugeMetricFamily(f"vhs_{name}", text, value)
