"""The unconditional deletion of objects."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import closing
from itertools import islice

from vhs.runtime.job import Job
from vhs.runtime.pool import Pool
from vhs.store.s3.connection import Connection
from vhs.store.s3.failures import Cause, Failure

_BATCH_KEYS = 1000
_LIGHT_BATCH_KEYS = 20
_THREADS = 16


class Deleter:
    """A deleter that sends keys in batches, or one by one where a batch fails. Thread-safe."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._takes_batches = True

    def delete(self, keys: Iterable[str]) -> None:
        remaining = iter(keys)
        while batch := list(islice(remaining, _BATCH_KEYS)):
            if len(batch) > 1 and self._takes_batches:
                batch = self._delete_batch(batch)
            self._delete_each(batch)

    def _delete_batch(self, keys: list[str]) -> list[str]:
        """Delete a batch, and return the keys left. Deleting each alone either works or names the cause."""
        bucket, prefix = self._connection.address
        with self._connection.explaining("delete from"):
            try:
                reply = self._connection.call(
                    lambda client: client.delete_objects(
                        Bucket=bucket,
                        Delete={"Objects": [{"Key": prefix + key} for key in keys], "Quiet": True},
                    ),
                    is_heavy=len(keys) > _LIGHT_BATCH_KEYS,
                )
            except Failure as failure:
                if failure.cause is not Cause.REJECTED:
                    raise
                # botocore always adds a CRC32 to this request, and some stores insist on an MD5.
                self._takes_batches = False
                return keys
        failed = {error.get("Key") for error in reply.get("Errors", []) if error.get("Code") != "NoSuchKey"}
        left = [key for key in keys if prefix + key in failed]
        return left if len(left) >= len(failed) else keys  # An error that names no key may be about any.

    def _delete_each(self, keys: Sequence[str]) -> None:
        with closing(Pool(_THREADS, "vhs-s3-delete")) as pool:
            Job(detached=True).map(pool, self._delete_one, keys)

    def _delete_one(self, key: str) -> None:
        with self._connection.explaining("delete", key):
            try:
                self._connection.call(lambda client: client.delete_object(**self._connection.locate(key)))
            except Failure as failure:
                if failure.cause is not Cause.NO_KEY:
                    raise
