"""Checking a repository."""

from __future__ import annotations

import threading

from vhs.facade.base import OnProgress, Ref, RepositoryBase, ref_text
from vhs.results import Verification
from vhs.runtime.job import Job


class Maintenance(RepositoryBase):
    def verify(
        self,
        ref: Ref | None = None,
        *,
        read_data: bool = False,
        progress: OnProgress = None,
        cancel: threading.Event | None = None,
    ) -> Verification:
        """Check one snapshot or all: their manifests and packs, and with `read_data` every stored byte.

        Damage raises `DamagedError`, and is recorded so that later saves do not reuse it.
        """
        from vhs.lifecycle.verify import verify

        with self._call() as context:
            return verify(context, Job(progress, cancel), None if ref is None else ref_text(ref), read_data)
