"""MinIO on loopback behind a relay that delays and counts requests, standing in for a remote bucket."""

import itertools
from collections.abc import Callable

from benchmarks.errors import BenchmarkError, UnavailableError
from benchmarks.figures import Figures, Metric
from benchmarks.tools.tool import Bucket
from benchmarks.trial import Trial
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
        """The operation's own figures, and the requests that the relay saw while it ran.

        Only these requests are delayed, so that setting up and checking do not wait.
        """
        self._relay.clear()
        self._relay.delay = DELAY_SECONDS
        try:
            figures = operation()
        finally:
            self._relay.delay = 0
        if not (requests := self._relay.requests):
            raise BenchmarkError("no request passed through the relay")
        return figures | {
            Metric.REQUESTS: len(requests),
            Metric.ROUND_TRIPS: round_trips(requests),
            Metric.SENT: sum(request.bytes_up for request in requests),
            Metric.FETCHED: sum(request.bytes_down for request in requests),
        }


def object_store_for(trial: Trial) -> ObjectStore:
    """It runs until the row ends."""
    if not is_installed("minio"):
        raise UnavailableError("minio is not installed: run .ci/install-servers")
    try:
        server = trial.resources.enter_context(
            start_server("minio", trial.session.scratch.new_folder("minio"))
        )
    except ServerError as error:
        raise BenchmarkError(str(error)) from error
    return ObjectStore(server, trial.resources.enter_context(Relay(server.endpoint)))
