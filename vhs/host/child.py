"""A server process, as its keeper sees it."""

from __future__ import annotations

import os
import signal
import socket
import time
from collections import deque
from contextlib import suppress

from vhs.mount.service.wire import Message

_LINGER_SECONDS = 0.25


class Child:
    """A server, with a channel on its standard input and its standard error in a pipe."""

    def __init__(self, command: list[str], restarter: socket.socket | None) -> None:
        self.command = command
        self.restarter = restarter  # The caller who asked for it, until it has all mounts or has failed.
        self.resumed_at = 0.0  # When it had them all.
        self.refused: set[str] = set()  # The entries that it could not resume.
        self._ended_at = 0.0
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
            except (OSError, ValueError):
                self.close()
                raise
        self.channel.setblocking(False)
        self.output.setblocking(False)

    def is_dead(self) -> bool:
        """Say whether it was killed, even if a thread that waits for its own mount keeps its files open.

        No thread may still be on its way out: it could take a request that would then never be sent again.
        """
        try:
            if self._state_of(self.pid) != b"Z":
                return False
            self._ended_at = self._ended_at or time.monotonic()
            return time.monotonic() > self._ended_at + _LINGER_SECONDS and all(
                self._state_of(int(thread)) != b"R" for thread in os.listdir(f"/proc/{self.pid}/task")
            )
        except OSError:
            return False

    def _state_of(self, thread: int) -> bytes:
        with open(f"/proc/{self.pid}/task/{thread}/stat", "rb") as status:
            return status.read().rpartition(b") ")[2][:1]

    def kill(self) -> None:
        with suppress(ProcessLookupError):  # It has not been waited for, so the ID is still its own.
            os.kill(self.pid, signal.SIGKILL)

    def close(self) -> None:
        self.channel.close()
        self.output.close()
