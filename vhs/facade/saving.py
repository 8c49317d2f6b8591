"""`pack`."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Mapping

from vhs.facade.base import OnProgress, Ref, RepositoryBase, ref_text
from vhs.format.frames import DEFAULT_LEVEL
from vhs.format.paths import AnyPath
from vhs.results import SavedSnapshot, Snapshot
from vhs.runtime.arguments import IdMap, join_patterns, one_or_many, parse_idmap
from vhs.runtime.job import Job


class Saving(RepositoryBase):
    def pack(
        self,
        source: AnyPath | None = None,
        *,
        parts: Mapping[str, AnyPath] | None = None,
        name: str | None = None,
        parent: Ref | None = None,
        base: Ref | Iterable[Ref] | None = None,
        tags: Mapping[str, str] | None = None,
        exclude: str | Iterable[str] | None = None,
        idmap: str | IdMap | None = None,
        if_current: Ref | None = None,
        rehash: bool = False,
        strict: bool = False,
        level: int = DEFAULT_LEVEL,
        on_source_read: Callable[[], object] | None = None,
        progress: OnProgress = None,
        cancel: threading.Event | None = None,
    ) -> SavedSnapshot:
        """Save a directory, a file or a block device; or several `parts`, by name, as one snapshot.

        With `name`, the parent is the name's current snapshot, and the name moves to the new one. If it
        has moved meanwhile or is not at `if_current`, `ConflictError` has the ID of the kept snapshot.
        `on_source_read` is called once the source may change again, while uploads may still be running.
        """
        from vhs.pack.save import SaveOptions, save
        from vhs.pack.scan import Scan
        from vhs.pack.sources import open_sources

        options = SaveOptions.check(
            name=name,
            parent=None if parent is None else ref_text(parent),
            bases=[ref_text(ref) for ref in one_or_many(base)],
            tags=tags,
            if_current=if_current.id if isinstance(if_current, Snapshot) else if_current,
            level=level,
            on_source_read=on_source_read,
        )
        excludes, ranges = join_patterns(exclude), parse_idmap(idmap)
        with open_sources(source, parts) as sources, self._call() as context:
            scan = Scan(sources=sources, excludes=excludes, idmap=ranges, rehash=rehash, strict=strict)
            return save(context, Job(progress, cancel), options, scan.produce)
