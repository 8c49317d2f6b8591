"""The repository that a mount belongs to, which need not be the caller's."""

from collections.abc import Callable
from contextlib import AbstractContextManager

from vhs.catalog.pins import pinned
from vhs.catalog.refs import Located, find_by_id, resolve
from vhs.context import Call, Repo
from vhs.mount.state.record import MountRecord

Reopen = Callable[[str], AbstractContextManager[Call]]  # Begins a call on the repository at a location.


def mounted_snapshot(repo: Repo, record: MountRecord) -> Located:
    return (record.pin and pinned(repo, record.pin)) or resolve(repo, record.snapshot)


def is_mount_of(repo: Repo, record: MountRecord) -> bool:
    """Say whether a mount is of this repository. The scope that vhs 1.0 gave a bucket followed the region."""
    if record.scope == repo.scope or record.repository != repo.store.location:
        return record.scope == repo.scope
    return bool(pinned(repo, record.pin) if record.pin else find_by_id(repo, record.snapshot))
