"""The requests on single objects, which the store and its probes share."""

from __future__ import annotations

from collections.abc import Sequence

from vhs.store.protocol import Versioned
from vhs.store.s3.connection import Attempts, Connection
from vhs.store.s3.download import Download
from vhs.store.s3.etags import ETagForm
from vhs.store.s3.failures import Cause, Failure
from vhs.store.s3.stragglers import StragglerGuard
from vhs.store.s3.upload import Uploader


class Objects:
    """Reads and changes of objects under any key, valid or not. Thread-safe. Methods raise `Failure`."""

    def __init__(self, connection: Connection) -> None:
        self.etag_form = ETagForm.QUOTED
        self._connection = connection
        self._uploader = Uploader(connection)
        self._guard = StragglerGuard()

    def read(self, key: str, start: int = 0, length: int | None = None) -> Versioned | None:
        return self._guard.run(lambda: Download(self._connection, key, start, length, self._guard.note_step))

    def put(self, key: str, parts: Sequence[bytes]) -> None:
        self._uploader.upload(key, parts, {}, Attempts())

    def swap(self, key: str, data: bytes, expected: str | None) -> str | None:
        condition = {"IfNoneMatch": "*"} if expected is None else {"IfMatch": self._etag(expected)}
        attempts = Attempts()
        try:
            return self._uploader.upload(key, [data], condition, attempts)
        except Failure as failure:
            if failure.cause not in (Cause.CONDITION, Cause.NO_KEY):
                raise
        if attempts.last_failure is None:
            return None
        # An attempt that seemed to fail may be the very write that the last one lost to.
        current = self.read(key)
        return current.version if current is not None and current.data == data else None

    def remove(self, key: str, expected: str) -> bool:
        """Delete on a condition, which some stores ignore, and return whether the object is gone."""
        location, etag = self._connection.locate(key), self._etag(expected)
        try:
            self._connection.call(lambda client: client.delete_object(**location, IfMatch=etag))
        except Failure as failure:
            if failure.cause is Cause.CONDITION:
                return self.read(key, 0, 1) is None  # Some stores answer 412 for a missing key too.
            if failure.cause is not Cause.NO_KEY:
                raise
        return True

    def _etag(self, version: str) -> str:
        if not version:  # A store would take an empty If-Match for no condition.
            raise Failure(Cause.UNEXPECTED, "a read was answered without an ETag")
        return self.etag_form.spell(version)
