"""The connection to one bucket, and its policy on retries and timeouts."""

from __future__ import annotations

import random
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypedDict, TypeVar

from botocore import exceptions

from vhs.errors import AccessDeniedError, CancelledError, UsageError
from vhs.runtime import counters
from vhs.runtime.cancellation import abandonable
from vhs.store.s3.address import Address, endpoint_identity, parse_endpoint
from vhs.store.s3.clients import Clients
from vhs.store.s3.failures import REQUEST_ERRORS, Cause, Failure, classify, explain

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

# No attempt starts once a call has been failing for this long, or once the endpoint has answered no
# thread for the shorter time.
RETRY_SECONDS = 30.0
SILENCE_SECONDS = 8.0

FIRST_PAUSE = 0.04
_LONGEST_PAUSE = 2.0
_UNANSWERED = (Cause.NETWORK, Cause.TIMEOUT)

_Result = TypeVar("_Result")


class _Location(TypedDict):
    Bucket: str
    Key: str


class Attempts:
    """The history of one call. Only the thread that runs the call changes it."""

    def __init__(self) -> None:
        self.last_failure: Failure | None = None
        self.is_abandoned = False  # The exception: set by a thread that has stopped waiting for the call.
        self.note_progress()

    def note_progress(self) -> None:
        """Start the limits afresh, so that a long download survives any number of breaks."""
        self.since = time.monotonic()
        self.failures = 0


class Connection:
    """The sender of a bucket's requests, which retries them. Thread-safe."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self._closed = threading.Event()
        self._answered_at: float | None = None
        try:
            self._clients = Clients()
            self.endpoint = parse_endpoint(self._clients.short_timeout.meta.endpoint_url)
            self.identity = f"{endpoint_identity(self._clients.regionless_endpoint())} {address.url}"
        except (exceptions.PartialCredentialsError, exceptions.CredentialRetrievalError):
            raise AccessDeniedError(
                f"cannot open {address.url}: the credentials are incomplete, or their provider failed; "
                "set both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or check the profile"
            ) from None
        except exceptions.BotoCoreError as error:
            raise UsageError(
                f"cannot open {address.url}: the AWS settings are wrong ({type(error).__name__}); "
                "check AWS_PROFILE, AWS_REGION and the config file"
            ) from None
        except ValueError:
            raise UsageError(
                f"cannot open {address.url}: an AWS setting is malformed; "
                "AWS_ENDPOINT_URL, if set, must look like https://host:port"
            ) from None

    def locate(self, key: str) -> _Location:
        """The arguments that name an object to botocore."""
        return {"Bucket": self.address.bucket, "Key": self.address.prefix + key}

    def call(
        self,
        request: Callable[[S3Client], _Result],
        attempts: Attempts | None = None,
        *,
        is_heavy: bool = False,
    ) -> _Result:
        """Run `request` until it succeeds, or raise the `Failure` that ended it.

        A heavy request is one that a healthy server may be silent about for many seconds.
        """
        attempts = attempts or Attempts()
        try:
            return abandonable(lambda: self._retry(request, attempts, is_heavy))
        except (CancelledError, KeyboardInterrupt):
            attempts.is_abandoned = True
            raise

    def _retry(self, request: Callable[[S3Client], _Result], attempts: Attempts, is_heavy: bool) -> _Result:
        # The long timeout is only for an endpoint that has answered, or a dead one would take a minute.
        waits_long = is_heavy and self._answered_at is not None
        while True:
            self.check_open()
            if attempts.is_abandoned:
                raise CancelledError("the call was cancelled")
            try:
                result = request(self._clients.long_timeout if waits_long else self._clients.short_timeout)
            except REQUEST_ERRORS as error:
                failure = classify(error)
            else:
                self._answered_at = time.monotonic()
                return result
            if failure.cause not in _UNANSWERED:
                self._answered_at = time.monotonic()
            attempts.failures += 1
            if not self._may_retry(failure, attempts):
                raise failure
            counters.count(counters.STORE_RETRIES)
            attempts.last_failure = failure
            if failure.cause is Cause.TIMEOUT and (self._answered_at or 0.0) > attempts.since:
                waits_long = True
            if failure.cause is Cause.NETWORK and attempts.failures == 1:
                continue  # Most likely a pooled connection that was closed, as MinIO does after 412.
            self.pause(attempts.failures)

    def pause(self, failures: int) -> None:
        """Wait a random time that grows with the number of failures in a row."""
        ceiling = min(_LONGEST_PAUSE, FIRST_PAUSE * 2 ** min(failures - 1, 16))
        self._closed.wait(random.uniform(ceiling / 4, ceiling))

    @contextmanager
    def explaining(self, action: str, key: str = "") -> Iterator[None]:
        """Turn a `Failure` into the error that the user sees."""
        try:
            yield
        except Failure as failure:
            counters.count(counters.STORE_ERRORS)
            what = f"{action} {self.address.url}/{key}".rstrip("/")
            raise explain(failure, what, self.endpoint.name, self.address.bucket) from None

    def check_open(self) -> None:
        if self._closed.is_set():
            raise CancelledError(f"{self.address.url} has been closed")

    def close(self) -> None:
        self._closed.set()
        self._clients.close()

    def _may_retry(self, failure: Failure, attempts: Attempts) -> bool:
        if failure.cause not in (*_UNANSWERED, Cause.SERVER, Cause.CLOCK):
            return False
        if attempts.failures == 1:
            return True  # Whatever the time: this process may have been stopped for a week mid-request.
        if failure.cause is Cause.CLOCK:
            return False
        now = time.monotonic()
        silent_since = max(attempts.since, self._answered_at or 0.0)
        return now - attempts.since < RETRY_SECONDS and now - silent_since < SILENCE_SECONDS
