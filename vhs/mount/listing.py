"""The list of a state folder's mounts, running and stopped."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Literal

from vhs.errors import DamagedError, VhsError
from vhs.mount import system
from vhs.mount.backends import BACKENDS
from vhs.mount.repositories import Reopen
from vhs.mount.state import quota
from vhs.mount.state.folder import MountState
from vhs.mount.state.places import SOURCE_PREFIX, mounts_folder
from vhs.mount.state.record import MountRecord
from vhs.mount.state.version import check_version
from vhs.mount.unsaved import clean_record
from vhs.results.mounts import MountStatus
from vhs.runtime.job import Job
from vhs.runtime.messages import printable, warn

_FIRST_VERSION_WITH_NAME = 3  # An earlier record has only `names`.


def records() -> Iterator[tuple[MountState, MountRecord]]:
    """Yield each mount with its record, at the path where it is now. Lower layers are left out."""
    try:
        check_version()
        names = os.listdir(mounts_folder())
    except (FileNotFoundError, NotADirectoryError):
        return
    except OSError as error:
        raise VhsError(f"cannot list the mounts in {printable(mounts_folder())}: {error.strerror}") from error
    parent, points = mounts_folder(), system.mount_points(SOURCE_PREFIX)
    for folder in (f"{parent}/{name}" for name in names):
        try:
            record = (state := MountState(folder, folder)).read()
        except DamagedError:
            warn(f"the record in {printable(folder)} is damaged, so that mount is not listed")
            continue
        except NotADirectoryError:
            continue
        except OSError as error:
            warn(f"cannot read {printable(folder)}, so that mount is not listed: {error.strerror}")
            continue
        if record and record.kind != "lower":
            yield MountState(_path_among(points.get(state.source, []), record), folder), record


def present_path(state: MountState, record: MountRecord) -> str:
    """Give the path that `unmount` knows a mount by. Renaming a directory above it changes that."""
    if system.source_at(record.directory) == state.source:
        return record.directory
    return _path_among(system.mount_points_of(state.source), record)


def _path_among(points: list[str], record: MountRecord) -> str:
    return record.directory if not points or record.directory in points else points[0]


def list_mounts(job: Job, reopen: Reopen) -> list[MountStatus]:
    found = []
    points, can_reach = system.mount_points(SOURCE_PREFIX), cache(system.can_reach_namespace)
    for state, record in records():
        job.check()
        unsaved, used, changed = _writes(job, state, record, reopen)
        status = MountStatus(
            directory=state.directory,
            name=_name(record),
            id=record.snapshot,
            repository=record.repository,
            writable=record.writable,
            backend="erofs" if record.base else "fuse",
            state=_state(state, record, points.get(state.source, []), can_reach),
            unsaved=unsaved,
            bytes_used=used,
            bytes_unsaved=changed,
            quota=record.quota,
            save_error=record.save_error,
        )
        if not _is_gone(state):
            found.append(status)
    return sorted(found, key=lambda mount: mount.directory)


def _name(record: MountRecord) -> str | None:
    if record.name or record.version >= _FIRST_VERSION_WITH_NAME:
        return record.name
    return next(iter(record.names or ()), None)


def _state(
    state: MountState, record: MountRecord, points: list[str], can_reach: Callable[[int], bool]
) -> Literal["running", "conflict", "stopped"]:
    # One that was made in another mount namespace is in no table here.
    is_foreign = record.namespace not in (0, system.mount_namespace())
    is_foreign = is_foreign and can_reach(record.namespace)
    try:
        # It may have been mounted since `points` were read.
        is_mounted = is_foreign or state.directory in points or state.is_visible()
        is_running = is_mounted and BACKENDS[record.kind].is_served(state, record)
    except DamagedError:  # The record of its lower layer.
        is_running = False
    if not is_running:
        return "stopped"
    return "conflict" if record.conflict else "running"


def _writes(job: Job, state: MountState, record: MountRecord, reopen: Reopen) -> tuple[bool, int, int]:
    """Say whether a mount has unsaved writes, as it may if there is no telling. Give the size of all
    its writes too, and of the unsaved ones.
    """
    backend, unsaved = BACKENDS[record.kind], record.writable
    try:
        if state.has_detached_disk():  # Only then is the lock needed, which a long save would keep.
            with state.locked(job.check):
                if not _is_gone(state):
                    quota.attach(state.folder)
        state.never_attach()
        open_call = partial(reopen, record.repository)
        try:
            unsaved = not clean_record(open_call, state, record)
        except OSError:  # It may have left its directory, or lost its server, just as it was asked.
            unsaved = not clean_record(open_call, state, record)
        return (
            unsaved,
            backend.bytes_used(state, record),
            backend.bytes_unsaved(state, record) if unsaved else 0,
        )
    except (OSError, VhsError) as error:
        job.check()
        if not _is_gone(state):
            reason = error.strerror if isinstance(error, OSError) else error
            warn(f"cannot tell what was written to {printable(state.directory)}: {reason}")
        return unsaved, 0, 0


def _is_gone(state: MountState) -> bool:
    """Say whether a mount has been unmounted meanwhile, which deletes its record first."""
    try:
        return state.read() is None
    except DamagedError:
        return False
