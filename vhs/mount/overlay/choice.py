"""The choice of what a new tree lies on: EROFS images if they can be had, and otherwise the FUSE view."""

from __future__ import annotations

import os

from vhs import _core
from vhs.errors import UnsupportedError, UsageError
from vhs.format.paths import path_of
from vhs.manifest.cursor import Cursor
from vhs.mount.erofs import bases
from vhs.mount.erofs.image import UnfitError
from vhs.mount.erofs.layers import Layers
from vhs.mount.overlay import lower
from vhs.mount.overlay.kernel import try_erofs
from vhs.mount.state.folder import MountState
from vhs.mount.state.record import MountRecord
from vhs.runtime.messages import note, printable
from vhs.snapshot.reader import Reader

_VARIABLE = "VHS_MOUNT_BACKEND"


def wanted_backend() -> str:
    """Give the backend that the user insists on, or nothing."""
    wanted = os.environ.get(_VARIABLE, "")
    if (name := wanted.strip().lower()) not in ("", "erofs", "fuse"):
        raise UsageError(f"{_VARIABLE} must be erofs or fuse, not '{printable(wanted)}'")
    return name


def choose(state: MountState, record: MountRecord, reader: Reader) -> MountRecord:
    """Make a new tree's images, if it is to have any, and name them in its record."""
    wanted, repo = wanted_backend(), reader.call.repo
    if wanted != "fuse":
        layers = Layers(state, data := lower.data_layer_of(record))
        has_worked = data.has_server() and (first := data.read()) and first.base
        problem = None if has_worked else try_erofs(layers.scratch_point, repo.protection.encrypted)
        try:
            if not problem:
                made = reader.read(lambda cursor: layers.make(repo, record, cursor, may_be_slow=bool(wanted)))
                if not made:
                    return record.replace(wants_base=True)
                layers.write_note(repo, made, reader.located)
                return made
        except UnfitError as error:
            _refuse_hidden(reader)
            if not wanted:
                note(f"{error}; so this tree is served through FUSE, which is slower")
                return record
            problem = str(error)
        if wanted:
            raise UnsupportedError(f"{problem}; mount without {_VARIABLE}=erofs")
    if not (bases.is_huge(reader.cursor) or lower.lower_of(record).has_server()):
        _refuse_hidden(reader)
    return record


def _refuse_hidden(reader: Reader) -> None:
    if (index := _core.first_hidden(table := reader.read(Cursor.load))) is not None:
        raise UnsupportedError(
            f"{printable(path_of(table.key(index)))} is a character device numbered 0:0, which overlayfs "
            "would hide as a whiteout; mount without --writable, or use `vhs restore`"
        )
