"""Forks: many new names at one snapshot, with no data copied."""

from __future__ import annotations

import time
from collections.abc import Sequence
from functools import partial

from vhs.catalog.fence import admit
from vhs.catalog.names.names import describe_name
from vhs.catalog.names.partial import partial_failure
from vhs.catalog.names.settings import Settings
from vhs.catalog.publish import Update, publish_stored
from vhs.catalog.refs import Located, own_root_of, resolve
from vhs.catalog.roots import StoredRoot, key_of_name, read_root, recent_control
from vhs.catalog.syntax import looks_like_id, short
from vhs.context import Call, Repo
from vhs.errors import ConflictError, VhsError
from vhs.format.roots import Root
from vhs.results import Page
from vhs.results.names import Fork


def fork(call: Call, ref: str, names: Sequence[str], settings: Settings, exist_ok: bool) -> Page[Fork]:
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
        taken[key] = root
        raise ConflictError(
            f"the name {name} exists, at {short(root.snapshot.id)}; "
            "choose another, pass --exist-ok, or move it with `vhs name set`"
        )

    targets = [StoredRoot(key=key) for key in name_at]  # Guessing that they are missing saves a round trip.
    if exist_ok:
        targets = call.map_io(partial(read_root, call.repo), name_at)
        taken.update((seen.key, seen.root) for seen in targets if seen.root.snapshot)
        targets = [seen for seen in targets if seen.key not in taken]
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
