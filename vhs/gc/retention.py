"""Retention: what users asked for with `--expires` and `--keep-last`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import compress

from vhs.catalog.markers import position_of
from vhs.catalog.pins import mounted_names
from vhs.catalog.removal import clear_name, forget_snapshots
from vhs.catalog.root_scan import list_roots
from vhs.catalog.roots import StoredRoot, read_root
from vhs.context import Call
from vhs.format import layout
from vhs.format.roots import Root
from vhs.value import Value


class Retention(Value):
    """The roots of the names that go, and of the snapshots."""

    names: tuple[StoredRoot, ...]
    snapshots: tuple[StoredRoot, ...]


def plan_retention(roots: Sequence[StoredRoot], now_ns: int) -> Retention:
    """Find what is due, given every root of the repository. This writes nothing."""
    names = _due_names(roots, now_ns)
    return Retention(names=tuple(names), snapshots=tuple(_due_snapshots(roots, names, now_ns)))


def apply_retention(call: Call, roots: Sequence[StoredRoot], now_ns: int) -> Retention:
    """Carry out `plan_retention`, and return what went. A name that has been written since is spared."""
    due = _due_names(roots, now_ns)
    if due:
        # A mount writes its pin and then the name, so it shows either here or in the swap that follows.
        pins = call.map_io(partial(read_root, call.repo), list_roots(call, [layout.PINS]))
        due = _due_names([*due, *pins], now_ns)
    call.check()
    call = call.detached()  # Once a name has gone, no later run would know that its snapshots should.
    went = call.map_io(lambda seen: clear_name(call.repo, seen, lambda now: now is seen.root), due)
    names = list(compress(due, went))
    chosen = _due_snapshots(roots, names, now_ns)
    forgotten = set(map(layout.snapshot_key, forget_snapshots(call, chosen)))
    snapshots = [own for own in chosen if own.key in forgotten]
    return Retention(names=tuple(names), snapshots=tuple(snapshots))


def _is_due(name: Root, now_ns: int) -> bool:
    # An intent means a save under way, whose snapshot would otherwise go with the name.
    return name.is_expired(now_ns) and not name.is_leased(now_ns) and not name.intents


def _under(prefix: str, roots: Iterable[StoredRoot]) -> list[StoredRoot]:
    return [seen for seen in roots if seen.key.startswith(prefix) and seen.root.snapshot]


def _due_names(roots: Sequence[StoredRoot], now_ns: int) -> list[StoredRoot]:
    mounted = mounted_names(roots)
    return [
        seen
        for seen in _under(layout.NAMES, roots)
        if _is_due(seen.root, now_ns) and seen.root.name not in mounted
    ]


def _due_snapshots(roots: Sequence[StoredRoot], gone: Sequence[StoredRoot], now_ns: int) -> list[StoredRoot]:
    gone_keys = {seen.key for seen in gone}
    gone_names = {seen.root.name for seen in gone}
    keep_last = {seen.root.name: seen.root.keep_last for seen in _under(layout.NAMES, roots)}
    held = {
        layout.snapshot_key(seen.root.snapshot.id)
        for seen in roots
        if seen.root.snapshot and seen.key not in gone_keys and not seen.key.startswith(layout.SNAPSHOTS)
    }
    histories: dict[str, dict[str, StoredRoot]] = defaultdict(dict)
    for own in roots:
        if own.root.snapshot and own.key.startswith(layout.SNAPSHOTS):
            histories[own.root.name][position_of(own.root.snapshot)] = own
    due = []
    for name, history in histories.items():
        kept = keep_last.get(name) or len(history)
        ranks: dict[int, int] = {}  # By time, since a purge has two of one time until it forgets the old one.
        for _, own in sorted(history.items()):
            assert own.root.snapshot
            newer = ranks.setdefault(own.root.snapshot.time_ns, len(ranks))
            # A name's snapshots go with it even if they are held, since nothing would forget them later.
            if name in gone_names or (own.key not in held and (newer >= kept or own.root.is_expired(now_ns))):
                due.append(own)
    return due
