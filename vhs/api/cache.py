"""`cache info`, `warm` and `clear`."""

from __future__ import annotations

import threading

from vhs.api.base import Ref, RepositoryBase, ref_text
from vhs.results import CacheInfo, Cleared, Warmed
from vhs.runtime.job import OnProgress


class CacheMethods(RepositoryBase):
    def cache_info(self) -> CacheInfo:
        """Where this host's cache is, and how full."""
        from vhs.cache.info import cache_info

        return cache_info(self._host.cache)

    def cache_warm(
        self, ref: Ref, *, progress: OnProgress = None, cancel: threading.Event | None = None
    ) -> Warmed:
        """Fetch a snapshot into the host cache, so that restoring it or its children need not."""
        from vhs.restore.warm import warm

        with self._call(progress, cancel) as call:
            return warm(call, ref_text(ref))

    def cache_clear(self) -> Cleared:
        """Empty the host cache, for all repositories. Running calls carry on."""
        self._host.frames.clear()
        self._host.interiors.clear()
        return Cleared(bytes_freed=self._host.cache.clear())
