"""A writable tree: an overlay on EROFS images or on a view of the snapshot, saved from its upper layer."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, ClassVar

from vhs.mount import system
from vhs.mount.backends.protocol import Backend, Serve
from vhs.mount.erofs.layers import Layers
from vhs.mount.overlay import lower, originals, upper
from vhs.mount.overlay.choice import choose, wanted_backend
from vhs.mount.overlay.kernel import await_overlay_end, mount_overlay
from vhs.mount.overlay.recovery import with_whole_images
from vhs.mount.state import quota
from vhs.mount.state.folder import MountState
from vhs.mount.state.record import Kind, MountRecord
from vhs.results import SavedSnapshot
from vhs.snapshot.images import images_in
from vhs.snapshot.reader import Reader

if TYPE_CHECKING:
    from vhs.context import Call
    from vhs.mount.save import MountSave
    from vhs.restore.baseline import Baseline


class Tree(Backend):
    kind: ClassVar[Kind] = "tree"
    outlives_server = True

    def suits(self, reader: Reader, writable: bool) -> bool:
        return writable

    def create(self, state: MountState, record: MountRecord, reader: Reader) -> MountRecord:
        return choose(state, record.replace(unused=True), reader)

    def attach(self, state: MountState, record: MountRecord, reader: Reader, serve: Serve) -> MountRecord:
        return (_attach_to_images if record.base else _attach_to_view)(state, record, reader, serve)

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
        return upper.room_taken(state)

    def bytes_unsaved(self, state: MountState, record: MountRecord) -> int:
        return upper.room_taken(state, since=record.clean)

    def release(self, state: MountState, record: MountRecord) -> None:
        if not record.base:
            lower.leave(state, record)
            return
        lower.leave(state, record, partial(Layers(state, lower.lower_of(record)).leave_base, record))

    def save(self, saving: MountSave) -> SavedSnapshot:
        from vhs.mount.overlay.save import save_tree

        return save_tree(saving)


class ReadOnlyTree(Tree):
    """A tree whose upper layer stays empty. Only FUSE can keep other users out, so it must be asked for."""

    kind = "read-only-tree"
    outlives_server = False

    def suits(self, reader: Reader, writable: bool) -> bool:
        return wanted_backend() == "erofs" and not writable and not reader.read(images_in)

    def has_unsaved(self, state: MountState, record: MountRecord) -> bool:
        return False

    def bytes_used(self, state: MountState, record: MountRecord) -> int:
        return 0


def _attach_to_view(state: MountState, record: MountRecord, reader: Reader, serve: Serve) -> MountRecord:
    view = lower.lower_of(record).directory
    with lower.joined(state, record, partial(serve, under_overlay=True), reader.call.check) as lower_id:
        pass
    record = _with_upper(state, record.replace(lower_id=lower_id), view)
    with originals.originals_cached(state, view, reader):
        mount_overlay(state, record, [view])
    return record


def _attach_to_images(state: MountState, record: MountRecord, reader: Reader, serve: Serve) -> MountRecord:
    repo, layers = reader.call.repo, Layers(state, data := lower.lower_of(record))
    if record.recovered:
        record = with_whole_images(state, record, reader, layers)
        layers.write_note(repo, record, reader.located)
    serve_data = partial(serve, under_overlay=True)
    with lower.joined(state, record, serve_data, reader.call.check, layers.note) as lower_id:
        layers.join_base(repo, record)
    with layers.mounted(repo, record) as images:
        record = _with_upper(state, record.replace(lower_id=lower_id), images[0])
        mount_overlay(state, record, images, data.directory)
    return record


def _with_upper(state: MountState, record: MountRecord, top_layer: str) -> MountRecord:
    """Make the upper layer if there is none yet, and write the record that says that it may be written to."""
    if not system.status_of(state.upper):
        upper.create(state, top_layer)
        record = record.replace(clean=upper.fingerprint(state, record))
    state.write(record := record.replace(unused=False))
    return record
