"""Pins: roots that keep mounted snapshots alive, and their names from expiring."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Sequence

from vhs.catalog.publish import Update, only_root, publish_stored
from vhs.catalog.refs import Located, located_in
from vhs.catalog.removal import discard_if_damaged
from vhs.catalog.root_scan import read_roots
from vhs.catalog.roots import StoredRoot, key_of_name, read_root, update_root
from vhs.catalog.syntax import MIN_PREFIX
from vhs.context import Call, Repo
from vhs.errors import (
    AccessDeniedError,
    DamagedError,
    NotFoundError,
    UnsupportedError,
    UsageError,
    wrong_value,
)
from vhs.format import layout
from vhs.format.roots import Root
from vhs.results.mounts import Pin
from vhs.runtime.messages import printable

NAME_TAG = "name:"  # Followed by a name, it is the key of a pin's tag.
MAX_NAMES = 32  # That one pin keeps from expiring.
_ID_SIZE = 16


def new_pin_id() -> str:
    return os.urandom(_ID_SIZE).hex()


def pinned(repo: Repo, pin_id: str) -> Located | None:
    return located_in(read_root(repo, layout.PINS + pin_id))


def pin(
    call: Call, pin_id: str, located: Located, stamp: int, directory: str, names: Sequence[str]
) -> Located:
    """Keep a snapshot alive, and some names from expiring. `stamp` was read before `located`."""
    found_by, now = located.holder, time.time_ns()
    # A name that was just seen to have no lifetime is spared the round trip.
    is_lasting = found_by.key.startswith(layout.NAMES) and found_by.root.lifetime_ns is None
    tags = {"host": printable(os.uname().nodename), "directory": printable(directory)}
    update = Update(
        StoredRoot(key=layout.PINS + pin_id),
        lambda root: _with_names(root.replace(tags=tags, changed_ns=now), names),
    )
    try:
        holder = only_root(publish_stored(call, located, stamp, [update]))
    except AccessDeniedError as error:
        raise AccessDeniedError(f"{error}; with read-only access, mount with --no-pin") from error
    except UnsupportedError as error:
        raise UnsupportedError(f"{error}; to read from this one, mount with --no-pin") from error
    except DamagedError as error:
        raise DamagedError(f"{error}; to read what is left, mount with --no-pin") from error
    for name in set(names) - {found_by.root.name if is_lasting else ""}:
        hold_name(call.repo, name)
    assert holder.root.snapshot
    return Located(snapshot=holder.root.snapshot, holder=holder)


def add_name(repo: Repo, held: StoredRoot, names: Sequence[str]) -> None:
    """Have a pin keep `names` from expiring. If it is full, the names that are not among them go."""
    if new := set(names) - mounted_names([held]):
        update_root(repo, held, lambda root: _with_names(root, names) if root.snapshot else root)
        for name in new:
            hold_name(repo, name)


def _with_names(root: Root, names: Sequence[str]) -> Root:
    first = root.name or next(iter(names), "")
    wanted = [NAME_TAG + name for name in names if name != first]
    older = [key for key in root.tags if key.startswith(NAME_TAG) and key not in wanted]
    tags = {key: value for key, value in root.tags.items() if not key.startswith(NAME_TAG)}
    return root.replace(name=first, tags=tags | dict.fromkeys([*older, *wanted][-MAX_NAMES:], ""))


def mounted_names(roots: Iterable[StoredRoot]) -> set[str]:
    """Collect the names that the pins among some roots stand for."""
    names = set()
    for pin in (seen.root for seen in roots if seen.key.startswith(layout.PINS)):
        names.add(pin.name)
        names.update(key.removeprefix(NAME_TAG) for key in pin.tags if key.startswith(NAME_TAG))
    return names


def hold_name(repo: Repo, name: str) -> bool:
    """Stop a collector that read the pins too early from expiring a name. Return whether it still exists.

    Call it once a pin has the name. Writing the root again, unchanged, makes that collector's swap fail.
    """
    seen = read_root(repo, key_of_name(repo, name))
    held = update_root(repo, seen, lambda root: root if root.lifetime_ns is None else root.replace())
    return held.root.snapshot is not None


def unpin(repo: Repo, pin_id: str) -> None:
    update_root(repo, read_root(repo, layout.PINS + pin_id), _emptied)


def _emptied(root: Root) -> Root:
    return root if root == Root() else Root()


def describe_pin(held: StoredRoot) -> Pin:
    assert held.root.snapshot
    return Pin(
        id=held.key.removeprefix(layout.PINS),
        snapshot=held.root.snapshot.id,
        host=held.root.tags.get("host", ""),
        directory=held.root.tags.get("directory", ""),
        created_ns=held.root.changed_ns,
    )


def list_pins(repo: Repo, id_prefix: str = "") -> list[Pin]:
    roots = read_roots(Call(repo), layout.PINS + id_prefix, skip_damaged=True)
    return sorted(
        (describe_pin(held) for held in roots if held.root.snapshot), key=lambda pin: -pin.created_ns
    )


def delete_pin(repo: Repo, id_prefix: str) -> Pin:
    if not (isinstance(id_prefix, str) and len(id_prefix) >= MIN_PREFIX and layout.is_hex(id_prefix)):
        raise wrong_value(
            id_prefix, f"{id_prefix!r} is not a pin's ID, nor its first {MIN_PREFIX} or more digits"
        )
    # This is the way to remove an unreadable pin, which stops gc.
    if len(id_prefix) == 2 * _ID_SIZE and discard_if_damaged(repo, layout.PINS + id_prefix):
        return Pin(id=id_prefix, snapshot="", host="", directory="", created_ns=0)
    matches = list_pins(repo, id_prefix[: 2 * _ID_SIZE + 1])
    if not matches:
        raise NotFoundError(f"there is no pin {id_prefix} in {repo.store.location}; see `vhs pin list`")
    if len(matches) > 1:
        raise UsageError(f"more than one pin starts with {id_prefix}; give more of its ID")
    unpin(repo, matches[0].id)
    return matches[0]
