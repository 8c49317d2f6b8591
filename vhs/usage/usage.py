"""`du`: the space that snapshots take, in all, by name or by tag."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from vhs.catalog.root_scan import read_roots
from vhs.catalog.syntax import check_tags
from vhs.context import Call
from vhs.errors import DamagedError, wrong_value
from vhs.format import layout
from vhs.format.pages import PageRef
from vhs.format.roots import Root
from vhs.results.names import Share, Usage
from vhs.runtime.job import Job
from vhs.usage.space_map import SpaceMap

_BY_NAME = "name"
_BY_TAG = "tag:"

_Groups = dict[str | None, dict[str, PageRef]]  # Each group's manifests, by snapshot ID.


def check_grouping(by: str | None) -> None:
    if isinstance(by, str) and by.startswith(_BY_TAG):
        check_tags({by.removeprefix(_BY_TAG): ""})
    elif by not in (None, _BY_NAME):
        raise wrong_value(by, f"cannot add up usage by {by!r}; give `name` or `tag:KEY`")


def usage(call: Call, by: str | None) -> Usage:
    groups = _groups(call, by)
    while True:
        try:
            space = SpaceMap(call, (top for tops in groups.values() for top in tops.values()))
            break
        except DamagedError as error:
            before, groups = _manifests(groups), _groups(call, by)
            if before <= _manifests(groups):  # Otherwise gc may have moved or freed what was being read.
                raise DamagedError(f"a snapshot is damaged: {error}; `vhs verify` says which") from error
    everything = {snapshot_id: top for tops in groups.values() for snapshot_id, top in tops.items()}
    return Usage(
        snapshots=len(everything),
        bytes_logical=sum(top.file_bytes for top in everything.values()),
        bytes_referenced=round(space.weights.sum()),
        bytes_stored=sum(item.size for item in call.repo.store.list(layout.PACKS)),
        items=_shares(call, groups, space) if by else (),
    )


def _manifests(groups: _Groups) -> set[PageRef]:
    return {top for tops in groups.values() for top in tops.values()}


def _groups(call: Call, by: str | None) -> _Groups:
    """Group the snapshots. Each counts under the name that it was saved under, and under each name at it."""
    roots = {prefix: list(read_roots(call, prefix)) for prefix in layout.ROOT_PREFIXES}
    names = {seen.root.name: seen.root for seen in roots[layout.NAMES]}
    own_roots = {seen.key: seen.root for seen in roots[layout.SNAPSHOTS]}

    def group_of(*roots: Root) -> str | None:
        if by == _BY_NAME:
            return roots[0].name or None
        tag = (by or "").removeprefix(_BY_TAG)
        return next((root.tags[tag] for root in roots if tag in root.tags), None)

    groups: _Groups = defaultdict(dict)
    counted: set[str] = set()
    for prefix in (layout.SNAPSHOTS, layout.NAMES, layout.PINS):
        for root in (seen.root for seen in roots[prefix]):
            if root.snapshot is None:
                continue
            own = own_roots.get(layout.snapshot_key(root.snapshot.id), Root())
            if prefix == layout.SNAPSHOTS:
                key = group_of(root, names.get(root.name, Root()))
            else:
                key = group_of(root, own) if prefix == layout.NAMES else None
            if key is not None or root.snapshot.id not in counted:
                groups[key].setdefault(root.snapshot.id, root.snapshot.manifest)
                counted.add(root.snapshot.id)
    return groups


def _shares(job: Job, groups: _Groups, space: SpaceMap) -> tuple[Share, ...]:
    # Forks that have not been saved to are all alike, and are counted once.
    alike: dict[frozenset[PageRef], list[str | None]] = defaultdict(list)
    for key, tops in groups.items():
        alike[frozenset(tops.values())].append(key)
    weights = space.weights
    users = np.zeros(len(weights), np.int64)
    last_user = np.zeros(len(weights), np.intp)
    referenced = []
    for number, (manifests, keys) in enumerate(alike.items()):
        job.check()
        pieces = space.pieces_under(manifests)
        users[pieces] += len(keys)
        last_user[pieces] = number
        referenced.append(weights[pieces].sum())
    exclusive = np.bincount(last_user[users == 1], weights[users == 1], len(alike))
    shares = [
        Share(
            key=key,
            snapshots=len(groups[key]),
            bytes_logical=sum(top.file_bytes for top in groups[key].values()),
            bytes_referenced=round(referenced[number]),
            bytes_exclusive=round(exclusive[number]),
        )
        for number, keys in enumerate(alike.values())
        for key in keys
    ]
    return tuple(sorted(shares, key=lambda share: (share.key is None, share.key)))
