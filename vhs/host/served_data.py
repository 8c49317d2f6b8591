"""One data layer in the server, from its first request or the one after a kill, to its end."""

from __future__ import annotations

import threading

from vhs.context import Repo
from vhs.mount.data.view import DataView
from vhs.mount.fuse.connection import Connection
from vhs.mount.overlay.lower import users_of
from vhs.mount.service.orders import View
from vhs.mount.views.outages import OutageWait
from vhs.mount.views.prefetch import Reads
from vhs.runtime.messages import printable, warn

# All of a repository's trees share them, and each read that waits for the store has one.
_LOCAL_THREADS, _REMOTE_THREADS = 32, 256
_TRIM_SECONDS = 2.0


class ServedData:
    def __init__(self, repo: Repo, orders: View, device: int, reads: Reads) -> None:
        self._where = printable(repo.store.location)
        self._view = view = DataView(repo, orders.directory, users_of(orders.folder), orders.salt, reads)
        self._connection = Connection(device, self._report, view.objects.serve)
        view.wait_out_outages(OutageWait(orders.outage_wait_ns / 1e9, self._connection.has_ended))
        self._connection.start(view.handlers(), _REMOTE_THREADS if repo.store.remote else _LOCAL_THREADS)

    def _report(self, error: Exception) -> None:
        warn(f"the trees of {self._where}: {type(error).__name__}: {error}")

    def run(self, dropped: threading.Event) -> None:
        self._view.learn_ahead(self._connection.ended.is_set)
        while not self._connection.ended.wait(_TRIM_SECONDS):
            self._view.trim()
        self._view.close()

    def release(self) -> None:
        pass
