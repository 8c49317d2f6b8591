"""The download of an object or a range of it."""

from __future__ import annotations

import io
import re
import time
from collections.abc import Callable
from contextlib import closing
from typing import TYPE_CHECKING

from vhs.store.keys import MAX_READ_BYTES
from vhs.store.protocol import Versioned
from vhs.store.s3.body import Body
from vhs.store.s3.connection import Attempts, Connection
from vhs.store.s3.etags import version_of
from vhs.store.s3.failures import Cause, Failure

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client
    from mypy_boto3_s3.type_defs import GetObjectOutputTypeDef

# What a break loses at most. Smaller pieces would cost more Python a byte.
_PIECE_BYTES = 1 << 20
_CONTENT_RANGE = re.compile(r"bytes (\d+)-(-?\d+)/(\d+)")


class Download:
    """A read that resumes when its body breaks. A `length` of None asks for the whole object.

    One thread calls `run`; others may read `stalled_since` and call `abandon`. `on_step` is told how long
    each step took: the wait for the reply's head, and for each piece of its body.
    """

    def __init__(
        self,
        connection: Connection,
        key: str,
        start: int,
        length: int | None,
        on_step: Callable[[float], None],
    ) -> None:
        self._connection = connection
        self._key = key
        self._start = start
        self._length = length
        self._on_step = on_step
        self._attempts = Attempts()
        self._stepped_at = time.monotonic()
        self._is_abandoned = False
        self._buffer = io.BytesIO()
        self._version = ""
        self._first = self._wanted = 0  # The offset and length to fetch, known once a reply has come.
        self._received = 0

    @property
    def stalled_since(self) -> float | None:
        """When the last step ended. None after a failure: a server under load must get no duplicate."""
        return None if self._attempts.last_failure else self._stepped_at

    def abandon(self) -> None:
        self._is_abandoned = True

    def run(self) -> Versioned | None:
        try:
            self._connection.call(self._attempt, self._attempts)
        except Failure as failure:
            if failure.cause is Cause.NO_KEY:
                return None
            if failure.cause is not Cause.PAST_END or self._length is None:
                raise
            return Versioned(b"", "")
        return Versioned(self._buffer.getvalue(), self._version)

    def _attempt(self, client: S3Client) -> None:
        if self._is_abandoned:
            return
        self._stepped_at = time.monotonic()
        reply = self._request(client)
        with closing(Body(reply["Body"])) as body:
            self._step()
            offset, size = _offset_and_size(reply)
            version = version_of(reply.get("ETag", ""))
            if not self._received:
                self._begin(version, size)
            elif version != self._version:
                self._received = 0
                raise Failure(Cause.SERVER, "the object changed while it was read")
            unwanted = self._first + self._received - offset
            if unwanted < 0:
                raise Failure(Cause.UNEXPECTED, "a range that was not asked for")
            if self._wanted:
                body.skip(unwanted)  # A server may ignore Range and send everything.
            with self._buffer.getbuffer() as view:
                while self._received < self._wanted and not self._is_abandoned:
                    self._connection.check_open()
                    with view[self._received : self._received + _PIECE_BYTES] as piece:
                        self._received += body.read_into(piece)
                    self._attempts.note_progress()
                    self._step()

    def _begin(self, version: str, size: int) -> None:
        self._version = version
        self._first = self._start if self._start >= 0 else max(0, size + self._start)
        available = max(0, size - self._first)
        self._wanted = available if self._length is None else min(available, self._length)
        if self._wanted > MAX_READ_BYTES:
            raise Failure(Cause.OVERSIZED, "")
        # BytesIO lends out these bytes to be filled, and later hands them over, without a copy.
        self._buffer = io.BytesIO(bytes(self._wanted))

    def _request(self, client: S3Client) -> GetObjectOutputTypeDef:
        location = self._connection.locate(self._key)
        if self._received:
            rest = f"bytes={self._first + self._received}-{self._first + self._wanted - 1}"
            try:
                return client.get_object(**location, Range=rest)
            except client.exceptions.ClientError as error:
                if error.response["ResponseMetadata"]["HTTPStatusCode"] != 416:
                    raise
                self._received = 0  # A shorter object has replaced the one that was being read.
        if self._length is None:
            return client.get_object(**location)
        if self._start < 0:
            return client.get_object(**location, Range=f"bytes={self._start}")
        return client.get_object(**location, Range=f"bytes={self._start}-{self._start + self._length - 1}")

    def _step(self) -> None:
        now = time.monotonic()
        self._on_step(now - self._stepped_at)
        self._stepped_at = now


def _offset_and_size(reply: GetObjectOutputTypeDef) -> tuple[int, int]:
    """Where in the object the body starts, and the object's size."""
    if match := _CONTENT_RANGE.fullmatch(reply.get("ContentRange", "")):
        return int(match[1]), int(match[3])
    if reply["ResponseMetadata"]["HTTPStatusCode"] != 200 or "ContentLength" not in reply:
        raise Failure(Cause.UNEXPECTED, "a reply that does not say how large the object is")
    return 0, reply["ContentLength"]
