"""What is known of a store's conditional requests. Nothing is written to a store that has not passed a probe.

A repository can be moved to any store, so the probe that made it proves nothing about where it is now.
"""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from xxhash import xxh3_64_hexdigest

from vhs.errors import UnsupportedError, VhsError
from vhs.runtime.cancellation import GRACE_SECONDS, abandonable
from vhs.runtime.threads import start_thread
from vhs.store.protocol import Cache
from vhs.store.s3.connection import Connection
from vhs.store.s3.etags import ETagForm
from vhs.store.s3.objects import Objects
from vhs.store.s3.probes import PROBE_PREFIX, Later, UnsafeError, find_etag_form, removal_is_safe

# How long a probe counts. What answers at an address can be replaced.
TRUST_SECONDS = 3600

_WRITE = "write to"


class Conditions:
    """The results of probes. A pass is kept in `cache` for the host's other processes. Thread-safe."""

    def __init__(self, connection: Connection, objects: Objects) -> None:
        self.cache: Cache | None = None
        self._connection = connection
        self._objects = objects
        place = f"{connection.endpoint.route} {connection.address.bucket}"
        self._name = f"probes/{xxh3_64_hexdigest(place.encode())}"
        self._background: deque[threading.Thread] = deque(maxlen=8)  # Older ones have long ended.
        self._lock = threading.Lock()  # Held while probing. Guards changes to all that follows.
        self._passed_at = 0
        self._failure: VhsError | None = None
        self._can_remove: bool | None = None

    def require(self) -> None:
        """Return once the store is known to be safe, and `objects` sends ETags in its form."""
        if not _is_recent(self._passed_at):
            abandonable(lambda: self._ensure_probed(_WRITE, afresh=False))

    def probe_in_background(self) -> None:
        """Begin what `require` would wait for, and leave it to that to report a failure."""

        def run() -> None:
            with suppress(VhsError):
                self._ensure_probed(_WRITE, afresh=False)

        if not _is_recent(self._passed_at):
            self._start(run)

    def probe(self, action: str = _WRITE) -> None:
        """Probe now, whatever was known before. `action` is what an error says cannot be done."""
        abandonable(lambda: self._ensure_probed(action, afresh=True))

    def can_remove(self) -> bool:
        """Whether a conditional DELETE is safe too."""
        with self._lock:
            if self._can_remove is None:
                self._can_remove = removal_is_safe(self._connection, self._objects)
            return self._can_remove

    def finish(self) -> None:
        """Give a probe that nobody waits for a moment to delete its keys."""
        deadline = time.monotonic() + GRACE_SECONDS
        with suppress(IndexError):
            while True:
                self._background.popleft().join(max(0, deadline - time.monotonic()))

    def _start(self, step: Callable[[], None]) -> None:
        self._background.append(start_thread(step, "vhs-s3-probe"))

    def _ensure_probed(self, action: str, afresh: bool) -> None:
        earlier_failure = self._failure
        with self._lock:
            if not afresh and (_is_recent(self._passed_at) or self._load_pass()):
                return
            if self._failure and self._failure is not earlier_failure:
                # Threads that waited share the outcome, or each in turn would wait for a dead endpoint.
                raise type(self._failure)(str(self._failure))
            if afresh:
                self._passed_at = 0
                self._save_pass(b"")
            try:
                form = self._find_etag_form(action, None if afresh else self._start)
            except VhsError as error:
                self._failure = error
                raise
            self._accept(form, int(time.time()))
            self._save_pass(f"{form.name} {self._passed_at}".encode())

    def _find_etag_form(self, action: str, later: Later | None) -> ETagForm:
        connection = self._connection
        try:
            with connection.explaining("write under", PROBE_PREFIX):
                return find_etag_form(connection, later)
        except UnsafeError as flaw:
            raise UnsupportedError(
                f"cannot {action} {connection.address.url}: {connection.endpoint.name} {flaw}, so snapshots "
                "could be lost; use a store with conditional writes and strong consistency"
            ) from None

    def _accept(self, form: ETagForm, passed_at: int) -> None:
        self._objects.etag_form = form
        self._can_remove = None
        self._passed_at = passed_at  # Last, since `require` reads it without the lock.

    def _load_pass(self) -> bool:
        record = self.cache.read(self._name) if self.cache else None
        found = parse_pass(bytes(record or b""))
        if found is None or not _is_recent(found[1]):
            return False
        self._accept(*found)
        return True

    def _save_pass(self, record: bytes) -> None:
        if self.cache:
            self.cache.write(self._name, [record])


def parse_pass(record: bytes) -> tuple[ETagForm, int] | None:
    """The form of ETags that a probe found, and when it ran. Anything else counts as no record."""
    name, _, seconds = record.partition(b" ")
    form = ETagForm.__members__.get(name.decode("latin-1"))
    return (form, int(seconds)) if form and seconds.isdigit() and len(seconds) < 20 else None


def _is_recent(passed_at: int) -> bool:
    return 0 <= time.time() - passed_at < TRUST_SECONDS
