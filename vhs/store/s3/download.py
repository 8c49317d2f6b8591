"""Read an object or a range of it, resuming when the body breaks."""

from __future__ import annotations

import re
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from vhs.store.protocol import Versioned
from vhs.store.s3.connection import Attempts, Connection
from vhs.store.s3.failures import Cause, Failure

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client
    from mypy_boto3_s3.type_defs import GetObjectOutputTypeDef

# What a break loses at most. Smaller pieces would cost more Python a byte.
_PIECE_BYTES = 1 << 20
_CONTENT_RANGE = re.compile(r"bytes (\d+)-(-?\d+)/(\d+)")


class Download:
    """One thread calls `run`. Others may read `stalled_since` and call `abandon`.

    A `length` of None asks for the whole object. `on_step` is told how long each step took: the wait for
    the reply's head, and for each piece of its body.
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
        self._pieces: list[bytes] = []
        self._version = ""
        self._position = self._end = 0  # Offsets in the object, known once a reply has come.

    @property
    def stalled_since(self) -> float | None:
        """None after a failure: a server that asks for less load must not be sent a duplicate."""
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
        return Versioned(b"".join(self._pieces), self._version)

    def _attempt(self, client: S3Client) -> None:
        if self._is_abandoned:
            return
        self._stepped_at = time.monotonic()
        reply = self._request(client)
        body = reply["Body"]
        try:
            self._step()
            offset, size = _extent(reply)
            if not self._pieces:
                self._version = reply.get("ETag", "")
                self._position = self._start if self._start >= 0 else max(0, size + self._start)
                self._end = size if self._length is None else min(size, self._position + self._length)
            elif reply.get("ETag", "") != self._version:
                self._pieces.clear()
                raise Failure(Cause.SERVER, "the object changed while it was read")
            if offset > self._position:
                raise Failure(Cause.UNEXPECTED, "a range that was not asked for")
            while self._position < self._end and not self._is_abandoned:
                self._connection.check_open()
                # A server may ignore Range and send everything, so there may be bytes to pass over.
                goal = self._position if offset < self._position else self._end
                piece = body.read(min(_PIECE_BYTES, goal - offset))
                if not piece:
                    raise Failure(Cause.NETWORK, "the reply was cut short")
                if offset == self._position:
                    self._pieces.append(piece)
                    self._position += len(piece)
                    self._attempts.note_progress()
                offset += len(piece)
                self._step()
            if reply.get("ContentLength") == 0:
                body.read()  # Only a read gives the connection back to the pool.
        finally:
            body.close()

    def _request(self, client: S3Client) -> GetObjectOutputTypeDef:
        location = self._connection.locate(self._key)
        if self._pieces:
            try:
                return client.get_object(**location, Range=f"bytes={self._position}-{self._end - 1}")
            except client.exceptions.ClientError as error:
                if error.response["ResponseMetadata"]["HTTPStatusCode"] != 416:
                    raise
                self._pieces.clear()  # A shorter object has replaced the one that was being read.
        if self._length is None:
            return client.get_object(**location)
        if self._start < 0:
            return client.get_object(**location, Range=f"bytes={self._start}")
        return client.get_object(**location, Range=f"bytes={self._start}-{self._start + self._length - 1}")

    def _step(self) -> None:
        now = time.monotonic()
        self._on_step(now - self._stepped_at)
        self._stepped_at = now


def _extent(reply: GetObjectOutputTypeDef) -> tuple[int, int]:
    """Where in the object the body starts, and the object's size."""
    if match := _CONTENT_RANGE.fullmatch(reply.get("ContentRange", "")):
        return int(match[1]), int(match[3])
    if reply["ResponseMetadata"]["HTTPStatusCode"] != 200 or "ContentLength" not in reply:
        raise Failure(Cause.UNEXPECTED, "a reply that does not say how large the object is")
    return 0, reply["ContentLength"]
