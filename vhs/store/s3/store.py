"""The `Store` protocol on an S3 bucket."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Sequence

from vhs.errors import StoreUnavailableError
from vhs.runtime.cancellation import abandonable
from vhs.store.keys import check_key, check_length, is_key
from vhs.store.protocol import Cache, ObjectInfo, Store, Versioned
from vhs.store.s3.address import parse_address
from vhs.store.s3.conditions import Conditions
from vhs.store.s3.connection import Connection
from vhs.store.s3.deletion import Deleter
from vhs.store.s3.listing import list_objects
from vhs.store.s3.objects import Objects
from vhs.store.s3.probes import PROBE_PREFIX
from vhs.store.s3.refusals import Refusals

# One refusal can look wrong and be right, if other writers made the object and removed it again.
_WRONG_REFUSALS_TO_PROBE = 2
_WRONG_REFUSALS_TO_FAIL = 8
# Added to any grace. A probe whose key is swept from under it would blame the store.
_PROBE_SECONDS = 30


class S3Store(Store):
    """Objects under a prefix of a bucket. A version is an ETag, as `version_of` normalises it.

    After `close`, calls raise `CancelledError`, and so do those that were waiting to retry. A forked child
    must open its own store, or it would share the parent's sockets.
    """

    remote = True

    def __init__(self, url: str) -> None:
        address = parse_address(url)
        self._connection = Connection(address)
        self._objects = Objects(self._connection)
        self._deleter = Deleter(self._connection)
        self._conditions = Conditions(self._connection, self._objects)
        self._refusals = Refusals(self._objects.read)
        self.location = address.url

    @property
    def identity(self) -> str:
        return self._connection.identity

    def read(self, key: str) -> Versioned | None:
        check_key(key)
        with self._connection.explaining("read", key):
            return self._objects.read(key)

    def read_range(self, key: str, start: int, length: int) -> bytes | None:
        check_key(key)
        check_length(length)
        with self._connection.explaining("read", key):
            found = self._objects.read(key, start, length)
        return None if found is None else found.data

    def put(self, key: str, parts: Sequence[bytes]) -> None:
        check_key(key)
        self._conditions.require()
        with self._connection.explaining("write", key):
            self._objects.put(key, parts)

    def swap(self, key: str, data: bytes, expected: str | None) -> str | None:
        check_key(key)
        self._conditions.require()
        with self._connection.explaining("write", key):
            version = self._objects.swap(key, data, expected)
            self._note_outcome(key, expected, version is not None)
        return version

    def remove(self, key: str, expected: str) -> bool | None:
        check_key(key)
        self._conditions.require()
        with self._connection.explaining("delete", key):
            if not self._conditions.can_remove():
                return None
            is_gone = self._objects.remove(key, expected)
            self._note_outcome(key, expected, is_gone)
        return is_gone

    def delete(self, keys: Iterable[str]) -> None:
        keys = tuple(keys)
        for key in keys:
            check_key(key)
        if keys:
            self._conditions.require()
            self._deleter.delete(keys)

    def list(self, prefix: str, after: str = "") -> Iterator[ObjectInfo]:
        if not is_key(prefix + "x") and not is_key(prefix):
            return
        with self._connection.explaining("list", prefix):
            yield from (entry for entry in list_objects(self._connection, prefix, after) if is_key(entry.key))

    def use_cache(self, cache: Cache) -> None:
        self._conditions.cache = cache

    def expect_writes(self) -> None:
        self._conditions.probe_in_background()

    def prepare(self) -> None:
        self._conditions.probe("create a repository at")

    def sweep(self, older_than: float) -> int:
        """Delete the keys of interrupted probes. An interrupted PUT leaves nothing."""
        self._conditions.require()
        cutoff = time.time() - older_than - _PROBE_SECONDS
        with self._connection.explaining("list", PROBE_PREFIX):
            entries = list_objects(self._connection, PROBE_PREFIX, "")
            stale = [entry for entry in entries if entry.modified <= cutoff]
        self._deleter.delete(entry.key for entry in stale)
        return sum(entry.size for entry in stale)

    def close(self) -> None:
        self._conditions.finish()
        self._connection.close()

    def _note_outcome(self, key: str, expected: str | None, was_accepted: bool) -> None:
        """Keep callers from trying for ever against a store that refuses what it should accept."""
        if was_accepted:
            self._refusals.clear(key)
            return
        wrong = self._refusals.count_wrong(key, expected)
        if wrong >= _WRONG_REFUSALS_TO_FAIL:
            self._refusals.clear(key)
            raise StoreUnavailableError(
                f"cannot change {self.location}/{key}: {self._connection.endpoint.name} keeps refusing a "
                "condition that its own reads show to hold; check for a proxy that caches or changes ETags"
            )
        if wrong == _WRONG_REFUSALS_TO_PROBE:
            self._conditions.probe()  # It may have come to want another form of ETag.
        if wrong:
            abandonable(lambda: self._connection.pause(wrong))
