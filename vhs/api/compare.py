"""`diff` and `du`."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable

from vhs.api.base import Ref, RepositoryBase, ref_text
from vhs.arguments.checks import IdMap, one_or_many, parse_idmap
from vhs.format.paths import AnyPath, InnerPath
from vhs.results import Page, Snapshot
from vhs.results.names import Difference, Usage
from vhs.runtime.job import OnProgress


class CompareMethods(RepositoryBase):
    def diff(
        self,
        ref: Ref,
        other: Ref | AnyPath,
        *,
        content_only: bool = False,
        patch: bool = False,
        stat: bool = False,
        path: InnerPath | Iterable[InnerPath] | None = None,
        ignore_files: bool = True,
        idmap: str | IdMap | None = None,
        progress: OnProgress = None,
        cancel: threading.Event | None = None,
    ) -> Page[Difference]:
        """What changes from a snapshot to another, or to a directory or file, in order of path.

        Text is taken as a REF if there is one so spelled; a `Path` is always a path. Nothing is written.
        Without `ignore_files`, the directory's `.vhsignore` files hide nothing.
        With `stat`, only what git would show is listed, with its counts of lines; `patch` adds git's text.
        """
        from vhs.api.baselines import find_baseline
        from vhs.history.diff.diff import DiffOptions, diff

        options = DiffOptions(
            paths=list(map(os.fsencode, one_or_many(path))),
            content_only=content_only,
            patch=patch,
            stat=stat,
            ignore_files=ignore_files,
            idmap=parse_idmap(idmap),
        )
        first, second = ref_text(ref), other.id if isinstance(other, Snapshot) else other
        with self._call(progress, cancel) as call:
            return diff(call, first, second, options, find_baseline)

    def du(
        self, *, by: str | None = None, progress: OnProgress = None, cancel: threading.Event | None = None
    ) -> Usage:
        """The space that snapshots take, in all and, with `by`, for each `"name"` or value of `"tag:KEY"`."""
        from vhs.usage.usage import check_grouping, usage

        check_grouping(by)
        with self._call(progress, cancel) as call:
            return usage(call, by)
