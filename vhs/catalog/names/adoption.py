"""Adoption: a stored state joins a name's history, as a new snapshot with the same manifest."""

from __future__ import annotations

from collections.abc import Callable

from vhs.catalog.markers import marker_keys, newest_first
from vhs.catalog.publication import Publication
from vhs.catalog.publish import ATTEMPTS, PacksLostError, found_again, kept_moving, publish
from vhs.catalog.refs import Located, own_root_of
from vhs.catalog.removal import forget_snapshots
from vhs.catalog.roots import StoredRoot, read_root
from vhs.context import Call
from vhs.errors import ConflictError, UsageError
from vhs.format import layout
from vhs.format.roots import Root
from vhs.format.snapshots import Annex, SnapshotRecord, time_after


def adopt(
    call: Call,
    source: Located,
    stamp: int,
    seen: StoredRoot,
    wanted: Publication,
    check: Callable[[Root], object],
    config: bytes | None = None,
) -> StoredRoot:
    """Commit a child of `source` under the name whose root was `seen`, and return that name's new root.

    `stamp` was read before `source`. `check` raises if the name may not move from the root that it is given.
    The child has the source's config, unless it is given another.
    """
    wanted = wanted.replace(tags=own_root_of(call.repo, source).tags)
    original, moves = source.snapshot, 0
    annex = original.annex.replace(
        second_parent=None, config=original.annex.config if config is None else config
    )
    while moves < ATTEMPTS:
        check(seen.root)
        snapshot = _child(call, original, annex, wanted.name)
        try:
            markers = marker_keys(call.repo.protection, snapshot, wanted.name)
            return publish(call, snapshot, stamp, wanted.updates(snapshot, seen), markers=markers)[-1]
        except (ConflictError, UsageError, PacksLostError) as error:
            # A save would keep its snapshot. This one has nothing of its own, and would count as history.
            forget_snapshots(call.detached(), [read_root(call.repo, layout.snapshot_key(snapshot.id))])
            if isinstance(error, PacksLostError):
                original, stamp = found_again(call.repo, source)
                moves += 1
        seen = read_root(call.repo, seen.key)
    raise kept_moving(original)


def _child(call: Call, original: SnapshotRecord, annex: Annex, name: str | None) -> SnapshotRecord:
    """Make the new snapshot, later than its parent and than the name's history, whatever the clocks say."""
    newest = next(newest_first(call, name, batch=1), None)
    return SnapshotRecord.create(
        call.repo.protection,
        original.manifest,
        original.id,
        time_after(original.time_ns, newest.snapshot.time_ns if newest else 0),
        original.file_name,
        original.exclusions,
        annex,
    ).replace(slack=original.slack)
