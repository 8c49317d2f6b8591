"""The file handles by which overlayfs keeps the names of a changed hard link together.

Without one, a link whose mode was changed splits in two once the kernel has evicted its original, and a
write under one name can undo a write under another. But overlayfs finds a file stale that the kernel knows
by its handle alone. So before the server answers, it has the kernel look the file up by its path.
"""

from __future__ import annotations

import os
import socket
import threading
from typing import NoReturn

from vhs.format.paths import names_of
from vhs.mount import system

_HELD_SECONDS = 0.25  # From the answer until the kernel has used it, with much to spare.


class PathOpener:
    """Looks entries up through the server's own mount, at a directory in some mount namespace."""

    def __init__(self, directory: str, namespace: int) -> None:
        self._directory = os.fsencode(directory)
        self._namespace = namespace
        self._one_at_a_time = threading.Lock()

    def look_up(self, key: bytes) -> bool:
        """Keep an entry in the kernel's cache for a moment. Say whether that worked.

        A child opens it: a server that was killed as it waited for its own answer could never end.
        """
        with self._one_at_a_time:
            ours, theirs = socket.socketpair()
            with ours:
                with theirs:
                    if not (child := os.fork()):
                        self._send_entry(key, theirs)
                os.waitpid(child, 0)
                held = socket.recv_fds(ours, 1, 1)[1]
        if held:
            threading.Timer(_HELD_SECONDS, os.close, held).start()
        return bool(held)

    def _send_entry(self, key: bytes, parent: socket.socket) -> NoReturn:
        try:
            os.dup2(parent.fileno(), 0)
            system.enter_mount_namespace(self._namespace)
            os.closerange(3, os.sysconf("SC_OPEN_MAX"))
            with system.short_path(b"/".join([self._directory, *names_of(key)])) as short:
                entry = os.open(short, os.O_PATH | os.O_NOFOLLOW)
            socket.send_fds(socket.socket(fileno=0), [b"."], [entry])
        finally:
            os._exit(0)
