"""`merge`, `rebase` and `purge`."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Mapping
from typing import Literal

from vhs.api.base import Ref, RepositoryBase, ref_text
from vhs.api.leases import Token
from vhs.api.save import save_options
from vhs.arguments.checks import one_or_many
from vhs.arguments.durations import Duration
from vhs.catalog.syntax import check_name
from vhs.format.frames import DEFAULT_LEVEL
from vhs.format.paths import InnerPath
from vhs.results.history import Merged, MergePlan, Purged
from vhs.runtime.job import OnProgress


class HistoryMethods(RepositoryBase):
    def merge(
        self,
        ours: Ref,
        theirs: Ref,
        *,
        ancestor: Ref | None = None,
        prefer: Literal["ours", "theirs"] | None = None,
        name: str | None = None,
        tags: Mapping[str, str] | None = None,
        expires: Duration | None = None,
        if_current: Ref | None = None,
        lease: Token | None = None,
        level: int = DEFAULT_LEVEL,
        dry_run: bool = False,
        progress: OnProgress = None,
        cancel: threading.Event | None = None,
    ) -> Merged | MergePlan:
        """Save a snapshot that has the changes of two others since their common `ancestor`.

        Where they disagree, nothing is saved and `ConflictError` has the `conflicts`, unless a side is
        preferred. Only `name` moves, as it does in `pack`. A `dry_run` gives a `MergePlan`.
        """
        from vhs.history.merge.merge import Merge

        options = save_options(name, None, None, tags, expires, if_current, lease, level)
        base = None if ancestor is None else ref_text(ancestor)
        merge = Merge("merge", ref_text(ours), ref_text(theirs), base, prefer)
        with self._call(progress, cancel) as call:
            return merge.plan(call) if dry_run else merge.save(call, options)

    def rebase(
        self,
        ref: Ref,
        *,
        onto: Ref,
        from_: Ref | None = None,
        prefer: Literal["ours", "theirs"] | None = None,
        name: str | None = None,
        tags: Mapping[str, str] | None = None,
        expires: Duration | None = None,
        if_current: Ref | None = None,
        lease: Token | None = None,
        level: int = DEFAULT_LEVEL,
        dry_run: bool = False,
        progress: OnProgress = None,
        cancel: threading.Event | None = None,
    ) -> Merged | MergePlan:
        """Save a child of `onto` that has the changes which `ref` has made since its old base, `from_`.

        That is their common ancestor by default. All else is as in `merge`, with `ref` as ours.
        """
        from vhs.history.merge.merge import Merge

        options = save_options(name, None, None, tags, expires, if_current, lease, level)
        base = None if from_ is None else ref_text(from_)
        merge = Merge("rebase", ref_text(ref), ref_text(onto), base, prefer)
        with self._call(progress, cancel) as call:
            return merge.plan(call) if dry_run else merge.save(call, options)

    def purge(
        self,
        *paths: InnerPath | Iterable[InnerPath],
        name: str | Iterable[str] | None = None,
        dry_run: bool = False,
        progress: OnProgress = None,
        cancel: threading.Event | None = None,
    ) -> Purged:
        """Take paths out of all snapshots, or those of some names, so that a thorough gc erases their bytes.

        Each snapshot that has one is replaced by another with a new ID. The result says what still holds an
        old one: mounts and leased names are left alone. After any failure, call it again.
        """
        from vhs.history.purge.purge import purge, purged_keys

        keys = purged_keys(path for given in paths for path in one_or_many(given))
        names = set(map(check_name, one_or_many(name)))
        with self._call(progress, cancel) as call:
            return purge(call, keys, names, dry_run)
