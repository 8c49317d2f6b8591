"""A plain FUSE mount, one that nothing can change. It is saved like any directory, unless with parts."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, ClassVar

from vhs.mount.backends.protocol import Backend, Serve
from vhs.mount.erofs.bases import is_huge
from vhs.mount.overlay import lower
from vhs.mount.repositories import mounted_snapshot
from vhs.mount.shared_images import shareable, shared_images
from vhs.mount.state.folder import MountState
from vhs.mount.state.record import Kind, MountRecord
from vhs.restore.baseline import Baseline
from vhs.results import SavedSnapshot
from vhs.snapshot.images import images_in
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
        # To share an image, all of its manifest is read.
        is_wanted = record.read_only or not is_huge(reader.cursor)
        return record.replace(shared=shareable(record, list(reader.read(images_in)) if is_wanted else []))

    def attach(self, state: MountState, record: MountRecord, reader: Reader, serve: Serve) -> MountRecord:
        with shared_images(state, record, reader, partial(serve, under_overlay=True)) as shared:
            serve(state, record.images or (), shared=shared)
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
        from vhs.mount.image_save import save_images

        return save_images(saving)

    def release(self, state: MountState, record: MountRecord) -> None:
        if record.shared:
            lower.leave(state, record)
