"""The steps that open a repository, and make one."""

from __future__ import annotations

import os

from vhs.arguments.host_paths import configured_folder
from vhs.catalog.key_file import write_new_key
from vhs.catalog.roots import create_control
from vhs.context import Host, Repo
from vhs.errors import DamagedError, EncryptionKeyError, NotFoundError, UsageError
from vhs.format import layout
from vhs.format.config import Config, is_foreign
from vhs.runtime.messages import printable, warn
from vhs.store import Store


def default_location() -> str:
    return configured_folder("VHS_REPO", "XDG_DATA_HOME", "~/.local/share")


def open_repo(host: Host, store: Store, create: bool, key: bytes | None = None) -> tuple[Repo, bool]:
    """Return the open repository, and whether this call made it."""
    where = printable(store.location)
    store.use_cache(host.cache)
    stored = store.read(layout.CONFIG)
    created = False
    if stored is None:
        vacant = store.is_empty(but_for=layout.CONFIG)  # Which another process may be making.
        if vacant and store.remote and store.location.endswith(" "):
            raise UsageError(f"the repository's location '{where}' ends with white space; remove it")
        if vacant and not create:
            raise NotFoundError(
                f"there is no repository at {where}; check --repo, or make one with `vhs init`"
            )
        created = vacant and _create(store, key)
        stored = store.read(layout.CONFIG)  # Ours, or one that another process has just made.
    if stored is None and any(next(store.list(prefix), None) for prefix in (layout.SNAPSHOTS, layout.PACKS)):
        raise DamagedError(f"{where} holds snapshots, but its config is missing; put it back from a copy")
    if stored is None or is_foreign(stored.data):
        raise NotFoundError(f"{where} is not a vhs repository, and is not empty; choose another location")
    config = Config.decode(stored.data, f"the config of {where}")
    repo = Repo(host, store, config, config.unlock(key, where))
    if created:
        create_control(repo)
    return repo, created


def provide_key_file(store: Store, path: str) -> None:
    """Write a key for a new repository, unless the file exists."""
    if os.path.lexists(path):
        return
    where = printable(store.location)
    if not store.remote and os.path.realpath(path).startswith(os.path.realpath(store.location) + "/"):
        raise UsageError(f"the key file {printable(path)} would lie inside {where}; keep it elsewhere")
    if not store.is_empty(but_for=layout.CONFIG) or store.read(layout.CONFIG):
        if os.path.lexists(path):  # Another process has just made both.
            return
        raise EncryptionKeyError(
            f"{where} is not empty, and a new key in {printable(path)} would not open it; "
            "set VHS_KEY_FILE to its key, or choose another location"
        )
    if write_new_key(path):
        warn(f"wrote a new key to {printable(path)}; keep a copy, since nothing can be restored without it")


def _create(store: Store, key: bytes | None) -> bool:
    """Write the config, and say if this creator won. It goes first: only the winner's key may seal."""
    config = Config.create(key)
    store.prepare()
    return store.swap(layout.CONFIG, config.encode(), None) is not None
