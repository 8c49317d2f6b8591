"""The baseline of a writable tree."""

from __future__ import annotations

import os
from collections.abc import Iterator

from vhs.context import Call
from vhs.format.paths import key_of, own_range
from vhs.manifest.key_set import KeySet
from vhs.mount import system
from vhs.mount.overlay import upper
from vhs.mount.overlay.changes import changed_since_save
from vhs.mount.state.folder import MountState
from vhs.mount.state.record import MountRecord
from vhs.restore.baseline import Baseline

_HOLD_IDS = {"system.posix_acl_access", "system.posix_acl_default", "security.capability"}


def tree_baseline(call: Call, state: MountState, record: MountRecord) -> Baseline | None:
    if not (found := changed_since_save(call, state, record)):
        return None
    located, changed = found
    touched = KeySet(map(own_range, _with_stray_ids(state, record)) if record.idmap and record.saved else ())
    return Baseline(located=located, idmap=record.id_ranges, changed=KeySet(changed), touched=touched)


def _with_stray_ids(state: MountState, record: MountRecord) -> Iterator[bytes]:
    """Yield the keys of written entries that may have IDs outside the map, which a save takes as they are."""
    top = os.fsencode(state.upper)
    for path, status in upper.statuses(state.upper):
        is_mapped = all(
            any(shown <= number < shown + count for _, shown, count in record.id_ranges)
            for number in (status.st_uid, status.st_gid)
        )
        with system.short_path(path) as short:
            if not is_mapped or _HOLD_IDS.intersection(os.listxattr(short, follow_symlinks=False)):
                yield key_of(path[len(top) :].split(b"/")[1:])
