"""An open repository as the layers above see it: its store, its caches and its shared limits."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable
from contextlib import suppress

from xxhash import xxh3_64_hexdigest

from vhs import _core
from vhs.arguments.host_paths import state_folder
from vhs.cache.folder import CacheFolder
from vhs.cache.frames import FrameCache
from vhs.cache.memory import Recent
from vhs.format.config import Config
from vhs.format.control import Control
from vhs.format.layout import NAMES, PACKS, SNAPSHOTS
from vhs.format.pages import Interior, PageRef
from vhs.format.protection import Protection
from vhs.format.records import Frame
from vhs.runtime.pool import Budget, Pool
from vhs.runtime.spill import SpillingPool
from vhs.store import Store

MAX_DEFAULT_THREADS = 16
_REMOTE_REQUESTS = 24
_LOCAL_REQUESTS = 6
_UPLOAD_BYTES = 72 << 20
_DOWNLOAD_BYTES = 80 << 20
_RECENT_BYTES = 32 << 20
_RECENT_INTERIOR_BYTES = 16 << 20


class Context:
    """Shared by all of a repository's calls, on any thread.

    Tasks on `cpu` may wait for tasks on `io`, never the other way round, and none waits for its own pool.
    Uploads and downloads have a budget each, because they are given back by different pools.
    """

    def __init__(
        self, store: Store, config: Config, protection: Protection, cache: CacheFolder, threads: int | None
    ) -> None:
        self.store = store
        self.config = config
        self.protection = protection
        self.cache = cache
        # A copy of a repository has its ID but will not have the same packs, so the place counts too.
        self.scope = xxh3_64_hexdigest(config.id + os.fsencode(store.identity))
        self.frame_cache = FrameCache(cache, self.scope) if store.remote else None
        self.recent_frames: Recent[Frame, bytes] = Recent(_RECENT_BYTES, len)
        self.recent_interiors: Recent[PageRef, Interior] = Recent(_RECENT_INTERIOR_BYTES, Interior.footprint)
        threads = threads or min(len(os.sched_getaffinity(0)), MAX_DEFAULT_THREADS)
        self.cpu: Pool = SpillingPool(threads, "vhs-cpu", cache.path)
        self.io: Pool = SpillingPool(
            _REMOTE_REQUESTS if store.remote else _LOCAL_REQUESTS, "vhs-io", cache.path
        )
        self.uploads = Budget(_UPLOAD_BYTES)
        self.downloads = Budget(_DOWNLOAD_BYTES)
        self.last_control: Control | None = None  # As some call last read it.
        self.key_file: str | None = None  # Set on opening, if the key came from a file.
        self._per_thread = threading.local()

    def batch(self) -> _core.Batch:
        """This thread's working memory, which lasts as long as the thread."""
        batch: _core.Batch | None = getattr(self._per_thread, "batch", None)
        if batch is None:
            batch = self._per_thread.batch = _core.Batch()
        return batch

    def own_folders(self) -> list[str]:
        """Where vhs itself writes. A save leaves these out, and a restore leaves them alone."""
        self.cache.ensure()
        local = [] if self.store.remote else [self.store.location]
        return [self.cache.location, self.cache.path, *local, state_folder()]

    def own_inodes(self) -> list[tuple[int, int]]:
        """Those folders and the key file, which a rollback must not delete nor a snapshot pass on."""
        return _inodes([*self.own_folders(), self.key_file])

    def is_key_file(self, path: str) -> bool:
        return _is_any(path, _inodes([self.key_file]))

    def is_in_own_folder(self, path: str) -> bool:
        """Whether a path is one of those folders or lies in one, by whichever symlinks and bind mounts.

        The state folder may be shared with the user's own folders, so only vhs's parts of it count.
        """
        *folders, state = self.own_folders()
        folders += f"{state}/mounts", f"{state}/lowers"
        if not self.store.remote:
            folders += (f"{self.store.location}/{part}" for part in (PACKS, SNAPSHOTS, NAMES))
        path, inodes = os.path.realpath(path), _inodes(folders)
        if path == state or _is_any(path, _inodes([state])):
            return True
        while not (found := _is_any(path, inodes)) and path != "/":
            path = os.path.dirname(path)
        return found

    def close(self) -> None:
        self.cpu.close()
        self.io.close()
        self.store.close()


def _inodes(paths: Iterable[str | None]) -> list[tuple[int, int]]:
    inodes = []
    for path in filter(None, paths):
        # Any other failure stops the call, which could not tell these from the user's files.
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            status = os.stat(path)
            inodes.append((status.st_dev, status.st_ino))
    return inodes


def _is_any(path: str, inodes: list[tuple[int, int]]) -> bool:
    with suppress(OSError):  # Whoever uses the path reports it.
        return any(inode in inodes for inode in _inodes([path]))
    return False
