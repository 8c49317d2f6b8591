"""The collector's half of the protocol that lets commits run beside gc. spec/FORMAT.md has steps G1 to G5."""

from __future__ import annotations

import os
import random
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from vhs.catalog.roots import read_control, update_control
from vhs.context import Call
from vhs.errors import DamagedError, VhsError
from vhs.format import layout
from vhs.format.control import NONCE_SIZE, Control
from vhs.format.wire import MAX_NUMBER
from vhs.gc.inventory import Inventory, list_packs, take_inventory
from vhs.store import ObjectInfo

# Every commit reads the `gc` object, so it is kept small.
_CONDEMNED_PER_RUN = 16_384
_DOOMED_PER_CALL = 1 << 20  # All stay listed until they are deleted.
_REMEMBERED_PACKS = 4096
_REMEMBERED_EPOCHS = 256
_RESERVED_FACTOR = 8  # So much more is remembered while a writer has a reservation, to spare it a retry.

_TRIES = 5  # To get a turn while other collectors keep taking over.
_PAUSE_SECONDS = 0.1


def reclaim(
    call: Call, inventory: Inventory, is_due: Callable[[bytes, ObjectInfo], bool]
) -> tuple[dict[bytes, ObjectInfo], Inventory]:
    """Delete the unused packs that are due. Return them, and the latest inventory.

    `inventory` only suggests packs, so it may be of any age.
    """
    repo = call.repo
    listed = list_packs(repo.store)
    control, _ = read_control(repo)
    # A damaged pack may be missing. Once it is doomed it need not be remembered as damaged.
    waiting = {pack for pack, item in listed.items() if is_due(pack, item)} | control.damaged
    waiting = {pack for pack in waiting - control.doomed_packs() if not inventory.holds(pack)}
    waiting = set(sorted(waiting)[:_DOOMED_PER_CALL])
    tries = 0
    while waiting and tries < _TRIES:
        chosen = frozenset(sorted(waiting)[:_CONDEMNED_PER_RUN])
        run = os.urandom(NONCE_SIZE)
        update_control(repo, partial(Control.replace, run=run, condemned=chosen))
        try:
            inventory = take_inventory(call)
        except VhsError:
            with suppress(VhsError):  # Only spares writers a swap.
                update_control(repo, partial(_doom, run, lambda _: True))
            raise
        control = update_control(repo, partial(_doom, run, inventory.holds))
        waiting = {pack for pack in waiting - control.doomed_packs() if not inventory.holds(pack)}
        if not waiting.isdisjoint(chosen):
            tries += 1
            time.sleep(random.random() * _PAUSE_SECONDS * 2**tries)
            call.check()

    # Those that a collector doomed and did not live to delete go too.
    doomed = {pack: listed[pack] for pack in control.doomed_packs() & listed.keys()}
    call.check()
    repo.store.delete(map(layout.pack_key, doomed))
    factor = _RESERVED_FACTOR if inventory.reservations else 1
    if _trimmed(factor, control) != control:
        update_control(repo, partial(_trimmed, factor))
    return doomed, inventory


def _doom(run: bytes, is_held: Callable[[bytes], bool], control: Control) -> Control:
    """G4: doom the condemned packs that nothing holds, and end the run."""
    if not _is_my_turn(run, control):
        return control  # Another run's packs were not all condemned before this run read the roots.
    ended = control.replace(run=b"", condemned=frozenset())
    doomed = frozenset(pack for pack in control.condemned if not is_held(pack))
    if not doomed:
        return ended
    if control.epoch == MAX_NUMBER:
        raise DamagedError("the repository's `gc` object is malformed: its epoch cannot go any higher")
    epoch = control.epoch + 1
    return ended.replace(epoch=epoch, doomed=(*control.doomed, (epoch, doomed)))


def _is_my_turn(run: bytes, control: Control) -> bool:
    return control.run == run


def _trimmed(factor: int, control: Control) -> Control:
    """Drop the oldest lists. A writer whose stamp is older than the new horizon starts again."""
    lists, horizon = list(control.doomed), control.horizon
    count = sum(len(packs) for _, packs in lists)
    while count > _REMEMBERED_PACKS * factor or len(lists) > _REMEMBERED_EPOCHS * factor:
        horizon, packs = lists.pop(0)
        count -= len(packs)
    damaged = control.damaged - control.doomed_packs()
    return control.replace(horizon=horizon, doomed=tuple(lists), damaged=damaged)
