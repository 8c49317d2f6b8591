"""What mounting, saving and unmounting need from a kind of mount."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar, Protocol

from vhs.mount.state.folder import MountState
from vhs.mount.state.record import Kind, MountRecord
from vhs.snapshot.reader import Reader

if TYPE_CHECKING:
    from vhs.context import Call
    from vhs.mount.save import MountSave
    from vhs.mount.shared_images import SharedImage
    from vhs.restore.baseline import Baseline
    from vhs.results import SavedSnapshot


class Serve(Protocol):
    def __call__(
        self,
        state: MountState,
        images: Sequence[int] = (),
        under_overlay: bool = False,
        shared: Sequence[SharedImage] = (),
    ) -> None:
        """Mount the snapshot through FUSE on the directory of `state`. Only `images` can change."""


class Backend(Protocol):
    """One kind of mount. Its methods run with the mount's folder locked, and keep nothing in memory."""

    kind: ClassVar[Kind]
    outlives_server: ClassVar[bool]  # It goes on taking writes, so it is never taken from under its users.

    def suits(self, reader: Reader, writable: bool) -> bool:
        """Say whether this is the kind for a snapshot."""

    def create(self, state: MountState, record: MountRecord, reader: Reader) -> MountRecord:
        """Make what a new mount needs before its record is written, and complete that record."""

    def attach(self, state: MountState, record: MountRecord, reader: Reader, serve: Serve) -> MountRecord:
        """Put a new or stopped mount on its directory. Return its record, written if it has changed."""

    def is_served(self, state: MountState, record: MountRecord) -> bool:
        """Say whether the server that it was attached with still runs."""

    def await_end(self, state: MountState, seconds: float) -> bool:
        """Wait until a mount that is off its directory cannot be used from elsewhere, and say if so."""

    def has_unsaved(self, state: MountState, record: MountRecord) -> bool: ...

    def baseline(self, call: Call, state: MountState, record: MountRecord) -> Baseline | None:
        """Say which snapshot a running mount shows, and where it may not. None means that it cannot tell."""

    def bytes_used(self, state: MountState, record: MountRecord) -> int:
        """Add up the room that its writes take on this host."""

    def bytes_unsaved(self, state: MountState, record: MountRecord) -> int:
        """Add up what has changed since the last save, of a mount that has unsaved writes."""

    def save(self, saving: MountSave) -> SavedSnapshot:
        """Save what was written, through `saving.run`, and then call `saving.count_as_saved`."""

    def release(self, state: MountState, record: MountRecord) -> None:
        """Give up what it shares with other mounts. Its own folder stays, and it may be attached again."""
