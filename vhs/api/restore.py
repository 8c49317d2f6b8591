"""`restore`."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable

from vhs.api.base import Ref, RepositoryBase, ref_text
from vhs.arguments.checks import IdMap, one_or_many, parse_idmap
from vhs.arguments.host_paths import host_path
from vhs.arguments.patterns import join_patterns
from vhs.format.paths import AnyPath, InnerPath
from vhs.results import Restored
from vhs.runtime.job import OnProgress


class RestoreMethods(RepositoryBase):
    def restore(
        self,
        ref: Ref,
        target: AnyPath,
        *,
        overwrite: bool = False,
        keep: str | Iterable[str] | None = None,
        path: InnerPath | Iterable[InnerPath] | None = None,
        idmap: str | IdMap | None = None,
        dry_run: bool = False,
        rehash: bool = False,
        sync: bool = False,
        salvage: bool = False,
        progress: OnProgress = None,
        cancel: threading.Event | None = None,
    ) -> Restored:
        """Bring a snapshot back at `target`, which must be missing or empty unless `overwrite` is set.

        `overwrite` makes the target equal to the snapshot, touching only what differs. It never removes
        a path that the snapshot excluded or that `keep` names.

        `salvage` restores all that damage has spared. If anything is missing, it then raises a
        `DamagedError` whose `restored` lists it.
        """
        from vhs.api.baselines import find_baseline
        from vhs.restore.restore import restore
        from vhs.restore.stages import RestoreOptions

        target = host_path(target)
        options = RestoreOptions(
            target=os.fsencode(target),
            overwrite=overwrite,
            keep=join_patterns(keep, {"": target}),
            paths=list(map(os.fsencode, one_or_many(path))),
            idmap=parse_idmap(idmap),
            dry_run=dry_run,
            rehash=rehash,
            sync=sync,
            salvage=salvage,
        )
        with self._call(progress, cancel) as call:
            return restore(call, ref_text(ref), options, find_baseline)
