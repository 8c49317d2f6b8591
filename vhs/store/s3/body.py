"""The body of an S3 reply."""

from __future__ import annotations

from http.client import HTTPResponse
from typing import TYPE_CHECKING, Any

from vhs.store.s3.failures import Cause, Failure

if TYPE_CHECKING:
    from botocore.response import StreamingBody

_SKIP_BYTES = 1 << 20


class Body:
    """A reader from the socket straight into the caller's buffer.

    botocore and urllib3 copy every piece, which doubles the CPU time of a large read, so this reaches past
    them to http.client. Where the private attributes on the way are not as expected, it takes their route.
    """

    def __init__(self, stream: StreamingBody) -> None:
        self._stream = stream
        self._pooled: Any = getattr(stream, "_raw_stream", None)
        response = getattr(self._pooled, "_fp", None)
        self._response = response if isinstance(response, HTTPResponse) else None

    def read_into(self, buffer: memoryview) -> int:
        """Read at least one byte, and return how many."""
        if self._response is not None:
            count = self._response.readinto(buffer)
        else:
            piece = self._stream.read(len(buffer))
            count = len(piece)
            buffer[:count] = piece
        if not count:
            raise Failure(Cause.NETWORK, "the reply was cut short")
        return count

    def skip(self, count: int) -> None:
        scratch = memoryview(bytearray(min(count, _SKIP_BYTES)))
        while count:
            count -= self.read_into(scratch[:count])

    def close(self) -> None:
        """Keep the connection for another request only if the whole body has been read."""
        if self._response is not None and self._response.length == 0:
            self._response.close()
            self._pooled.release_conn()
        else:
            self._stream.close()
