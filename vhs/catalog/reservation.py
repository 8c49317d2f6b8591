"""Reservations, by which a slow or retrying writer asks gc to spare its packs, and shows that it is alive.

They only save retries. Safety rests on intents, so a reservation may be lost or deleted at any moment.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Self

from vhs.catalog.publish import new_writer_id
from vhs.catalog.roots import StoredRoot, update_root
from vhs.context import Repo
from vhs.errors import VhsError
from vhs.format import layout
from vhs.format.roots import Intent, Root
from vhs.runtime.cancellation import in_this_scope
from vhs.runtime.threads import start_thread

HEARTBEAT_SECONDS = 2.5


class Reservation:
    """One writer's reservation, unwritten until any thread calls `hold`. Leave the block after the commit."""

    def __init__(self, repo: Repo) -> None:
        self.writer = new_writer_id()
        self._repo = repo
        self._lock = threading.Lock()  # Guards all that follows.
        self._seen = StoredRoot(key=layout.WRITERS + self.writer.hex())
        self._packs: frozenset[bytes] = frozenset()
        self._heartbeat: threading.Thread | None = None
        self._ended = threading.Event()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._ended.set()
        if self._heartbeat:
            self._heartbeat.join()
        if self._seen.version:
            with suppress(VhsError):  # gc clears one that stays, or that a late write brings back.
                self._repo.store.delete([self._seen.key])

    def hold(self, packs: Iterable[bytes] = ()) -> None:
        """Reserve these packs, and every pack of this writer."""
        with self._lock:
            if self._heartbeat and self._packs.issuperset(packs := frozenset(packs)):
                return
            self._packs = self._packs.union(packs)
            self._write()
            if not self._heartbeat:
                self._heartbeat = start_thread(in_this_scope(self._beat), "vhs-reservation")

    def _beat(self) -> None:
        while not self._ended.wait(HEARTBEAT_SECONDS):
            with self._lock, suppress(VhsError):
                self._write()

    def _write(self) -> None:
        root = Root(intents=(Intent(writer=self.writer, time_ns=time.time_ns(), packs=self._packs),))
        self._seen = update_root(self._repo, self._seen, lambda _: root.replace())
