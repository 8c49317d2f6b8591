"""Opening a repository, and making one."""

from __future__ import annotations

import os

from vhs.cache.folder import CacheFolder
from vhs.context import Context
from vhs.errors import AccessDeniedError, DamagedError, NotFoundError
from vhs.format import layout
from vhs.format.config import ID_SIZE, Config, is_foreign
from vhs.format.control import Control
from vhs.format.protection import Protection
from vhs.runtime.messages import printable
from vhs.store import Store

_LOCAL_STORE_FILES = (".reserve", ".durable", ".tmp-")


def default_location() -> str:
    base = os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")
    return os.environ.get("VHS_REPO") or os.path.join(base, "vhs")


def open_context(store: Store, cache: CacheFolder, threads: int | None, create: bool) -> tuple[Context, bool]:
    """Return the open repository, and whether this call made it."""
    where = printable(store.location)
    stored = store.read(layout.CONFIG)
    created = False
    if stored is None and create and _is_vacant(store):
        created = _create(store)
        stored = store.read(layout.CONFIG)
    elif stored is None and create:
        stored = store.read(layout.CONFIG)  # Another process may have just made it.
    if stored is None and any(next(store.list(prefix), None) for prefix in (layout.SNAPSHOTS, layout.PACKS)):
        raise DamagedError(f"{where} holds snapshots, but its config is missing; put it back from a copy")
    if stored is None and _is_vacant(store):
        raise NotFoundError(f"there is no repository at {where}; check --repo, or make one with `vhs init`")
    if stored is None or is_foreign(stored.data):
        raise NotFoundError(f"{where} is not a vhs repository, and is not empty; choose another --repo")
    config = Config.decode(stored.data, f"the config of {where}")
    return Context(store, config, Protection(), cache, threads), created


def _is_vacant(store: Store) -> bool:
    """Whether the place holds nothing but what an unfinished creation leaves."""
    ours = (layout.CONTROL, layout.CONFIG)
    if store.remote or not os.path.isdir(store.location):
        return all(item.key in ours for item in store.list(""))
    # The store's listing would pass over empty folders and names that are not keys.
    try:
        names = os.listdir(store.location)
    except OSError as error:
        raise AccessDeniedError(f"cannot list {printable(store.location)}: {error.strerror}") from error
    return all(name in (*ours, "lost+found") or name.startswith(_LOCAL_STORE_FILES) for name in names)


def _create(store: Store) -> bool:
    """The config goes last, so a repository either does not exist or is whole."""
    store.prepare()
    store.swap(layout.CONTROL, Control().encode(), None)
    return store.swap(layout.CONFIG, Config(id=os.urandom(ID_SIZE)).encode(), None) is not None
