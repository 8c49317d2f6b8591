"""The save of a mount to the name that was mounted, which needs no arguments."""

from __future__ import annotations

from vhs.errors import ConflictError, UsageError
from vhs.mount.repositories import is_mount_of
from vhs.mount.state.folder import MountState
from vhs.mount.state.record import MountRecord
from vhs.mount.unsaved import OpenCall, settle
from vhs.results import SavedSnapshot
from vhs.runtime.messages import printable


def has_changed(open_call: OpenCall, state: MountState, record: MountRecord) -> bool:
    """Say whether a mount shows anything but what it last found or left under its name."""
    left_at = (record.names or {}).get(record.name or "")
    is_elsewhere = record.saved not in (None, left_at)
    return is_elsewhere or bool(record.excluded) or not settle(open_call, state, record)


def save_to_name(open_call: OpenCall, state: MountState, record: MountRecord) -> SavedSnapshot | None:
    """Save all of a locked mount to the name that was mounted, if anything has changed.

    If another writer has moved or leased the name, that raises `ConflictError`, and the snapshot is kept.
    """
    where = printable(state.directory)
    if not record.name:
        raise UsageError(
            f"{where} was not mounted by a name, or not by this vhs; save it with `vhs pack --name`"
        )
    if not has_changed(open_call, state, record):
        return None
    from vhs.mount.sources import WritableMount, require_running
    from vhs.save.options import SaveOptions
    from vhs.save.sources.origins import open_sources
    from vhs.save.sources.scan import Scan

    require_running(state, record)
    options = SaveOptions.check(name=record.name)
    with open_sources(state.directory, None) as sources, open_call() as call:
        if not is_mount_of(call.repo, record):
            raise ConflictError(
                f"{printable(record.repository)} is no longer the repository that {where} is of"
            )
        scan = Scan(sources=sources, excludes=b"", idmap=[], rehash=False, strict=False, ignore_files=False)
        return WritableMount(state, record).save(call, options, scan, None, only_if_unmoved=True)
