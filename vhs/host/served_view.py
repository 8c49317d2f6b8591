"""One FUSE mount in the server, from its first request or the one after a kill, to its end."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from contextlib import suppress

from vhs.catalog.pins import unpin
from vhs.catalog.refs import Located
from vhs.catalog.roots import StoredRoot
from vhs.context import Repo
from vhs.errors import VhsError
from vhs.format.snapshots import SnapshotRecord
from vhs.mount.blocks.held_blocks import HeldBlocks
from vhs.mount.fuse import protocol
from vhs.mount.fuse.connection import Connection
from vhs.mount.service.orders import View
from vhs.mount.state.folder import MountState
from vhs.mount.views.handles import PathOpener
from vhs.mount.views.image_view import ImageView
from vhs.mount.views.prefetch import ReadHistory, prefetch
from vhs.mount.views.snapshot_view import SnapshotView
from vhs.runtime.messages import printable, warn
from vhs.runtime.threads import start_thread

# Each mount has its own, so one that waits for its store, or reads greedily, takes none from another.
_LOCAL_THREADS, _REMOTE_THREADS = 4, 24
# The history is also stored this long after the start, since a host may vanish without unmounting.
_RESUME_SECONDS = 30.0
_HISTORY_SECONDS = 3.0


class ServedView:
    """A view on its FUSE descriptor. A `resumed` one asks nothing of its store until the kernel does."""

    def __init__(self, repo: Repo, orders: View, files: Mapping[str, int], resumed: bool) -> None:
        self._repo, self._orders = repo, orders
        self._state = MountState(orders.directory, orders.folder)
        # After a kill, what is read is no longer what a resume reads first.
        self._history = ReadHistory(repo, [] if resumed else orders.resumed_from)
        self._images: dict[int, HeldBlocks] = {}
        try:
            self._view = view = self._open_view(files)
            # Even a new mount may have been answered for by a server that was killed before it could say so.
            view.nodes.expect_unknown_links()
            if not resumed:
                # Refuse what cannot be read at all.
                view.nodes.reader.read(lambda _: view.nodes.get(protocol.ROOT))
                if repo.store.remote:
                    view.frames.in_background(lambda: prefetch(self._history.load(), view.nodes, view.frames))
            self._connection = Connection(files["device"], view.handlers(), self._report)
            view.drop_cached = self._connection.drop_cached
            view.wait_out_outages(orders.outage_wait_ns / 1e9, self._connection.has_ended)
            self._connection.start(_REMOTE_THREADS if repo.store.remote else _LOCAL_THREADS)
        except BaseException:
            self._close_images()
            raise

    def _open_view(self, files: Mapping[str, int]) -> SnapshotView:
        orders, repo = self._orders, self._repo
        identity, placement = map(bytes.fromhex, (orders.identity, orders.placement))
        snapshot = SnapshotRecord.decode(identity, placement, repo.protection, "the snapshot")
        located = Located(snapshot=snapshot, holder=StoredRoot(key=orders.holder))
        idmap = [(saved, shown, count) for saved, shown, count in orders.idmap]
        if not orders.images:
            opener = PathOpener(orders.directory, orders.namespace) if orders.under_overlay else None
            return SnapshotView(repo, located, self._history, opener, idmap)
        # By descriptor, since a quota's file system is mounted only in the caller's namespace.
        self._state.data = f"/proc/self/fd/{files['data']}"
        for number in orders.images:
            self._images[number] = HeldBlocks(self._state.image(number), files[f"held-{number}"])
        return ImageView(repo, located, self._history, self._images, idmap)

    def _report(self, error: Exception) -> None:
        warn(f"{printable(self._orders.directory)}: {type(error).__name__}: {error}")

    def run(self, dropped: threading.Event) -> None:
        for seconds in (_RESUME_SECONDS, None):
            self._connection.ended.wait(seconds)
            if self._orders.may_write_to_store:
                with suppress(VhsError):  # An unmount waits for this, and the store may be stalled.
                    start_thread(self._history.store, "vhs-history").join(_HISTORY_SECONDS)
        with suppress(OSError, VhsError):
            self._view.finish()
        self._view.nodes.close()
        self._close_images()

    def _close_images(self) -> None:
        while self._images:
            self._images.popitem()[1].close()

    def release(self) -> None:
        """Release a read-only mount after a plain `umount`. After `vhs unmount` its folder is gone."""
        if not (self._orders.images or self._orders.under_overlay):
            with suppress(VhsError, OSError), self._state.locked(lambda: None) as exists:
                if exists:
                    if (record := self._state.read()) and record.pin:
                        unpin(self._repo, record.pin)
                    self._state.remove()
