"""The baseline of a mount, from which a restore onto it or a diff with it starts."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

from vhs.arguments.host_paths import names_below, resolved
from vhs.context import Call
from vhs.errors import DamagedError, NotFoundError, SourceError, UnsupportedError
from vhs.mount import system
from vhs.mount.backends import BACKENDS
from vhs.mount.repositories import is_mount_of
from vhs.mount.state import quota
from vhs.mount.state.folder import MountState, state_at
from vhs.mount.state.record import MountRecord
from vhs.restore.baseline import Baseline


def baseline_of(
    call: Call, directory: str, path: str, check: Callable[[], None] | None = None
) -> Baseline | None:
    """Ask the mount on a directory, for the real `path` of that or of a child. None means to read it all.

    `check` is called while another has the mount locked, and gives up by raising `SourceError`.
    """
    with suppress(OSError, DamagedError, NotFoundError, SourceError, UnsupportedError):
        if state := state_at(directory):
            with state.locked(check or call.check) as exists:
                record = state.read() if exists else None
                is_known = record and (path == directory or record.kind == "images" or record.only_image)
                if record and is_known and _can_tell(call, state, record):
                    if record.quota:
                        quota.check_nothing_lost(state.folder, directory)
                    return BACKENDS[record.kind].baseline(call, state, record)
    return None


def _can_tell(call: Call, state: MountState, record: MountRecord) -> bool:
    """Say whether a mount is running, in this repository, with nothing but its own entries in it."""
    own = filter(None, [*call.repo.own.folders(), call.repo.own.key_file])
    return (
        state.is_visible()
        and BACKENDS[record.kind].is_served(state, record)
        and is_mount_of(call.repo, record)
        and not system.mounts_inside(state.directory)
        and not any(names_below(state.directory, resolved(path)) is not None for path in own)
    )
