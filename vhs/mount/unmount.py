"""The end of a mount, which never drops a write that the caller has not given up."""

from __future__ import annotations

from functools import partial

from vhs.catalog import pins
from vhs.errors import ConflictError, DamagedError, NotFoundError, VhsError
from vhs.mount import drive, system
from vhs.mount.backends import BACKENDS
from vhs.mount.name_save import save_to_name
from vhs.mount.repositories import Reopen
from vhs.mount.service import client
from vhs.mount.service.handover import drive_key, end_history
from vhs.mount.state import reserve
from vhs.mount.state.folder import MountState, drop_unused_index, state_at
from vhs.mount.state.places import mounts_folder
from vhs.mount.state.record import MountRecord
from vhs.mount.unsaved import settle
from vhs.results.mounts import Mount
from vhs.runtime.cancellation import uncancelled
from vhs.runtime.job import Job
from vhs.runtime.messages import printable, some_of, warn

_EXIT_SECONDS = 5.0
_SAVES = 3


def describe(state: MountState, record: MountRecord) -> Mount:
    return Mount(
        id=record.snapshot,
        directory=state.directory,
        writable=record.writable,
        pin=record.pin,
        pid=record.pid,
        saved=record.saved,
    )


def release(state: MountState, record: MountRecord, reopen: Reopen) -> None:
    """Drop all that a mount held, once it is off its directory. Cancelled, this would leave its pin."""
    with uncancelled():
        _release(state, record, reopen)


def _release(state: MountState, record: MountRecord, reopen: Reopen) -> None:
    if record.lease or record.save_every_ns:
        client.drop(drive_key(state))  # First, so that no failure below leaves the lease being renewed.
    if record.base:
        end_history(state)
    BACKENDS[record.kind].release(state, record)
    if record.name and record.lease:
        try:
            with reopen(record.repository) as call:
                drive.release_lease(call.repo, record.name, record.lease)
        except VhsError as error:
            warn(f"the lease on {record.name} was not released ({error}), and will run out by itself")
    if record.pin:
        try:
            with reopen(record.repository) as call:
                pins.unpin(call.repo, record.pin)
        except VhsError as error:
            warn(f"the mount's pin was left ({error}); remove it with `vhs pin delete {record.pin}`")
    state.remove()
    reserve.settle(refill=record.writable)


def warn_of_excluded(record: MountRecord) -> None:
    """Tell of the writes that go with a mount although no snapshot has them."""
    if record.excluded:
        warn(
            f"dropped what was written in {printable(record.directory)} and left out of its last save: "
            f"{record.excluded}; with --no-ignore-files, no .vhsignore hides anything from `vhs pack`"
        )


def unmount(job: Job, directory: str, discard: bool, save: bool, reopen: Reopen) -> Mount:
    where = printable(directory)
    try:
        if state := state_at(directory):
            with state.locked(job.check) as exists:
                if exists and (record := _record_of(state, discard)):
                    if save and record.writable:
                        record = _save_and_take_down(state, record, reopen)
                    else:
                        _take_down(state, record, discard, reopen)
                    release(state, record, reopen)
                    if not discard:
                        warn_of_excluded(record)
                    return describe(state, record)
                if exists:  # An unmount was killed as it deleted this.
                    state.remove()
                    reserve.settle(refill=False)
    except OSError as error:
        raise VhsError(f"cannot unmount {where}: {error.strerror}") from error
    drop_unused_index(mounts_folder())  # In case this repeats a call that was cut short just before that.
    raise NotFoundError(f"{where} is not a vhs mount, or was mounted by another user or VHS_STATE_DIR")


def _record_of(state: MountState, discard: bool) -> MountRecord | None:
    try:
        return state.read()
    except DamagedError:
        if not discard:
            raise
        return MountRecord(directory=state.directory, kind="read-only", repository="", scope="", snapshot="")


def _save_and_take_down(state: MountState, record: MountRecord, reopen: Reopen) -> MountRecord:
    """Save a mount to its name and take it off its directory, saving again if it was written to meanwhile."""
    for _ in range(_SAVES):
        saved = save_to_name(partial(reopen, record.repository), state, record)
        record = state.read() or record
        if not saved:
            break
    _take_down(state, record, False, reopen)
    return record


def _take_down(state: MountState, record: MountRecord, discard: bool, reopen: Reopen) -> None:
    """Take a mount off its directory, and raise unless its writes may then be dropped."""
    backend, where = BACKENDS[record.kind], printable(state.directory)

    def refuse_to_lose(remedy: str) -> None:
        nonlocal record
        if not (clean := record if discard else settle(partial(reopen, record.repository), state, record)):
            raise ConflictError(f"{where} has unsaved writes; {remedy}, or drop them with --discard")
        record = clean

    mount_again = f"mount {record.snapshot[:12]} there again with {record.flags_to_recover} and save them"
    if state.is_mounted():
        served = backend.is_served(state, record)
        refuse_to_lose("save them with `vhs pack`" if served else mount_again)
        if not state.is_visible():
            raise VhsError(f"something else is mounted over {where}; unmount that first")
        system.unmount(state.directory, even_if_busy=not (served or backend.outlives_server))
    if discard and state.has_detached_disk():
        return  # There is nothing to wait for, and a damaged one could not be mounted to see.
    if backend.await_end(state, _EXIT_SECONDS):
        refuse_to_lose(mount_again)  # Something may have been written since the first look.
    elif record.writable and not discard:
        places = system.mount_points_of(state.source)
        elsewhere = f"at {some_of(places)}" if places else "as in a container"
        raise VhsError(f"{where} is still mounted elsewhere, {elsewhere}; end that, and try again")
