"""The writer of packs, which uploads each while the next one fills."""

from __future__ import annotations

import threading
from collections.abc import Callable

from vhs.context import Repo
from vhs.format import frames, packs
from vhs.format.layout import pack_id, pack_key
from vhs.format.records import Frame
from vhs.runtime import counters
from vhs.runtime.job import Tasks

PACK_SIZE = 8 << 20

_Filling = list[tuple[Frame, int, bytes]]


class PackWriter:
    """A sink for frames from any thread but the I/O pool's. They are durable once `uploads` is waited for."""

    def __init__(
        self,
        repo: Repo,
        uploads: Tasks,
        writer: bytes,
        level: int,
        before_full_pack: Callable[[], None] | None = None,
    ) -> None:
        self._before_full_pack = before_full_pack  # Runs on the I/O pool, before a full pack's upload.
        self._repo = repo
        self._uploads = uploads
        self._writer = writer
        self._level = level
        self._lock = threading.Lock()  # Guards all that follows.
        self._filling: _Filling = []
        self._size = 0
        self._serial = 0
        self.bytes_stored = 0

    def add(self, plain: bytes | memoryview, kind: int) -> Frame:
        """Compress a frame and say where it will be. Waits while too much is still to be uploaded."""
        return self.add_compressed(frames.compress(plain, self._level), len(plain), kind)

    def add_compressed(self, data: bytes, plain_length: int, kind: int) -> Frame:
        with self._lock:
            pack = pack_id(self._writer, self._serial)
            # Now, while it is in the CPU's cache, and so that a pack is never in memory twice.
            stored = self._repo.protection.seal(data, pack_key(pack), self._size)
            frame = Frame(pack, self._size, len(stored), plain_length)
            self._filling.append((frame, kind, stored))
            self._size += len(stored)
            full = self._take() if self._size >= PACK_SIZE else None
        if full:
            self._start_upload(full)
        return frame

    def flush(self) -> None:
        """Start uploading the last pack."""
        with self._lock:
            rest = self._take()
        if rest:
            self._start_upload(rest)

    def _take(self) -> _Filling:
        taken, self._filling, self._size = self._filling, [], 0
        self._serial += 1
        return taken

    def _start_upload(self, filling: _Filling) -> None:
        size = sum(frame.stored for frame, _, _ in filling)
        budget = self._repo.host.uploads
        budget.take(size, self._uploads.check)
        self._uploads.start(self._repo.io, lambda: self._upload(filling), lambda: budget.give_back(size))

    def _upload(self, filling: _Filling) -> None:
        if self._before_full_pack and sum(frame.stored for frame, _, _ in filling) >= PACK_SIZE:
            self._before_full_pack()
        parts = packs.assemble(filling, self._repo.protection)
        self._repo.store.put(pack_key(filling[0][0].pack), parts)
        counters.count(counters.BYTES_STORED, size := sum(map(len, parts)))
        with self._lock:
            self.bytes_stored += size
        if cache := self._repo.frame_cache:
            cache.add((frame, part) for (frame, _, _), part in zip(filling, parts, strict=False))
