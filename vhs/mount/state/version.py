"""The version of a state folder's layout, which tells a release that it is too old for one."""

from __future__ import annotations

import os
from contextlib import suppress

from vhs.arguments.host_paths import state_folder
from vhs.errors import UnsupportedError
from vhs.runtime.messages import printable

VERSION = 4  # That of vhs 1.0 is 1. A folder without the file is at most 2.


def too_new(version: int, what: str = "the state folder") -> UnsupportedError:
    return UnsupportedError(
        f"{what} {printable(state_folder())} has version {version}, and this vhs knows up to "
        f"{VERSION}; use the newer vhs that wrote it"
    )


def check_version(upgrade: bool = False) -> None:
    """Refuse a later release's folder. With `upgrade`, mark an earlier one's as ours if there is room."""
    path, found = f"{state_folder()}/version", 0
    # Each record has its version too, so nothing is misread if this file is lost or cannot be read.
    with suppress(OSError, ValueError), open(path, "rb") as file:
        found = int(file.read(32))
    if found > VERSION:
        raise too_new(found)
    if upgrade and found < VERSION:
        flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW
        with suppress(OSError), open(os.open(path, flags, 0o600), "wb") as draft:
            draft.write(b"%d\n" % VERSION)
