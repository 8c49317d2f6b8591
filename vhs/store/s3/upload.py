"""The upload of objects."""

from __future__ import annotations

import base64
import hashlib
import os
import zlib
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, Any

from vhs.store.s3.clients import ask_before_sending
from vhs.store.s3.connection import Attempts, Connection
from vhs.store.s3.etags import version_of
from vhs.store.s3.failures import Cause, Failure

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

# Below this, copying a body and hashing it with MD5, which every store knows, cost less than the request.
_LARGE_BYTES = 256 * 1024


class Uploader:
    """An uploader that sends a checksum for the server to verify, and copies no large body. Thread-safe."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._takes_crc32 = True

    def upload(
        self, key: str, parts: Sequence[bytes], condition: Mapping[str, str], attempts: Attempts
    ) -> str:
        """Write an object and return its version. `condition` holds IfMatch or IfNoneMatch, or nothing."""
        is_large = sum(map(len, parts)) >= _LARGE_BYTES
        if is_large and self._takes_crc32:
            try:
                return self._send(key, parts, {**condition, "ChecksumCRC32": _crc32(parts)}, attempts, True)
            except Failure as failure:
                if failure.cause is not Cause.REJECTED:
                    raise
            self._takes_crc32 = False
        return self._send(key, parts, {**condition, "ContentMD5": _md5(parts)}, attempts, is_large)

    def _send(
        self, key: str, parts: Sequence[bytes], options: Mapping[str, Any], attempts: Attempts, is_large: bool
    ) -> str:
        def attempt(client: S3Client) -> str:
            body: Any = _PartsFile(parts) if is_large else b"".join(parts)
            # A server that refuses a large body may hang up before its reason can be read. So after a
            # break, and only then, it is worth a round trip to ask first.
            failure = attempts.last_failure
            token = ask_before_sending.set(
                is_large and failure is not None and failure.cause is Cause.NETWORK
            )
            try:
                reply = client.put_object(**self._connection.locate(key), Body=body, **options)
            finally:
                ask_before_sending.reset(token)
            if not (version := version_of(reply.get("ETag", ""))):
                raise Failure(Cause.UNEXPECTED, "a write was answered without an ETag")
            return version

        return self._connection.call(attempt, attempts, is_heavy=is_large)


def _crc32(parts: Sequence[bytes]) -> str:
    checksum = 0
    for part in parts:
        checksum = zlib.crc32(part, checksum)
    return base64.b64encode(checksum.to_bytes(4, "big")).decode()


def _md5(parts: Sequence[bytes]) -> str:
    digest = hashlib.md5(usedforsecurity=False)
    for part in parts:
        digest.update(part)
    return base64.b64encode(digest.digest()).decode()


class _PartsFile:
    """The parts as one seekable file, whose reads are views that go to the socket uncopied."""

    def __init__(self, parts: Sequence[bytes]) -> None:
        self._parts = parts
        self._starts = [0, *accumulate(map(len, parts))]
        self._position = 0

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._starts[-1]}
        self._position = origins[whence] + offset
        return self._position

    def read(self, size: int = -1) -> bytes | memoryview:
        """Read as a raw file does, so perhaps less than `size`: it stops at the end of a part."""
        if size < 0:
            return b"".join(iter(lambda: self.read(self._starts[-1]), b""))
        index = bisect_right(self._starts, self._position) - 1
        if index >= len(self._parts):
            return b""
        offset = self._position - self._starts[index]
        view = memoryview(self._parts[index])[offset : offset + size]
        self._position += len(view)
        return view
