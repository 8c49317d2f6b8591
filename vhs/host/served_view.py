"""One FUSE mount in the server, from its first request or the one after a kill, to its end."""

from __future__ import annotations

import threading
import time
from collections.abc import Mapping
from contextlib import suppress

from vhs.catalog.pins import unpin
from vhs.context import Repo
from vhs.errors import VhsError
from vhs.mount.blocks.held_blocks import HeldBlocks
from vhs.mount.erofs import bases
from vhs.mount.fuse import protocol
from vhs.mount.fuse.connection import Connection
from vhs.mount.overlay import lower
from vhs.mount.service.orders import View
from vhs.mount.state.folder import MountState
from vhs.mount.views.handles import PathOpener
from vhs.mount.views.image_view import ImageView
from vhs.mount.views.outages import OutageWait
from vhs.mount.views.prefetch import RESUME_SECONDS, Part, ReadHistory, Reads, prefetch
from vhs.mount.views.snapshot_view import SnapshotView
from vhs.runtime.messages import printable, warn
from vhs.snapshot.reader import Reader

# Each mount has its own, so one that waits for its store, or reads greedily, takes none from another.
_LOCAL_THREADS, _REMOTE_THREADS = 4, 24
_LULL_SECONDS = 0.5


class ServedView:
    """A view on its FUSE descriptor. A `resumed` one asks nothing of its store until the kernel does."""

    def __init__(
        self, repo: Repo, orders: View, files: Mapping[str, int], resumed: bool, shared_reads: Reads
    ) -> None:
        self._repo, self._orders, self._shared_reads = repo, orders, shared_reads
        self._state = MountState(orders.directory, orders.folder)
        # After a kill, what is read is no longer what a resume reads first.
        self._history = ReadHistory(repo, [] if resumed else orders.resumed_from)
        self._reads = Reads()
        self._wants_base = orders.wants_base and not resumed
        self._images: dict[int, HeldBlocks] = {}
        try:
            self._view = view = self._open_view(files)
            if orders.backing or orders.has_read_only:
                view.answer_opens(dict(orders.backing))
            # Even a new mount may have been answered for by a server that was killed before it could say so.
            view.nodes.expect_unknown_links()
            if not resumed:
                # Refuse what cannot be read at all.
                view.nodes.reader.read(lambda _: view.nodes.get(protocol.ROOT))
                if repo.store.remote:
                    view.frames.in_background(
                        lambda: prefetch(self._history.load(), view.nodes.reader, view.frames)
                    )
            self._connection = Connection(files["device"], self._report)
            view.drop_cached = self._connection.drop_cached
            view.wait_out_outages(OutageWait(orders.outage_wait_ns / 1e9, self._connection.has_ended))
            self._connection.start(view.handlers(), _REMOTE_THREADS if repo.store.remote else _LOCAL_THREADS)
        except BaseException:
            self._close_images()
            raise

    def _open_view(self, files: Mapping[str, int]) -> SnapshotView:
        orders, repo = self._orders, self._repo
        located = orders.located(repo)
        idmap = [(saved, shown, count) for saved, shown, count in orders.idmap]
        if not orders.images:
            opener = PathOpener(orders.directory, orders.namespace) if orders.under_overlay else None
            return SnapshotView(repo, located, self._reads, opener, idmap)
        # By descriptor, since a quota's file system is mounted only in the caller's namespace.
        self._state.data = f"/proc/self/fd/{files['data']}"
        for number in orders.images:
            self._images[number] = HeldBlocks(self._state.image(number), files[f"held-{number}"])
        return ImageView(repo, located, self._reads, self._images, idmap)

    def _make_base(self) -> None:
        """Leave the snapshot's image in the cache, for the next mount of it or of a sibling."""
        frames, idmap = self._view.frames, self._view.idmap
        reader = Reader(frames.call, self._view.nodes.reader.located, frames)
        reader.read(lambda cursor: bases.make(self._repo, cursor, idmap))

    def _report(self, error: Exception) -> None:
        warn(f"{printable(self._orders.directory)}: {type(error).__name__}: {error}")

    def run(self, dropped: threading.Event) -> None:
        resumed_by = time.monotonic() + RESUME_SECONDS
        # Making it takes the GIL from the answers that a starting sandbox waits for.
        if self._wants_base and self._connection.await_lull(_LULL_SECONDS, resumed_by):
            self._view.frames.in_background(self._make_base)
        for seconds in (resumed_by - time.monotonic(), None):
            self._connection.ended.wait(seconds)
            if self._orders.may_write_to_store:
                self._history.store_soon(self._parts_read())
        with suppress(OSError, VhsError):
            self._view.finish()
        self._view.nodes.close()
        self._close_images()

    def _parts_read(self) -> list[Part]:
        """List what any mount has read of the images that this one shares, and what it has read itself."""
        keys = {bytes.fromhex(alias): bytes.fromhex(key) for alias, key in self._orders.aliases}
        shared = [(keys[alias], part) for alias, part in self._shared_reads.parts() if alias in keys]
        return shared + self._reads.parts()

    def hand_down(self, root: str) -> None:
        if self._orders.may_write_to_store:
            self._history.hand_down(root, self._parts_read())

    def _close_images(self) -> None:
        while self._images:
            self._images.popitem()[1].close()

    def release(self) -> None:
        """Release a read-only mount after a plain `umount`. After `vhs unmount` its folder is gone."""
        if not (self._orders.images or self._orders.under_overlay):
            with suppress(VhsError, OSError), self._state.locked(lambda: None) as exists:
                record = self._state.read() if exists else None
                if exists and not (record and record.writable):
                    if record and record.shared:
                        lower.leave(self._state, record)
                    if record and record.pin:
                        unpin(self._repo, record.pin)
                    self._state.remove()
