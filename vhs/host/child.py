"""A server or a gateway, as its keeper sees it."""

from __future__ import annotations

import os
import selectors
import signal
import socket
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from vhs.host.log import Log
from vhs.mount.service import wire
from vhs.mount.service.wire import Message

START_SECONDS = 60.0
_LINGER_SECONDS = 0.25

_discarded: set[int] = set()


def reap() -> None:
    """Wait for those that were discarded and have ended since."""
    _discarded.difference_update([pid for pid in _discarded if os.waitpid(pid, os.WNOHANG)[0]])


class Child:
    """A process with a channel on its standard input and its standard error in a pipe."""

    def __init__(self, command: list[str]) -> None:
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
                self._close()
                raise
        self.channel.setblocking(False)
        self.output.setblocking(False)

    def watch(self, events: selectors.BaseSelector, log: Log, hear: Callable[[], None]) -> None:
        """Have `hear` called when its channel is ready, and its output logged, until it is discarded."""
        self._events, self._log = events, log
        events.register(self.channel, selectors.EVENT_READ, hear)
        events.register(self.output, selectors.EVENT_READ, self._copy_output)

    def share(self, files: list[int]) -> None:
        """Send the first message, for which there is always room."""
        with suppress(OSError):  # One that has died shows as such when it is next read from.
            wire.send(self.channel, {"do": "share"}, files)

    def await_room(self, wanted: bool) -> None:
        """Say whether room in its channel counts as being ready."""
        events = selectors.EVENT_READ | (selectors.EVENT_WRITE if wanted else 0)
        if (key := self._events.get_key(self.channel)).events != events:
            self._events.modify(self.channel, events, key.data)

    def discard(self) -> str:
        """Kill it, if need be, and say why it ended."""
        self._copy_output()
        self.kill()
        _discarded.add(self.pid)
        self._events.unregister(self.channel)
        self._ignore_output()
        self._close()
        return self.last_words or "it was killed"

    def _copy_output(self) -> None:
        with suppress(OSError):
            if not (output := self.output.recv(wire.MAX_MESSAGE)):
                self._ignore_output()
            elif text := output.decode(errors="replace").strip():
                self.last_words = text.rpartition("\n")[2][:1000]
                self._log.write(text)

    def _ignore_output(self) -> None:
        with suppress(KeyError):
            self._events.unregister(self.output)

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

    def kill(self, how: int = signal.SIGKILL) -> None:
        with suppress(ProcessLookupError):  # It has not been waited for, so the ID is still its own.
            os.kill(self.pid, how)

    def _close(self) -> None:
        self.channel.close()
        self.output.close()
