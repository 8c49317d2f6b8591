"""The list of a state folder's mounts, running and stopped."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, suppress

from vhs.errors import DamagedError, VhsError
from vhs.mount import system
from vhs.mount.backends import BACKENDS
from vhs.mount.state.folder import MountState
from vhs.mount.state.places import folder_stem, mounts_folder
from vhs.mount.state.record import MountRecord
from vhs.mount.state.version import check_version
from vhs.results.mounts import MountStatus
from vhs.runtime.job import Job
from vhs.runtime.messages import printable, warn


def records() -> Iterator[tuple[MountState, MountRecord]]:
    """Yield each mount with its record, at the path where it is now. Lower layers are left out."""
    check_version()
    try:
        names = os.listdir(mounts_folder())
    except (FileNotFoundError, NotADirectoryError):
        return
    for folder in (f"{mounts_folder()}/{name}" for name in names):
        try:
            record = (state := MountState(folder, folder)).read()
        except DamagedError:
            warn(f"the record in {printable(folder)} is damaged, so that mount is not listed")
            continue
        except NotADirectoryError:
            continue
        if record and record.kind != "lower":
            points = system.mount_points_of(state.source)
            has_moved = points and not any(folder.startswith(folder_stem(point)) for point in points)
            is_bound_only = has_moved and os.path.isdir(record.directory)
            yield (
                MountState(points[0] if has_moved and not is_bound_only else record.directory, folder),
                record,
            )


def list_mounts(job: Job) -> list[MountStatus]:
    found = []
    for state, record in records():
        job.check()
        with suppress(FileNotFoundError):  # It is being unmounted.
            found.append(_status(job, state, record))
    return sorted(found, key=lambda mount: mount.directory)


def _status(job: Job, state: MountState, record: MountRecord) -> MountStatus:
    backend = BACKENDS[record.kind]
    # One that was made in another mount namespace is in no table here.
    is_placed = state.is_mounted() or record.namespace not in (0, system.mount_namespace())
    is_running = is_placed and backend.is_served(state, record)
    unsaved, used = record.writable, 0
    with ExitStack() as stack:
        # Only mounting a stopped mount's quota needs the lock, which a long save would keep.
        if not state.has_detached_disk() or stack.enter_context(state.locked(job.check)):
            try:
                unsaved, used = backend.has_unsaved(state, record), backend.bytes_used(state, record)
            except VhsError as error:
                warn(f"cannot tell what was written to {printable(state.directory)}: {error}")
    return MountStatus(
        directory=state.directory,
        name=record.name or next(iter(record.names or ()), None) if record.version < 3 else record.name,
        id=record.snapshot,
        repository=record.repository,
        writable=record.writable,
        backend="fuse",
        state="stopped" if not is_running else "conflict" if record.conflict else "running",
        unsaved=unsaved,
        bytes_used=used,
        quota=record.quota,
    )
