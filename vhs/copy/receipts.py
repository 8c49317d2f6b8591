"""Receipts, one for each pack that a copy has filled, by which any host can resume that copy."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from functools import partial
from itertools import islice

from vhs.context import Call
from vhs.errors import DamagedError, VhsError
from vhs.format import layout
from vhs.format.control import Control
from vhs.format.receipts import Receipt, Row
from vhs.format.records import Frame
from vhs.format.redaction import Ranges
from vhs.packs.chunk_sets import Chunk, Holdings, is_whole
from vhs.runtime.job import Tasks

_WORTH_LOOKING = 1 << 20
_LISTED = 20_000


class Receipts:
    """The receipts of one attempt at a copy, for its own thread. `control` is its stamp."""

    def __init__(self, call: Call, uploads: Tasks, control: Control) -> None:
        self._call = call
        self._store, self._protection = call.repo.store, call.repo.protection
        self._uploads = uploads
        self._control = control
        self._pack = b""
        self._frames: dict[Frame, list[Row]] = {}
        self._written: list[bytes] = []
        self._read: list[bytes] = []

    def note(self, frame: Frame, chunks: dict[Chunk, Ranges]) -> None:
        """Record a frame. The receipt of a pack is written once the next pack has begun."""
        if frame.pack != self._pack:
            if self._frames:
                receipt = Receipt(stamp=self._control.epoch, frames=self._frames)
                self._uploads.start(self._call.repo.io, partial(self._write, self._pack, receipt))
                self._written.append(self._pack)
            self._pack, self._frames = frame.pack, {}
        self._frames[frame] = [chunk for chunk, readable in chunks.items() if is_whole(chunk, readable)]

    def _write(self, pack: bytes, receipt: Receipt) -> None:
        key = layout.receipt_key(pack)
        self._store.put(key, [self._protection.seal(receipt.encode(), key)])

    def offer(self, banned: Collection[bytes], holdings: Holdings, lacking: int) -> set[bytes]:
        """Add the chunks of other copies' packs to `holdings`, and return those packs."""
        if lacking < _WORTH_LOOKING:
            return set()
        packs = []
        for item in sorted(
            islice(self._store.list(layout.RECEIPTS), _LISTED), key=lambda item: -item.modified
        ):
            pack = layout.pack_of(item.key, layout.RECEIPTS)
            if pack and pack not in banned and (lacking := lacking - item.size) > 0:
                packs.append(pack)
        for pack, receipt in zip(packs, self._call.map_io(self._usable, packs), strict=True):
            if receipt:
                self._read.append(pack)
                for frame, rows in receipt.frames.items():
                    for row in rows:
                        holdings.add(frame, Chunk(*row), ((0, row[1]),))
        return set(self._read)

    def _usable(self, pack: bytes) -> Receipt | None:
        # A pack that was uploaded after the horizon, and is on no list, was not doomed at our stamp.
        key, store = layout.receipt_key(pack), self._store
        with suppress(DamagedError):
            if stored := store.read(key):
                receipt = Receipt.decode(pack, bytes(self._protection.unseal(stored.data, key)), key)
                # The receipt may have arrived without its pack.
                if receipt.stamp >= self._control.horizon and store.read_range(layout.pack_key(pack), 0, 1):
                    return receipt
        return None

    def discard(self, committed: Collection[bytes]) -> None:
        """Delete spent receipts, once a root holds the packs `committed`. gc clears what this does not."""
        packs = [*self._written, *(pack for pack in self._read if pack in committed)]
        if packs:
            with suppress(VhsError):
                self._store.delete(map(layout.receipt_key, packs))
