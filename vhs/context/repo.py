"""An open repository, as the layers above see it."""

from __future__ import annotations

import os

from xxhash import xxh3_64_hexdigest

from vhs.cache.frames import FrameCache
from vhs.context.host import Host
from vhs.context.own_paths import OwnPaths
from vhs.format.config import Config
from vhs.format.control import Control
from vhs.format.protection import Protection
from vhs.runtime.pool import Pool
from vhs.runtime.spill import SpillingPool
from vhs.store import Store

_REMOTE_REQUESTS = 24
_LOCAL_REQUESTS = 6


class Repo:
    """A store with its keys, shared by all calls on it, on any thread.

    Its requests have a pool of their own, so that a stalled store takes no thread from another. Tasks on
    the host's `cpu` may wait for tasks on `io`, never the other way round, and none waits for its own pool.
    """

    def __init__(self, host: Host, store: Store, config: Config, protection: Protection) -> None:
        self.host = host
        self.store = store
        self.config = config
        self.protection = protection
        # A copy of a repository has its ID but will not have the same packs, so the place counts too.
        self.scope = xxh3_64_hexdigest(config.id + os.fsencode(store.identity))
        self.frame_cache = FrameCache(host.cache, self.scope) if store.remote else None
        requests = _REMOTE_REQUESTS if store.remote else _LOCAL_REQUESTS
        self.io: Pool = SpillingPool(requests, "vhs-io", host.cache.path)
        self.own = OwnPaths(host.cache, None if store.remote else store.location)
        self.last_control: Control | None = None  # As some call last read it.

    def close(self) -> None:
        self.io.close()
        self.store.close()
