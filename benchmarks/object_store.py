"""MinIO on loopback behind a relay that delays and counts requests, standing in for a remote bucket."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.errors import BenchmarkError, UnavailableError
from benchmarks.figures import Figures, Metric
from benchmarks.tools.tool import Bucket
from testbed.relay import Relay, round_trips
from testbed.servers import Server, ServerError, is_installed, start_server

DELAY_SECONDS = 0.03


class ObjectStore:
    def __init__(self, server: Server, relay: Relay) -> None:
        self._server = server
        self._relay = relay
        self._bucket_numbers = itertools.count(1)

    def new_bucket(self) -> Bucket:
        name = f"benchmark-{next(self._bucket_numbers)}"
        client = self._server.client()
        client.create_bucket(Bucket=name)
        client.close()
        return Bucket(self._relay.endpoint, name, self._server.environment(self._relay.endpoint))

    def with_traffic(self, operation: Callable[[], Figures]) -> Figures:
        """The operation's own figures, and the requests that the relay saw while it ran."""
        self._relay.clear()
        figures = operation()
        if not (requests := self._relay.requests):
            raise BenchmarkError("no request passed through the relay")
        return figures | {
            Metric.REQUESTS: len(requests),
            Metric.ROUND_TRIPS: round_trips(requests),
            Metric.SENT: sum(request.bytes_up for request in requests),
            Metric.FETCHED: sum(request.bytes_down for request in requests),
        }


@contextmanager
def start_object_store(folder: Path) -> Iterator[ObjectStore]:
    if not is_installed("minio"):
        raise UnavailableError("minio is not installed: run .ci/install-servers")
    with ExitStack() as running:
        try:
            server = running.enter_context(start_server("minio", folder))
        except ServerError as error:
            raise BenchmarkError(str(error)) from error
        yield ObjectStore(server, running.enter_context(Relay(server.endpoint, delay=DELAY_SECONDS)))
