"""Pointing names at a snapshot that is stored already."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from vhs.catalog.commit import Commit, PacksLostError, new_writer_id
from vhs.catalog.refs import Located, resolve
from vhs.catalog.roots import StoredRoot, read_control, read_root
from vhs.catalog.syntax import short
from vhs.context import Call, Repo
from vhs.errors import DamagedError, StoreUnavailableError, VhsError
from vhs.format.roots import Root
from vhs.format.snapshots import SnapshotRecord
from vhs.runtime.job import Job

ATTEMPTS = 8

Change = Callable[[str, Root], Root]  # Takes a root's key too; otherwise as `Commit.publish` says.
Outcomes = dict[str, StoredRoot | VhsError]


def point(call: Call, source: Located, stamp: int, targets: Sequence[StoredRoot], change: Change) -> Outcomes:
    """W2 to W5 for all the targets at once. Return, by key, each one's new root or what stopped it.

    `stamp` was read before `source`. An error is raised only if no target can have changed.
    """
    outcomes: Outcomes = {}
    snapshot = source.snapshot
    try:
        for _ in range(ATTEMPTS):
            _attempt(call, snapshot, stamp, targets, change, outcomes)
            if not (left := [seen.key for seen in targets if seen.key not in outcomes]):
                return outcomes
            snapshot, stamp = found_again(call.repo, source)
            targets = call.map_io(partial(read_root, call.repo), left)
        raise kept_moving(snapshot)
    except VhsError as error:
        if not outcomes:
            raise
        return {seen.key: error for seen in targets} | outcomes


def found_again(repo: Repo, source: Located) -> tuple[SnapshotRecord, int]:
    """Return the same snapshot, wherever its data lies now, and a stamp for it."""
    control, _ = read_control(repo)
    held = read_root(repo, source.holder.key).root.snapshot
    if not (held and held.id == source.snapshot.id):
        held = resolve(repo, source.snapshot.id).snapshot
    if not control.damaged.isdisjoint(held.packs()):
        raise DamagedError(
            f"snapshot {short(held.id)} is damaged; `vhs verify --read-data` lists what is hit"
        )
    return held, control.epoch


def kept_moving(snapshot: SnapshotRecord) -> StoreUnavailableError:
    return StoreUnavailableError(f"gc kept moving the data of snapshot {short(snapshot.id)}; try again")


def _attempt(
    call: Call,
    snapshot: SnapshotRecord,
    stamp: int,
    targets: Sequence[StoredRoot],
    change: Change,
    outcomes: Outcomes,
) -> None:
    """Targets whose packs were lost get no outcome."""
    with Commit(call.repo, new_writer_id(), snapshot.packs(), stamp) as commit:

        def declare(seen: StoredRoot) -> None:
            try:
                commit.declare(seen)
            except VhsError as error:
                outcomes[seen.key] = error

        def publish(key: str) -> None:
            try:
                outcomes[key] = commit.publish(key, snapshot, partial(change, key))
            except VhsError as error:
                outcomes[key] = error
            except PacksLostError:
                pass

        call.map_io(declare, targets)
        try:
            commit.confirm()
        except PacksLostError:
            return
        call.check()
        # From here on the call is not cancelled, so that the outcome is never in doubt.
        Job(detached=True).map(
            call.repo.io, publish, [seen.key for seen in targets if seen.key not in outcomes]
        )
