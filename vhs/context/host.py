"""The threads, budgets and caches that all of a process's repositories can share."""

from __future__ import annotations

import os
import threading

from vhs import _core
from vhs.arguments.checks import whole_number
from vhs.cache.folder import CacheFolder
from vhs.cache.memory import STALE_SECONDS, Recent
from vhs.format.pages import Interior, PageRef
from vhs.format.records import Frame
from vhs.runtime.pool import Budget, Pool
from vhs.runtime.spill import SpillingPool

_MAX_DEFAULT_THREADS = 16
_MAX_THREADS = 256
_UPLOAD_BYTES = 72 << 20
_DOWNLOAD_BYTES = 80 << 20
_FRAME_BYTES = 32 << 20
_INTERIOR_BYTES = 16 << 20
_MANIFEST_BYTES, _ROW_BYTES = 64 << 20, 128


class Host:
    """This host's resources, which any thread may use. Its threads end when the last of its users has left.

    Uploads and downloads have a budget each, because they are given back by different pools. What was
    decoded is kept under its repository's scope, so that no other repository can see or spoil it.
    """

    def __init__(self, cache: CacheFolder, threads: int | None = None) -> None:
        if threads is None:
            threads = min(len(os.sched_getaffinity(0)), _MAX_DEFAULT_THREADS)
        whole_number(threads, "the number of threads", 1, _MAX_THREADS)
        self.cache = cache
        self.cpu: Pool = SpillingPool(threads, "vhs-cpu", cache.path)
        self.uploads = Budget(_UPLOAD_BYTES)
        self.downloads = Budget(_DOWNLOAD_BYTES)
        self.frames: Recent[tuple[str, Frame], bytes] = Recent(_FRAME_BYTES, len, STALE_SECONDS)
        self.interiors: Recent[tuple[str, PageRef], Interior] = Recent(
            _INTERIOR_BYTES, Interior.footprint, STALE_SECONDS
        )
        # Whole manifests that mounts keep being compared with, by their content, each with its runs.
        self.manifests: Recent[tuple[str, bytes], tuple[_core.Table, dict[bytes, list[PageRef]]]] = Recent(
            _MANIFEST_BYTES, lambda held: _ROW_BYTES * (len(held[0]) + held[0].extent_count())
        )
        self._per_thread = threading.local()
        self._users: set[int] = set()

    def batch(self) -> _core.Batch:
        """Give this thread's working memory, which lasts as long as the thread."""
        batch: _core.Batch | None = getattr(self._per_thread, "batch", None)
        if batch is None:
            batch = self._per_thread.batch = _core.Batch()
        return batch

    def apart(self) -> Host:
        """Give a host with the same threads and folder, for a store that must hold no budget here."""
        other = Host(self.cache, 1)
        other.cpu, other._users = self.cpu, self._users
        return other

    def beside(self) -> Host:
        """Give a host with the same caches, for a store whose stalls must hold up no other's calls."""
        other = Host(self.cache, self.cpu.size)
        other.frames, other.interiors, other.manifests = self.frames, self.interiors, self.manifests
        return other

    def join(self, user: object) -> None:
        self._users.add(id(user))

    def leave(self, user: object) -> None:
        self._users.discard(id(user))
        if not self._users:
            self.cpu.close()
