"""The `Store` protocol on an S3 bucket."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterable, Iterator, Sequence

from vhs.errors import UnsupportedError
from vhs.store.keys import check_key, check_length, is_key
from vhs.store.protocol import ObjectInfo, Versioned
from vhs.store.s3.address import parse_address
from vhs.store.s3.connection import Connection
from vhs.store.s3.deletion import Deleter
from vhs.store.s3.listing import list_objects
from vhs.store.s3.objects import Objects
from vhs.store.s3.probes import PROBE_PREFIX, find_unsafe_behaviour, removal_is_safe


class S3Store:
    """Implements `Store`. A version is an ETag.

    After `close`, calls raise `CancelledError`, and so do those that were waiting to retry. A forked child
    must open its own store, or it would share the parent's sockets.
    """

    remote = True

    def __init__(self, url: str) -> None:
        address = parse_address(url)
        self._connection = Connection(address)
        self._objects = Objects(self._connection)
        self._deleter = Deleter(self._connection)
        self._probe_lock = threading.Lock()
        self._can_remove: bool | None = None
        self.location = address.url
        self.identity = f"{self._connection.endpoint.identity} {address.url}"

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
        with self._connection.explaining("write", key):
            self._objects.put(key, parts)

    def swap(self, key: str, data: bytes, expected: str | None) -> str | None:
        check_key(key)
        with self._connection.explaining("write", key):
            return self._objects.swap(key, data, expected)

    def remove(self, key: str, expected: str) -> bool | None:
        check_key(key)
        with self._connection.explaining("delete", key):
            with self._probe_lock:
                if self._can_remove is None:
                    self._can_remove = removal_is_safe(self._connection, self._objects)
            return self._objects.remove(key, expected) if self._can_remove else None

    def delete(self, keys: Iterable[str]) -> None:
        keys = tuple(keys)
        for key in keys:
            check_key(key)
        self._deleter.delete(keys)

    def list(self, prefix: str, after: str = "") -> Iterator[ObjectInfo]:
        if not is_key(prefix + "x") and not is_key(prefix):
            return
        with self._connection.explaining("list", prefix):
            yield from (entry for entry in list_objects(self._connection, prefix, after) if is_key(entry.key))

    def prepare(self) -> None:
        with self._connection.explaining("create a repository at"):
            flaw = find_unsafe_behaviour(self._connection, self._objects)
        if flaw:
            raise UnsupportedError(
                f"cannot create a repository at {self.location}: {self._connection.endpoint.name} {flaw}, "
                "so snapshots could be lost; use a store with conditional writes and strong consistency"
            )

    def sweep(self, older_than: float) -> int:
        """An interrupted PUT leaves nothing, so only the keys of interrupted probes are left to delete."""
        cutoff = time.time() - older_than
        with self._connection.explaining("list", PROBE_PREFIX):
            stale = [
                entry
                for entry in list_objects(self._connection, PROBE_PREFIX, "")
                if entry.modified <= cutoff
            ]
        self._deleter.delete(entry.key for entry in stale)
        return sum(entry.size for entry in stale)

    def close(self) -> None:
        self._connection.close()
