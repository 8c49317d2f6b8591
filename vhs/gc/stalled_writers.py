"""Writers that have crashed or stalled: how they are told from those at work, and fenced.

A wrong guess costs that writer a retry, and nothing more.
"""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Set

from vhs.catalog.reservation import HEARTBEAT_SECONDS
from vhs.catalog.roots import StoredRoot, read_root, update_root
from vhs.context import Call
from vhs.errors import DamagedError
from vhs.format import layout
from vhs.format.roots import Intent, Root
from vhs.gc.inventory import Inventory

STALL_SECONDS = 4 * HEARTBEAT_SECONDS  # How long a writer is watched for a heartbeat.
_POLL_SECONDS = 0.2
_SURELY_SILENT_NS = 15 * 60 * 10**9  # No clock that S3 accepts is so far out.


def find_stalled(call: Call, inventory: Inventory, grace_ns: int) -> set[bytes]:
    """Find the writers that were last heard of before the grace, and show no progress while watched."""
    signs: dict[bytes, dict[str, Intent]] = defaultdict(dict)
    for seen in (*inventory.reservations, *inventory.roots):
        for intent in seen.root.intents:
            signs[intent.writer][seen.key] = intent
    now = time.time_ns()
    ages = {writer: min(abs(now - i.time_ns) for i in held.values()) for writer, held in signs.items()}
    stalled = {writer for writer, age in ages.items() if age >= grace_ns}
    watched = [writer for writer in stalled if ages[writer] < _SURELY_SILENT_NS]

    def is_silent(writer: bytes) -> bool:
        key, intent = next(iter(signs[writer].items()))  # Its reservation, if it has one.
        try:
            return intent in read_root(call.repo, key).root.intents
        except DamagedError:
            return False

    deadline = time.monotonic() + STALL_SECONDS
    while watched and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        silent = call.map_io(is_silent, watched)
        stalled -= {writer for writer, yes in zip(watched, silent, strict=True) if not yes}
        watched = [writer for writer in watched if writer in stalled]
    return stalled


def without_writers(root: Root, writers: Set[bytes]) -> Root:
    others = tuple(intent for intent in root.intents if intent.writer not in writers)
    return root if len(others) == len(root.intents) else root.replace(intents=others)


def fence(call: Call, inventory: Inventory, writers: Set[bytes]) -> None:
    """Remove some writers' intents and reservations, and any reservation that cannot be read."""

    def clear(seen: StoredRoot) -> None:
        update_root(call.repo, seen, lambda root: without_writers(root, writers))

    call.map_io(clear, [seen for seen in inventory.roots if seen.root.intents])
    known = {seen.key for seen in inventory.reservations}
    keys = [layout.WRITERS + writer.hex() for writer in writers]
    for item in call.repo.store.list(layout.WRITERS):
        try:
            if item.key not in known:
                read_root(call.repo, item.key)
        except DamagedError:
            keys.append(item.key)
    call.repo.store.delete(keys)
