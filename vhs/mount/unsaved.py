"""Whether a mount has writes to lose, where telling that may take its repository."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress

from vhs.context import Call
from vhs.errors import CancelledError, VhsError
from vhs.mount.backends import BACKENDS
from vhs.mount.overlay import upper
from vhs.mount.repositories import is_mount_of
from vhs.mount.state.folder import MountState
from vhs.mount.state.record import MountRecord

OpenCall = Callable[[], AbstractContextManager[Call]]  # Begins a call on a mount's repository.


def clean_record(open_call: OpenCall, state: MountState, record: MountRecord) -> MountRecord | None:
    """Give the record by which a mount has nothing unsaved, or None if it has, or may have.

    That is a new record if all that has happened is copy-ups that changed nothing.
    """
    if not BACKENDS[record.kind].has_unsaved(state, record):
        return record
    try:
        if not upper.may_be_unchanged(state, record):
            return None
        from vhs.mount.overlay.idle_copies import fingerprint_if_idle

        with open_call() as call:
            clean = fingerprint_if_idle(call, state, record) if is_mount_of(call.repo, record) else None
    except CancelledError:
        raise
    except (VhsError, OSError):
        return None
    record = record.replace(clean=clean)
    return None if clean is None or upper.has_unsaved(state, record) else record


def settle(open_call: OpenCall, state: MountState, record: MountRecord) -> MountRecord | None:
    """Do as `clean_record` does, for a locked mount, and keep the result so as to compare only once."""
    if (clean := clean_record(open_call, state, record)) and clean is not record:
        with suppress(OSError):
            state.write(clean)
    return clean
