"""The images of a stopped tree, which may have been damaged since its writes were made over them."""

from __future__ import annotations

import os
from contextlib import suppress
from functools import partial

from vhs.errors import DamagedError
from vhs.mount.erofs.layers import Layers
from vhs.mount.overlay import lower, upper
from vhs.mount.state.folder import MountState
from vhs.mount.state.record import MountRecord
from vhs.runtime.messages import note, printable
from vhs.snapshot.reader import Reader


def with_whole_images(state: MountState, record: MountRecord, reader: Reader, layers: Layers) -> MountRecord:
    """Check a tree's images, make them again if need be, and give the record that names them."""
    repo, where = reader.call.repo, printable(state.directory)
    if layers.are_whole(repo, record):
        return record
    note(f"making the damaged images under {where} again")
    made = reader.read(lambda cursor: layers.make_again(repo, record, cursor))
    if (made.base, made.delta) != (record.base, record.delta):
        # Overlayfs passes over a handle that it cannot open, but ties the names of a hard link by theirs.
        if upper.partly_copied_links(state):
            raise DamagedError(
                f"the images under {where} are lost, and its hard links cannot be put together without them; "
                f"copy its writes out of {printable(state.data)}, then run `vhs unmount --discard`"
            )
        for copy in upper.copied_links(state):
            os.unlink(copy)
        with suppress(OSError):
            os.removexattr(state.upper, "trusted.overlay.origin")
        lower.leave(state, record, partial(layers.leave_base, record))
        state.write(made)
    return made
