"""A server process, as its keeper sees it."""

from __future__ import annotations

import os
import signal
import socket
from collections import deque
from contextlib import suppress

from vhs.mount.service.wire import Message


class Child:
    """A server, with a channel on its standard input and its standard error in a pipe."""

    def __init__(self, command: list[str]) -> None:
        self.command = command
        self.version: str | None = None  # Set once it is ready.
        self.outbox: deque[Message] = deque()
        self.last_words = ""
        self.channel, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.output, their_output = socket.socketpair()
        with theirs, their_output:
            streams = [
                (os.POSIX_SPAWN_DUP2, file.fileno(), to)
                for to, file in enumerate((theirs, their_output, their_output))
            ]
            try:
                # In a group of its own, so that Ctrl-C reaches only the keeper.
                self.pid = os.posix_spawn(command[0], command, os.environ, file_actions=streams, setpgroup=0)
            except OSError:
                self.close()
                raise
        self.channel.setblocking(False)
        self.output.setblocking(False)

    def is_dead(self) -> bool:
        """Say whether it was killed, even if a thread that waits for its own mount keeps its files open."""
        try:
            with open(f"/proc/{self.pid}/stat", "rb") as status:
                return status.read().rpartition(b") ")[2].startswith(b"Z")
        except OSError:
            return False

    def kill(self) -> None:
        with suppress(ProcessLookupError):  # It has not been waited for, so the ID is still its own.
            os.kill(self.pid, signal.SIGKILL)

    def close(self) -> None:
        self.channel.close()
        self.output.close()
