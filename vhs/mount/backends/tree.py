"""A writable tree: an overlay on a read-only mount of the snapshot, saved from its upper layer."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from vhs.mount import system
from vhs.mount.backends.protocol import Backend, Serve
from vhs.mount.overlay import lower, originals, upper
from vhs.mount.overlay.kernel import await_overlay_end, mount_overlay
from vhs.mount.state import quota
from vhs.mount.state.folder import MountState
from vhs.mount.state.record import MountRecord
from vhs.results import SavedSnapshot
from vhs.snapshot.reader import Reader

if TYPE_CHECKING:
    from vhs.context import Call
    from vhs.mount.save import MountSave
    from vhs.restore.baseline import Baseline


class Tree(Backend):
    kind = "tree"
    outlives_server = True

    def suits(self, reader: Reader, writable: bool) -> bool:
        return writable

    def create(self, state: MountState, record: MountRecord, reader: Reader) -> MountRecord:
        return record.replace(unused=True)

    def attach(self, state: MountState, record: MountRecord, reader: Reader, serve: Serve) -> MountRecord:
        directory, lower_id = lower.join(state, record, partial(serve, under_overlay=True), reader.call.check)
        if not system.status_of(state.upper):
            upper.create(state, directory)
            record = record.replace(clean=upper.fingerprint(state, record))
        state.write(record := record.replace(lower_id=lower_id, unused=False))
        with originals.originals_cached(state, directory, reader):
            mount_overlay(state, directory, record.suid)
        return record

    def is_served(self, state: MountState, record: MountRecord) -> bool:
        return lower.is_served(record)

    def await_end(self, state: MountState, seconds: float) -> bool:
        return await_overlay_end(state, seconds)

    def has_unsaved(self, state: MountState, record: MountRecord) -> bool:
        return upper.has_unsaved(state, record)

    def baseline(self, call: Call, state: MountState, record: MountRecord) -> Baseline | None:
        from vhs.mount.overlay.baseline import tree_baseline

        return tree_baseline(call, state, record)

    def bytes_used(self, state: MountState, record: MountRecord) -> int:
        if record.quota or not system.status_of(state.upper):
            return quota.used(state.folder, record.quota) if record.quota else 0
        return sum(
            {status.st_ino: status.st_blocks * 512 for _, status in upper.statuses(state.upper)}.values()
        )

    def release(self, state: MountState, record: MountRecord) -> None:
        lower.leave(state, record)

    def save(self, saving: MountSave) -> SavedSnapshot:
        from vhs.mount.overlay.save import save_tree

        return save_tree(saving)
