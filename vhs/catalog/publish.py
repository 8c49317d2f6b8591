"""The driver of the commit protocol. Whatever makes a root hold a snapshot goes through `publish`."""

import os
from collections.abc import Callable, Iterable, Sequence, Set
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from vhs.catalog.commit import Commit
from vhs.catalog.commit import PacksLostError as PacksLostError
from vhs.catalog.refs import Located, resolve
from vhs.catalog.roots import StoredRoot, read_control, read_root
from vhs.catalog.syntax import short
from vhs.context import Call, Repo
from vhs.errors import ConflictError, DamagedError, StoreUnavailableError, VhsError
from vhs.format import layout
from vhs.format.roots import Root
from vhs.format.snapshots import SnapshotRecord
from vhs.runtime.cancellation import shielded
from vhs.runtime.job import Job, Tasks
from vhs.store import Store

ATTEMPTS = 8  # That a writer makes while gc takes packs from under it.

Outcomes = dict[str, StoredRoot | VhsError]  # By key: each root as it was left, or what stopped it.


class Update(NamedTuple):
    """A root that is to hold a snapshot. `seen` may be stale, or a guess that the root is missing.

    `change` makes the root's other changes, or raises to refuse. Given its own result, with the snapshot in
    place, it must return an equal root, since a write whose reply was lost is made again.
    """

    seen: StoredRoot
    change: Callable[[Root], Root]


def new_writer_id() -> bytes:
    return os.urandom(layout.WRITER_ID_SIZE)


def publish(
    call: Call,
    snapshot: SnapshotRecord,
    stamp: int,
    updates: Sequence[Update],
    *,
    writer: bytes | None = None,
    markers: Sequence[str] = (),
    sources: Set[bytes] = frozenset(),
    unproven: Iterable[bytes] = (),
    await_packs: Callable[[int], object] | None = None,
    outcomes: Outcomes | None = None,
) -> list[StoredRoot]:
    """Make roots hold a snapshot, by steps W2 to W5, and return them. Raise `PacksLostError` if gc won.

    `stamp` is a gc epoch that was read before the packs were uploaded or found in a live root (W1).
    `sources` are packs that data was copied from: if one is doomed, the copy may hold erased bytes.
    `unproven` packs are known only from a cache, and may have gone with a backup that was put back.
    `await_packs` gets an epoch at which no pack was doomed, and returns once all are durable.

    Roots go live in order, the first failure is raised, and a cancellation that comes too late is ignored.
    With `outcomes`, they go live in parallel and fail alone; one whose packs were lost gets no outcome.
    """
    repo, store = call.repo, call.repo.store

    def take(step: Callable[[], StoredRoot | None], key: str) -> None:
        try:
            if (root := step()) and outcomes is not None:
                outcomes[key] = root
        except VhsError as error:
            if outcomes is None:
                raise
            outcomes[key] = error

    def start_markers(tasks: Tasks) -> None:
        for key in markers:
            tasks.start(repo.io, partial(store.put, key, []))

    def make_live(update: Update) -> StoredRoot:
        root = commit.make_live(update.seen.key, snapshot, update.change)
        if commit.was_fenced and update.seen.key.startswith(layout.SNAPSHOTS):
            with Tasks(Job(detached=True)) as marking:
                start_markers(marking)
        return root

    def make_live_alone(update: Update) -> None:
        with suppress(PacksLostError):
            take(partial(make_live, update), update.seen.key)

    with Commit(repo, writer or new_writer_id(), snapshot.packs().keys() | sources, stamp) as commit:
        steps = [partial(take, partial(commit.declare, seen), seen.key) for seen, _ in updates]
        call.map_io(lambda step: step(), [*steps, *(partial(_require, store, pack) for pack in unproven)])
        # Markers follow the intent, since gc deletes one whose root shows no sign of a snapshot.
        with Tasks(call) as marking:
            start_markers(marking)
            epoch = commit.confirm().epoch
        if await_packs:
            await_packs(epoch)
        if outcomes is None:
            return shielded(lambda: list(map(make_live, updates)))
        call.check()
        # From here on the call is not cancelled, so that the outcome is never in doubt.
        call.detached().map_io(make_live_alone, [each for each in updates if each.seen.key not in outcomes])
        return [root for root in outcomes.values() if isinstance(root, StoredRoot)]


def _require(store: Store, pack: bytes) -> None:
    if not store.read_range(layout.pack_key(pack), 0, 1):
        raise PacksLostError([pack], cache_was_wrong=True)


def publish_stored(call: Call, source: Located, stamp: int, updates: Sequence[Update]) -> Outcomes:
    """Point names or pins at a snapshot that is stored already, wherever gc moves its data meanwhile.

    `stamp` was read before `source`. An error is raised only if no root can have changed.
    """
    outcomes: Outcomes = {}
    snapshot = source.snapshot
    try:
        for _ in range(ATTEMPTS):
            with suppress(PacksLostError):
                publish(call, snapshot, stamp, updates, outcomes=outcomes)
            if not (updates := [each for each in updates if each.seen.key not in outcomes]):
                return outcomes
            snapshot, stamp = found_again(call.repo, source)
            updates = call.map_io(lambda old: Update(read_root(call.repo, old.seen.key), old.change), updates)
        raise kept_moving(snapshot)
    except VhsError as error:
        if not outcomes:
            raise
        return {seen.key: error for seen, _ in updates} | outcomes


def only_root(outcomes: Outcomes) -> StoredRoot:
    """Give the root of a single update, or raise what stopped it."""
    (outcome,) = outcomes.values()
    if isinstance(outcome, VhsError):
        raise outcome
    return outcome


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


def publish_placement(
    call: Call,
    placed: SnapshotRecord,
    stamp: int,
    seen: StoredRoot,
    writer: bytes,
    sources: Set[bytes] = frozenset(),
) -> None:
    """Give the snapshot in a root a new, durable placement, unless the root or gc has moved on meanwhile."""

    def unchanged(root: Root) -> Root:
        if root.snapshot not in (seen.root.snapshot, placed):
            raise ConflictError("the root no longer holds what the new placement was made from")
        return root

    outcomes: Outcomes = {}
    with suppress(PacksLostError):
        update = Update(seen, unchanged)
        publish(call, placed, stamp, [update], writer=writer, sources=sources, outcomes=outcomes)
    if outcomes:
        with suppress(ConflictError):
            only_root(outcomes)
