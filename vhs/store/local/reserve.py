"""Space held back so that forget and gc, which must write before they delete, work on a full disk."""

from __future__ import annotations

import errno
import os
from contextlib import suppress

from vhs.store.local.folders import RESERVE_NAME, closing_fd
from vhs.store.local.owner import other_owner

RESERVE_BYTES = 256 * 1024
NO_SPACE = (errno.ENOSPC, errno.EDQUOT)


class Reserve:
    """One file in the root. Processes race for it without a lock: the worst outcome is a retry."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._path = f"{root}/{RESERVE_NAME}"

    def build(self) -> None:
        """Make the reserve unless it is whole. Raise `OSError` only if there is no room for it."""
        try:
            with suppress(FileNotFoundError):
                if os.lstat(self._path).st_size >= RESERVE_BYTES:
                    return
                os.unlink(self._path)  # Never grown in place: it could be a link to anything.
            with closing_fd(os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)) as file:
                if owner := other_owner(self._root):
                    owner.give(file)
                os.posix_fallocate(file, 0, RESERVE_BYTES)
        except OSError as error:
            if error.errno in NO_SPACE:
                self.release()
                raise

    def build_if_room(self) -> None:
        with suppress(OSError):
            self.build()

    def release(self) -> None:
        with suppress(OSError):
            os.unlink(self._path)
