"""Forks: many new names at one snapshot, with no data copied."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING

from vhs.catalog.fence import admit
from vhs.catalog.names.adoption import adopt
from vhs.catalog.names.names import describe_name
from vhs.catalog.names.partial import partial_failure
from vhs.catalog.names.settings import Settings
from vhs.catalog.publication import Publication
from vhs.catalog.publish import Update, publish_stored
from vhs.catalog.refs import Located, own_root_of, resolve
from vhs.catalog.roots import StoredRoot, key_of_name, read_root, recent_control
from vhs.catalog.syntax import looks_like_id, short
from vhs.context import Call, Repo
from vhs.errors import ConflictError, VhsError
from vhs.format.roots import Root
from vhs.results import Page
from vhs.results.names import Fork
from vhs.runtime.pool import Pool

if TYPE_CHECKING:
    from vhs.format.snapshot_config import ConfigChange

_COMMITS_AT_ONCE = 16


def fork(
    call: Call,
    ref: str,
    names: Sequence[str],
    settings: Settings,
    exist_ok: bool,
    change: ConfigChange | None,
) -> Page[Fork]:
    stamp = recent_control(call.repo).epoch
    source = resolve(call.repo, ref)
    fresh = settings.applied_to(_inheritance(call.repo, ref, source)).replace(changed_ns=time.time_ns())
    name_at = {key_of_name(call.repo, name): name for name in names}
    taken: dict[str, Root] = {}
    tried: set[str] = set()

    def make(key: str, root: Root) -> Root:
        name = name_at[key]
        if root.snapshot is None:
            tried.add(key)
            return fresh.replace(name=name, intents=admit(root, name, None).intents)
        if key in tried and root.changed_ns == fresh.changed_ns and root.snapshot.id == source.snapshot.id:
            return root  # Our own write, whose reply was lost.
        raise refusal(key, root)

    def refusal(key: str, root: Root) -> ConflictError:
        assert root.snapshot
        taken[key] = root
        return ConflictError(
            f"the name {name_at[key]} exists, at {short(root.snapshot.id)}; "
            "choose another, pass --exist-ok, or move it with `vhs name set`"
        )

    def make_with_child(config: bytes, key: str) -> StoredRoot | VhsError:
        """Give a name a snapshot of its own, which goes when the name does."""

        def check(root: Root) -> None:
            if root.snapshot:
                raise refusal(key, root)
            admit(root, name_at[key], None)

        def inherit(root: Root) -> Root:
            return root.replace(tags=fresh.tags, lifetime_ns=fresh.lifetime_ns, keep_last=fresh.keep_last)

        wanted = Publication(name=name_at[key], tags={}, settings=inherit)
        try:
            return adopt(call, source, stamp, read_root(call.repo, key), wanted, check, config)
        except VhsError as error:
            return error

    targets = [StoredRoot(key=key) for key in name_at]  # Guessing that they are missing saves a round trip.
    if exist_ok:
        targets = call.map_io(partial(read_root, call.repo), name_at)
        taken.update((seen.key, seen.root) for seen in targets if seen.root.snapshot)
        targets = [seen for seen in targets if seen.key not in taken]
    if change and (config := change.applied_to(source.snapshot.annex.config)) != source.snapshot.annex.config:
        keys = [seen.key for seen in targets]
        # Each commit waits for the I/O pool, so it cannot run on that.
        with closing(Pool(_COMMITS_AT_ONCE, "vhs-fork")) as pool:
            outcomes = dict(zip(keys, call.map(pool, partial(make_with_child, config), keys), strict=True))
    else:
        updates = [Update(seen, partial(make, seen.key)) for seen in targets]
        outcomes = publish_stored(call, source, stamp, updates) if updates else {}

    forks: list[Fork] = []
    failures: dict[str, VhsError] = {}
    for key, name in name_at.items():
        if exist_ok and key in taken:
            forks.append(Fork(**vars(describe_name(taken[key])), created=False))
        elif isinstance(outcome := outcomes[key], VhsError):
            failures[name] = outcome
        else:
            forks.append(Fork(**vars(describe_name(outcome.root)), created=True))
    if failures:
        raise partial_failure(failures, [item.name for item in forks if item.created], "made")
    return Page(items=tuple(forks))


def _inheritance(repo: Repo, ref: str, source: Located) -> Root:
    """The snapshot's tags and, if a name was forked, that name's tags and retention."""
    tags = own_root_of(repo, source).tags
    if looks_like_id(ref):
        return Root(tags=tags)
    name = source.holder.root
    return Root(tags={**tags, **name.tags}, lifetime_ns=name.lifetime_ns, keep_last=name.keep_last)
