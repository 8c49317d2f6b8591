"""`pack`."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from vhs.api.base import Ref, RepositoryBase, ref_text
from vhs.api.leases import Token, token_of
from vhs.arguments.checks import IdMap, one_or_many, parse_idmap
from vhs.arguments.durations import Duration
from vhs.arguments.host_paths import host_path
from vhs.arguments.patterns import join_patterns
from vhs.errors import UsageError
from vhs.format.frames import DEFAULT_LEVEL
from vhs.format.paths import AnyPath
from vhs.results import SavedSnapshot, Snapshot
from vhs.runtime.job import Job, OnProgress, once

if TYPE_CHECKING:
    from vhs.context import Call
    from vhs.format.snapshot_config import ConfigChange
    from vhs.save.options import SaveOptions
    from vhs.save.sources.origins import Parts
    from vhs.save.sources.scan import Scan


def config_change(
    config: Mapping[str, Any] | None, env: Mapping[str, str] | None, unset_env: str | Iterable[str] | None
) -> ConfigChange | None:
    """Check the arguments that change a config. Give None if they ask for nothing."""
    if all(each is None or each in ({}, []) for each in (config, env, unset_env)):
        return None  # Without loading `json`.
    from vhs.format.snapshot_config import ConfigChange

    return ConfigChange.check(config, env, unset_env)


def save_options(
    name: str | None,
    parent: Ref | None,
    base: Ref | Iterable[Ref] | None,
    tags: Mapping[str, str] | None,
    expires: Duration | None,
    if_current: Ref | None,
    lease: Token | None,
    level: int,
    change: ConfigChange | None = None,
    on_source_read: Callable[[], object] | None = None,
) -> SaveOptions:
    """Check the arguments that all kinds of save share."""
    from vhs.save.options import SaveOptions

    return SaveOptions.check(
        name=name,
        parent=None if parent is None else ref_text(parent),
        bases=[ref_text(ref) for ref in one_or_many(base)],
        tags=tags,
        if_current=if_current.id if isinstance(if_current, Snapshot) else if_current,
        level=level,
        on_source_read=on_source_read,
        expires=expires,
        token=None if lease is None else token_of(lease),
        config_change=change,
    )


class SaveMethods(RepositoryBase):
    def pack(
        self,
        source: AnyPath | None = None,
        *,
        parts: Mapping[str, AnyPath] | None = None,
        sparse_diffs: Mapping[str, AnyPath] | None = None,
        mapped_by: Mapping[str, int] | None = None,
        overlay: bool = False,
        freeze: AnyPath | None = None,
        name: str | None = None,
        parent: Ref | None = None,
        base: Ref | Iterable[Ref] | None = None,
        tags: Mapping[str, str] | None = None,
        expires: Duration | None = None,
        env: Mapping[str, str] | None = None,
        unset_env: str | Iterable[str] | None = None,
        config: Mapping[str, Any] | None = None,
        exclude: str | Iterable[str] | None = None,
        ignore_files: bool = True,
        idmap: str | IdMap | None = None,
        if_current: Ref | None = None,
        lease: Token | None = None,
        rehash: bool = False,
        strict: bool = False,
        level: int = DEFAULT_LEVEL,
        on_source_read: Callable[[], object] | None = None,
        progress: OnProgress = None,
        cancel: threading.Event | None = None,
    ) -> SavedSnapshot:
        """Save a directory, a file or a block device; or several `parts`, by name, as one snapshot.

        With `name`, the parent is the name's current snapshot, and the name moves to the new one. If it
        has moved meanwhile, is not at `if_current` or is leased to another, `ConflictError` has the ID of
        the kept snapshot. gc forgets the snapshot once it `expires`, unless a name or a mount holds it.
        `on_source_read` is called once the source may change again, while uploads may still be running.
        The snapshot has its parent's config, changed by the merge patch `config`, `env` and `unset_env`.

        Without `ignore_files`, `.vhsignore` files are saved like any other, and exclude nothing.
        Of a writable mount, only what was written since its last save is read.

        `sparse_diffs` are parts too, each laid over the parent's file of that name: a hole means unchanged.
        `mapped_by` has the ID of a process for each part that is to be saved as that sees it, through a
        private mapping. With it, `on_source_read` is called even if the save fails. Parts that are given
        beside a mount of images replace or join its own.
        With `overlay`, the source is an overlayfs upper directory, and `parent` is its lower layer.
        `freeze` is a mount point whose file system is held still until the source has been read.
        """
        from vhs.mount.state.places import mounts_around
        from vhs.save.save import save
        from vhs.save.sources.origins import all_parts, open_sources
        from vhs.save.sources.scan import Scan

        with ExitStack() as stack:
            if on_source_read and mapped_by:
                stack.callback(on_source_read := once(on_source_read))
            change = config_change(config, env, unset_env)
            options = save_options(
                name, parent, base, tags, expires, if_current, lease, level, change, on_source_read
            )
            source = None if source is None else host_path(source)
            named = all_parts(parts, sparse_diffs, mapped_by)
            excludes = join_patterns(exclude, {"": source} if source else named.paths)
            ranges = parse_idmap(idmap)
            if overlay and (parent is None or source is None):
                raise UsageError(
                    "--overlay needs an upper directory, and its lower layer's snapshot as --parent"
                )
            if not overlay and (mounts := mounts_around([source or "", *named.paths.values()])):
                from vhs.mount.sources import open_mounted_sources

                opening = open_mounted_sources(source, named, mounts, Job(cancel=cancel))
                sources, beside, mounted = stack.enter_context(opening)
            else:
                sources, beside, mounted = stack.enter_context(open_sources(source, named.paths)), None, None
            call = stack.enter_context(self._call(progress, cancel))
            if own_mount := mounted if mounted and mounted.belongs_to(call.repo) else None:
                own_mount.offer_credentials(call, self._key)
            elif mounted and named:
                raise mounted.refuse_other_repository()
            still_device = None
            if freeze is not None:
                from vhs.save.freeze import frozen

                also_written = [("the mount's state", mounted.state.folder)] if mounted else []
                still = stack.enter_context(frozen(call.repo, os.fsencode(host_path(freeze)), also_written))
                options, still_device = still.thaw_after_read(options), still.device
            sources.warn_if_mounted(still_device)
            scan = Scan(
                sources=sources,
                excludes=excludes,
                ignore_files=ignore_files,
                idmap=ranges,
                rehash=rehash,
                strict=strict,
            )
            if own_mount:
                return own_mount.save(call, options, scan, still_device, beside)
            if mounted:
                return save(call, options, mounted.checked(scan))
            return _save(call, options, scan, named, overlay)


def _save(call: Call, options: SaveOptions, scan: Scan, parts: Parts, overlay: bool) -> SavedSnapshot:
    """Save anything but a whole mount, with the lightest producer that can."""
    from vhs.mount.state.places import place_in_mount
    from vhs.save.save import save

    parts.check_mapped(scan.sources.paths)
    if overlay:
        from vhs.save.sources.overlay import Overlay

        return save(call, options, Overlay(scan=scan))
    in_mounts = any(place_in_mount(file) for _, file, _ in scan.sources.origins)
    if not (in_mounts or parts.sparse_diffs or parts.mapped_by):
        return save(call, options, scan)
    from vhs.save.sources.mappings import Mapper
    from vhs.save.sources.patches import Patches, sparse_diffs
    from vhs.save.sources.stage import staged

    patches = Patches(scan=scan, patches=sparse_diffs(scan.sources, parts.sparse_diffs))
    if in_mounts:
        from vhs.mount.parts import with_mounted_parts

        patches = with_mounted_parts(call, patches)
    mappers = {name: Mapper(pid, scan.sources.paths[name]) for name, pid in parts.mapped_by.items()}
    with staged(call, options, patches, mappers) as (options, patches):
        return save(call, options, patches)
