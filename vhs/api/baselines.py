"""The way from `restore` and `diff` to the mounts, which other paths never load."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from vhs.errors import SourceError
from vhs.mount.state.places import mounts_around

if TYPE_CHECKING:
    from vhs.context import Call
    from vhs.restore.baseline import Baseline


def find_baseline(call: Call, path: bytes) -> Baseline | None:
    try:
        mounts = mounts_around([os.fsdecode(path)])
    except SourceError:  # Only a save must know for sure.
        return None
    if not mounts:
        return None
    from vhs.mount.baseline import baseline_of

    directory, real_path = mounts[0]
    # A restore replaces a symlink to a file, and a diff names the file after it.
    return (
        None if real_path != directory and os.path.islink(path) else baseline_of(call, directory, real_path)
    )
