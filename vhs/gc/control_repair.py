"""The repair of a `gc` object that is damaged or missing. spec/FORMAT.md says why that is safe."""

from __future__ import annotations

from vhs.catalog.roots import read_control
from vhs.context import Repo
from vhs.errors import DamagedError
from vhs.format import layout
from vhs.format.control import Control
from vhs.runtime.messages import warn
from vhs.store import Store

# More than all the runs of gc between two rebuilds, so the new epoch is above every stamp there is.
_EPOCHS_PER_REBUILD = 1 << 40


def rebuild_control_if_lost(repo: Repo) -> None:
    while True:
        # The version comes first, so that the swap cannot replace what another collector has just rebuilt.
        version = _version(repo.store)
        try:
            read_control(repo)
            return
        except DamagedError:
            epoch = _next_rebuild(repo.store) * _EPOCHS_PER_REBUILD
        data = repo.protection.seal(Control(epoch=epoch, horizon=epoch).encode(), layout.CONTROL)
        if repo.store.swap(layout.CONTROL, data, version):
            warn(
                "rebuilt the repository's `gc` object, which was damaged or missing; "
                "run `vhs verify --read-data`, since its record of damaged packs is lost"
            )


def _version(store: Store) -> str | None:
    try:
        stored = store.read(layout.CONTROL)
    except DamagedError:  # It is no object at all, so nobody can be swapping it.
        store.delete([layout.CONTROL])
        return None
    return stored.version if stored else None


def _next_rebuild(store: Store) -> int:
    """Count this rebuild where the count survives the next loss."""
    numbers = (item.key.removeprefix(layout.REBUILDS) for item in store.list(layout.REBUILDS))
    number = 1 + max((int(text) for text in numbers if text.isdigit() and len(text) <= 6), default=0)
    store.put(f"{layout.REBUILDS}{number}", [])
    return number
