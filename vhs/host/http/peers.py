"""The process at the other end of a connection, which may see other files at a path than the gateway does."""

from __future__ import annotations

import errno
import os
import socket
from contextlib import suppress

from vhs.errors import TargetError
from vhs.mount.service import wire
from vhs.runtime.messages import printable


class Peer:
    """A client. `root` leads to its files if it is known to have another mount namespace or root."""

    def __init__(self, root: str | None = None) -> None:
        self.root = root

    @staticmethod
    def of(client: socket.socket) -> Peer:
        with suppress(OSError):  # It has ended, or is hidden from this process.
            process = f"/proc/{wire.peer_of(client)[0]}"
            if not all(
                os.path.samefile(f"{process}/{link}", f"/proc/self/{link}") for link in ("ns/mnt", "root")
            ):
                return Peer(f"{process}/root")
        return Peer()

    def sees(self, path: str) -> bool:
        """Say whether an absolute path, or as much of it as exists, is the same thing for the client."""
        # An absolute symlink below `root` leads back to the gateway's files, so its target is compared too.
        return self.root is None or all(map(self._has_same, {path, os.path.realpath(path)}))

    def check_path(self, path: str) -> None:
        if not self.sees(path):
            raise TargetError(
                f"the host service does not see {printable(path)} as this client does, since they are in "
                "different mount namespaces; give both the same paths"
            )

    def _has_same(self, path: str) -> bool:
        while (own := _identity(path)) == _identity(f"{self.root}{path}"):
            if own != errno.ENOENT:
                return True
            path = os.path.dirname(path)
        return False


def _identity(path: str) -> tuple[int, int] | int | None:
    try:
        status = os.stat(path)
    except OSError as error:
        return error.errno
    return status.st_dev, status.st_ino
