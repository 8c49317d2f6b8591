"""`copy` and `gc`."""

from __future__ import annotations

import threading
from contextlib import ExitStack
from typing import TYPE_CHECKING

from vhs.errors import UsageError
from vhs.facade.base import Location, OnProgress, Ref, RepositoryBase, ref_text
from vhs.runtime.arguments import one_or_many
from vhs.runtime.job import Job
from vhs.upkeep_results import Copied

if TYPE_CHECKING:
    from collections.abc import Iterable


class Upkeep(RepositoryBase):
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
        from vhs.lifecycle.copying import copy, resolve_all

        wanted = [ref_text(ref) for given in refs for ref in one_or_many(given)]
        if to is None:  # To `open`, that would mean the default repository.
            raise UsageError("say which repository to copy to")
        with self._call() as source, ExitStack() as opened:
            found = resolve_all(source, wanted)
            if not isinstance(to, RepositoryBase):
                other = self._unopened(to, True, self._threads, self._cache, self._key or False)
                to = opened.enter_context(other)
            return copy(source, opened.enter_context(to._call()), Job(progress, cancel), found)
