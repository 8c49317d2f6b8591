"""Reads of roots and of the `gc` object, and changes to them by compare-and-swap."""

from __future__ import annotations

from collections.abc import Callable

from vhs.context import Repo
from vhs.errors import DamagedError
from vhs.format import layout
from vhs.format.control import Control
from vhs.format.roots import Root
from vhs.value import Value


class StoredRoot(Value):
    """A root as it was at one moment. `version` is None if it did not exist."""

    key: str
    root: Root = Root()
    version: str | None = None


def key_of_name(repo: Repo, name: str) -> str:
    return layout.name_key(repo.protection.spell(name))


def read_root(repo: Repo, key: str) -> StoredRoot:
    stored = repo.store.read(key)
    if stored is None:
        return StoredRoot(key=key)
    what = f"the root {key}"
    root = Root.decode(bytes(repo.protection.unseal(stored.data, key)), repo.protection, what)
    if root.snapshot and key.startswith(layout.SNAPSHOTS) and key != layout.snapshot_key(root.snapshot.id):
        raise DamagedError(f"{what} holds another snapshot than the one that it is named for")
    if root.snapshot and key.startswith(layout.NAMES) and key != key_of_name(repo, root.name):
        raise DamagedError(f"{what} belongs to another name")
    return StoredRoot(key=key, root=root, version=stored.version)


def update_root(repo: Repo, seen: StoredRoot, change: Callable[[Root], Root]) -> StoredRoot:
    """Write `change(root)`, starting from what was `seen`, and again from a fresh read if that is stale.

    `change` may raise, or return its argument to write nothing. It may be shown its own effect, when a
    write took place but its reply was lost. A root that is left holding nothing is removed.
    """
    while True:
        root = change(seen.root)
        if root is seen.root:
            return seen
        removed = None
        if root == Root():
            removed = seen.version is None or repo.store.remove(seen.key, seen.version)
            if removed:
                return StoredRoot(key=seen.key)
        if removed is None:  # On a store with no conditional delete, an empty root is the tombstone.
            data = repo.protection.seal(root.encode(), seen.key)
            if version := repo.store.swap(seen.key, data, seen.version):
                return StoredRoot(key=seen.key, root=root, version=version)
        seen = read_root(repo, seen.key)


def create_control(repo: Repo) -> None:
    """Write the first `gc` object: the last step in making a repository, which any process may take."""
    repo.store.swap(layout.CONTROL, repo.protection.seal(Control().encode(), layout.CONTROL), None)


def read_control(repo: Repo) -> tuple[Control, str]:
    """Read the `gc` object and its version."""
    try:
        return _read_control(repo)
    except DamagedError as error:
        raise DamagedError(f"{error}; run `vhs gc`, which rebuilds it") from error


def _read_control(repo: Repo) -> tuple[Control, str]:
    stored = repo.store.read(layout.CONTROL)
    if stored is None:
        # Every writer reads it first, so with nothing written yet, the creator has just not got this far.
        if not any(next(repo.store.list(prefix), None) for prefix in (layout.PACKS, *layout.ROOT_PREFIXES)):
            create_control(repo)
        stored = repo.store.read(layout.CONTROL)
    if stored is None:
        raise DamagedError("the repository's `gc` object is missing, so nothing can be saved safely")
    data = bytes(repo.protection.unseal(stored.data, layout.CONTROL))
    repo.last_control = control = Control.decode(data, "the repository's `gc` object")
    return control, stored.version


def recent_control(repo: Repo) -> Control:
    """The `gc` object as it was at some time before now, which is all that a stamp needs."""
    return (repo.store.remote and repo.last_control) or read_control(repo)[0]


def swap_control(repo: Repo, control: Control, version: str) -> str | None:
    return repo.store.swap(layout.CONTROL, repo.protection.seal(control.encode(), layout.CONTROL), version)


def update_control(repo: Repo, change: Callable[[Control], Control]) -> Control:
    """Change the `gc` object as `update_root` does a root, but from a fresh read."""
    while True:
        control, version = read_control(repo)
        changed = change(control)
        if changed == control or swap_control(repo, changed, version):
            repo.last_control = changed
            return changed
