"""botocore clients, set up from the standard AWS settings and trimmed for speed.

boto3's own layer is not imported: it adds only resources and s3transfer, which cost start-up time.
"""

from __future__ import annotations

import os
import subprocess
import threading
from contextlib import closing
from contextvars import ContextVar
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import botocore.credentials
import botocore.session
from botocore.config import Config
from botocore.handlers import add_expect_header
from botocore.utils import parse_timestamp

from vhs.store.environment import borrowed, seeing

if TYPE_CHECKING:
    from botocore.awsrequest import AWSPreparedRequest
    from mypy_boto3_s3 import S3Client

POOL_SIZE = 128
_DEFAULT_REGION = "us-east-1"

# Seconds of silence on a socket. Two short attempts are what a dead endpoint costs.
SHORT_TIMEOUT = 6.5
LONG_TIMEOUT = 30.0

# While this is set, a request waits for 100 Continue before sending its body.
ask_before_sending: ContextVar[bool] = ContextVar("ask_before_sending", default=False)


class Clients:
    """Two clients that differ only in their timeouts, which botocore fixes for each client. Thread-safe."""

    def __init__(self) -> None:
        self._settings = partial(seeing, environment := borrowed.get())
        if environment is not None:
            vars(botocore.credentials)["ProcessProvider"] = _ProcessProvider
        with self._settings():
            self._session = botocore.session.Session()
        self._session.get_component("response_parser_factory").set_parser_defaults(
            timestamp_parser=_parse_time
        )
        self._lock = threading.Lock()  # A session, unlike its clients, is not thread-safe.
        self._long_timeout: S3Client | None = None
        self.short_timeout = self._create(SHORT_TIMEOUT)
        if environment is not None:
            with self._settings():
                credentials = self._session.get_credentials()
            if credentials:  # Those that expire are fetched again by whichever thread next signs a request.
                freeze = self._settings()(credentials.get_frozen_credentials)
                vars(credentials)["get_frozen_credentials"] = freeze

    @property
    def long_timeout(self) -> S3Client:
        with self._lock:
            if self._long_timeout is None:
                self._long_timeout = self._create(LONG_TIMEOUT)
            return self._long_timeout

    def regionless_endpoint(self) -> str:
        """The URL that the same settings give with no region, unless the region is outside AWS proper."""
        meta = self.short_timeout.meta
        if meta.partition != "aws" or meta.region_name == _DEFAULT_REGION:
            return meta.endpoint_url
        with (
            self._lock,
            self._settings(),
            closing(self._session.create_client("s3", _DEFAULT_REGION)) as client,
        ):
            return client.meta.endpoint_url

    def close(self) -> None:
        with self._lock:
            self.short_timeout.close()
            if self._long_timeout is not None:
                self._long_timeout.close()

    def _create(self, timeout: float) -> S3Client:
        config = Config(
            connect_timeout=timeout,  # urllib3 applies this one to sending too.
            read_timeout=timeout,
            max_pool_connections=POOL_SIZE,
            tcp_keepalive=True,
            # A hidden retry would keep `swap` from knowing that it may already have won.
            retries={"mode": "standard", "total_max_attempts": 1},
            # Otherwise a checksum trails the body, and some stores keep the framing in the object.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
            s3={"payload_signing_enabled": False},  # `upload` sends a cheaper checksum than SHA-256.
            parameter_validation=False,
        )
        # Every other AWS SDK reads AWS_REGION; botocore knows only AWS_DEFAULT_REGION.
        with self._settings():
            region = os.environ.get("AWS_REGION") or None
            client = self._session.create_client("s3", region_name=region, config=config)
        client.meta.events.unregister("before-call.s3", add_expect_header)
        client.meta.events.register("before-send.s3.PutObject", _ask_if_wanted)
        return cast("S3Client", client)


class _ProcessProvider(botocore.credentials.ProcessProvider):
    """Runs a profile's `credential_process` in the environment that the store was opened in."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        options.setdefault("popen", partial(subprocess.Popen, env=borrowed.get()))
        super().__init__(*arguments, **options)


def _ask_if_wanted(request: AWSPreparedRequest, **_: Any) -> None:
    if ask_before_sending.get():
        request.headers["Expect"] = "100-continue"


def _parse_time(value: str) -> datetime | str:
    """Parse a date quickly. botocore's parser takes most of the time of a LIST, whose dates are ISO 8601."""
    try:
        return datetime.fromisoformat(value)
    except (TypeError, ValueError):
        if isinstance(value, str) and value.endswith(" GMT"):
            return value  # A date in an HTTP header, which nothing reads.
        return parse_timestamp(value)
