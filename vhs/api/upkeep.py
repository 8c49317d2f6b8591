"""`copy`, `gc` and `verify`."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from contextlib import ExitStack

from vhs.api.base import Location, Ref, RepositoryBase, ref_text
from vhs.arguments.checks import one_or_many
from vhs.arguments.durations import Duration, parse_duration
from vhs.errors import UsageError
from vhs.results import Verification
from vhs.results.upkeep import Collected, Copied
from vhs.runtime.job import OnProgress


class UpkeepMethods(RepositoryBase):
    def copy(
        self,
        *refs: Ref | Iterable[Ref],
        to: Location | RepositoryBase,
        progress: OnProgress = None,
        cancel: threading.Event | None = None,
    ) -> Copied:
        """Copy snapshots, with their tags, to another repository, sending only what it lacks.

        A REF that is a name also sets that name there. `to` is an open repository, or a location, which
        is created if it is missing and has this repository's key, if any.
        """
        from vhs.copy.copy import copy, resolve_all

        wanted = [ref_text(ref) for given in refs for ref in one_or_many(given)]
        if to is None:  # To `open`, that would mean the default repository.
            raise UsageError("say which repository to copy to")
        with self._call(progress, cancel) as call, ExitStack() as opened:
            found = resolve_all(call.repo, wanted)
            if not isinstance(to, RepositoryBase):
                other = self._unopened(to, True, self._host.apart(), self._key or False)
                to = opened.enter_context(other)
            return copy(call, call.on(opened.enter_context(to._counted())), found)

    def gc(
        self,
        *,
        dry_run: bool = False,
        grace: Duration = "1h",
        thorough: bool = False,
        progress: OnProgress = None,
        cancel: threading.Event | None = None,
    ) -> Collected:
        """Apply retention, and free the space that nothing needs. Saves and restores go on meanwhile.

        What is younger than `grace` is left alone, which only spares writers a retry. `thorough` allows no
        grace, and returns only if no byte that only forgotten snapshots held is left.
        """
        from vhs.gc.collector import Collector
        from vhs.gc.control_repair import rebuild_control_if_lost

        grace_ns = parse_duration(grace, "the grace")
        with self._call(progress, cancel) as call:
            if not dry_run:
                rebuild_control_if_lost(call.repo)
            collector = Collector(call, grace_ns, thorough)
            return collector.dry_run() if dry_run else collector.run()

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
        from vhs.verify.verify import verify

        with self._call(progress, cancel) as call:
            return verify(call, None if ref is None else ref_text(ref), read_data)
