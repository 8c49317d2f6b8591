"""Pins: roots that keep mounted snapshots alive, and their names from expiring."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable

from vhs.catalog.commit import Commit, PacksLostError, new_writer_id
from vhs.catalog.refs import Located, located_in, resolve
from vhs.catalog.removal import discard_if_damaged
from vhs.catalog.root_scan import read_roots
from vhs.catalog.roots import StoredRoot, key_of_name, read_control, read_root, update_root
from vhs.catalog.syntax import MIN_PREFIX, short
from vhs.context import Call, Repo
from vhs.errors import AccessDeniedError, DamagedError, NotFoundError, UnsupportedError, UsageError
from vhs.format import layout
from vhs.format.control import Control
from vhs.format.roots import Root
from vhs.results.mounts import Pin
from vhs.runtime.messages import printable

NAME_TAG = "name:"  # Followed by a name, it is the key of a pin's tag.
MAX_NAMES = 32  # That one pin keeps from expiring.
_ID_SIZE = 16
_ATTEMPTS = 4


def new_pin_id() -> str:
    return os.urandom(_ID_SIZE).hex()


def pinned(repo: Repo, pin_id: str) -> Located | None:
    return located_in(read_root(repo, layout.PINS + pin_id))


def pin(
    repo: Repo,
    pin_id: str,
    located: Located,
    control: Control,
    directory: str,
    names: Iterable[str] = (),
) -> Located:
    """Keep a snapshot alive, and some names from expiring. `control` was read before `located`."""
    names, found_by = list(names), located.holder
    # A name that was just seen to have no lifetime is spared the round trip.
    lasting = (
        found_by.root.name
        if found_by.key.startswith(layout.NAMES) and found_by.root.lifetime_ns is None
        else ""
    )
    key = layout.PINS + pin_id
    tags = {"host": printable(os.uname().nodename), "directory": printable(directory)}
    now = time.time_ns()
    for _ in range(_ATTEMPTS):
        snapshot = located.snapshot
        try:
            with Commit(repo, new_writer_id(), snapshot.packs(), control.epoch) as commit:
                commit.declare(StoredRoot(key=key))
                commit.confirm()
                holder = commit.publish(
                    key, snapshot, lambda root: _with_names(root.replace(tags=tags, changed_ns=now), names)
                )
            for name in set(names) - {lasting}:
                hold_name(repo, name)
            return Located(snapshot=snapshot, holder=holder)
        except PacksLostError:
            control, _ = read_control(repo)
            located = resolve(repo, snapshot.id)
        except AccessDeniedError as error:
            raise AccessDeniedError(f"{error}; with read-only access, mount with --no-pin") from error
        except UnsupportedError as error:
            raise UnsupportedError(f"{error}; to read from this one, mount with --no-pin") from error
    raise DamagedError(
        f"snapshot {short(located.snapshot.id)} cannot be pinned, since data that it needs is damaged or "
        "gone; see `vhs verify`, and mount with --no-pin to read what is left"
    )


def add_name(repo: Repo, held: StoredRoot, name: str) -> None:
    """Have a pin keep one more name from expiring."""
    if _with_names(held.root, [name]) != held.root:
        update_root(repo, held, lambda root: _with_names(root, [name]) if root.snapshot else root)
        hold_name(repo, name)


def _with_names(root: Root, names: Iterable[str]) -> Root:
    for name in names:
        if not root.name:
            root = root.replace(name=name)
        elif name != root.name and NAME_TAG + name not in root.tags:
            oldest = [key for key in root.tags if key.startswith(NAME_TAG)][: -(MAX_NAMES - 1)]
            tags = {key: value for key, value in root.tags.items() if key not in oldest}
            root = root.replace(tags={**tags, NAME_TAG + name: ""})
    return root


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


def list_pins(repo: Repo, id_prefix: str = "") -> list[Pin]:
    found = [
        Pin(
            id=held.key.removeprefix(layout.PINS),
            snapshot=held.root.snapshot.id,
            host=held.root.tags.get("host", ""),
            directory=held.root.tags.get("directory", ""),
            created_ns=held.root.changed_ns,
        )
        for held in read_roots(Call(repo), layout.PINS + id_prefix, skip_damaged=True)
        if held.root.snapshot
    ]
    return sorted(found, key=lambda item: -item.created_ns)


def delete_pin(repo: Repo, id_prefix: str) -> Pin:
    if not (isinstance(id_prefix, str) and len(id_prefix) >= MIN_PREFIX and layout.is_hex(id_prefix)):
        raise UsageError(f"{id_prefix!r} is not a pin's ID, nor its first {MIN_PREFIX} or more digits")
    # This is how one is rid of an unreadable pin, which stops gc.
    if len(id_prefix) == 2 * _ID_SIZE and discard_if_damaged(repo, layout.PINS + id_prefix):
        return Pin(id=id_prefix, snapshot="", host="", directory="", created_ns=0)
    matches = list_pins(repo, id_prefix[: 2 * _ID_SIZE + 1])
    if not matches:
        raise NotFoundError(f"there is no pin {id_prefix} in {repo.store.location}; see `vhs pin list`")
    if len(matches) > 1:
        raise UsageError(f"more than one pin starts with {id_prefix}; give more of its ID")
    unpin(repo, matches[0].id)
    return matches[0]
