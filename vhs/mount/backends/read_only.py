"""A plain FUSE mount, one that nothing can change."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from vhs.mount.backends.protocol import Backend, Serve
from vhs.mount.repositories import mounted_snapshot
from vhs.mount.state.folder import MountState
from vhs.mount.state.record import Kind, MountRecord
from vhs.restore.baseline import Baseline
from vhs.results import SavedSnapshot
from vhs.snapshot.reader import Reader

if TYPE_CHECKING:
    from vhs.context import Call
    from vhs.mount.save import MountSave


class ReadOnly(Backend):
    kind: ClassVar[Kind] = "read-only"
    outlives_server = False

    def suits(self, reader: Reader, writable: bool) -> bool:
        return not writable

    def create(self, state: MountState, record: MountRecord, reader: Reader) -> MountRecord:
        return record

    def attach(self, state: MountState, record: MountRecord, reader: Reader, serve: Serve) -> MountRecord:
        serve(state, record.images or ())
        return record

    def is_served(self, state: MountState, record: MountRecord) -> bool:
        return state.has_server()

    def await_end(self, state: MountState, seconds: float) -> bool:
        return state.await_server_exit(seconds)

    def has_unsaved(self, state: MountState, record: MountRecord) -> bool:
        return False

    def baseline(self, call: Call, state: MountState, record: MountRecord) -> Baseline | None:
        if record.kind == "lower":  # It shows some xattrs under other names.
            return None
        return Baseline(located=mounted_snapshot(call.repo, record), idmap=record.id_ranges)

    def bytes_used(self, state: MountState, record: MountRecord) -> int:
        return 0

    def bytes_unsaved(self, state: MountState, record: MountRecord) -> int:
        return 0

    def save(self, saving: MountSave) -> SavedSnapshot:
        raise AssertionError("a read-only mount is saved like any directory")

    def release(self, state: MountState, record: MountRecord) -> None:
        pass
