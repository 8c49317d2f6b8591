"""Probes of how a store treats conditional requests, since some accept and ignore them.

A probe works on keys of its own, which no valid key can equal, and deletes them if it has the right to.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress

from vhs.errors import VhsError
from vhs.runtime.job import Job, Tasks
from vhs.runtime.pool import Pool
from vhs.store.s3.connection import Connection
from vhs.store.s3.deletion import Deleter
from vhs.store.s3.etags import ETagForm
from vhs.store.s3.failures import Cause, Failure
from vhs.store.s3.listing import list_objects
from vhs.store.s3.objects import Objects

PROBE_PREFIX = ".probe/"

_NO_SUCH_VERSION = '"' + "0" * 32 + '"'

Later = Callable[[Callable[[], None]], None]  # Runs a step without waiting for it.


class UnsafeError(Exception):
    """What rules a store out, as a phrase that follows its name. It never leaves this package."""


def find_etag_form(connection: Connection, later: Later | None) -> ETagForm:
    """Return the form of ETags with which the store's conditions hold, or raise `UnsafeError`.

    It takes five round trips, or four if the last DELETE can be handed to `later`. The two trials
    run together on a key each, since some stores make writers of one key wait long for each other.
    """
    try:
        with closing(Pool(1, "vhs-s3-probe")) as pool, Tasks(Job(detached=True)) as tasks:
            tasks.start(pool, lambda: _try_creating(connection))
            try:
                return _try_swapping(connection, later)
            finally:
                tasks.wait()  # Of two flaws, always the same one is named.
    except Failure as failure:
        if failure.cause is not Cause.REJECTED:
            raise
        raise UnsafeError(f"rejects conditional writes ({failure.detail})") from None


def _try_creating(connection: Connection) -> None:
    objects, key, data = Objects(connection), _fresh_key(), _nonce()
    with _deleting_afterwards(connection, key):
        _create(objects, key, data)
        if objects.swap(key, data + _nonce(), None) is not None:
            raise UnsafeError("ignores If-None-Match on writes")
        if [(entry.key, entry.size) for entry in list_objects(connection, key, "")] != [(key, len(data))]:
            raise UnsafeError("does not list an object as soon as it is written, with its size")


def _try_swapping(connection: Connection, later: Later | None) -> ETagForm:
    objects, key, data = Objects(connection), _fresh_key(), _nonce()
    with _deleting_afterwards(connection, key, later):
        first = _create(objects, key, _nonce())
        second = _swap_in_any_form(objects, key, data, first)
        # A form of ETag may have been accepted only because the store passes over what it cannot parse.
        if objects.swap(key, _nonce(), first) is not None:
            raise UnsafeError("ignores If-Match on writes")
        if objects.read(key) != (data, second):
            raise UnsafeError("does not return the bytes and the ETag that were last written")
    return objects.etag_form


def _create(objects: Objects, key: str, data: bytes) -> str:
    version = objects.swap(key, data, None)
    if version is None:
        raise UnsafeError("refuses If-None-Match on a key that is free")
    return version


def _swap_in_any_form(objects: Objects, key: str, data: bytes, expected: str) -> str:
    """Swap, and return the new version. Leave `objects` with the first form of ETag that is accepted."""
    flaw = "refuses If-Match with the right ETag"
    for form in ETagForm:
        objects.etag_form = form
        try:
            if version := objects.swap(key, data, expected):
                return version
        except Failure as failure:
            if failure.cause is not Cause.REJECTED:
                raise
            flaw = f"rejects conditional writes ({failure.detail})"
    raise UnsafeError(flaw)


def removal_is_safe(connection: Connection, objects: Objects) -> bool:
    """Whether DELETE honours If-Match, and a swap cannot then bring the object back."""
    key = _fresh_key()
    try:
        # First, so that credentials which cannot delete find out before they leave an object behind.
        objects.remove(key, _NO_SUCH_VERSION)
        with _deleting_afterwards(connection, key):
            version = objects.swap(key, _nonce(), None)
            return (
                version is not None
                and not objects.remove(key, _NO_SUCH_VERSION)
                and objects.remove(key, version)
                and objects.swap(key, _nonce(), version) is None
                and objects.read(key) is None
            )
    except Failure as failure:
        if failure.cause not in (Cause.REJECTED, Cause.NO_RIGHT):
            raise
        return False


@contextmanager
def _deleting_afterwards(connection: Connection, key: str, later: Later | None = None) -> Iterator[None]:
    """Delete `key` after the block. A `Failure` leaves it to `sweep`, not to wait for a dead store twice."""
    try:
        yield
    except UnsafeError:
        _delete(connection, key)
        raise
    if later:
        later(lambda: _delete(connection, key))
    else:
        _delete(connection, key)


def _delete(connection: Connection, key: str) -> None:
    with suppress(VhsError):
        Deleter(connection).delete([key])


def _fresh_key() -> str:
    return PROBE_PREFIX + os.urandom(16).hex()


def _nonce() -> bytes:
    return os.urandom(16)
