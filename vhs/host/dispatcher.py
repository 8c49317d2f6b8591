"""The keeper's part in HTTP: it hands each connection to a gateway, which it starts when there is none."""

from __future__ import annotations

import json
import selectors
import signal
import socket
import time
from collections import deque
from contextlib import suppress
from functools import partial

from vhs.host.child import START_SECONDS, Child
from vhs.host.log import Log
from vhs.mount.service import wire

_MOST_WAITING = 1024
_MOST_REFUSED = 16
_FORBIDDEN = ("403 Forbidden", "AccessDeniedError", 1)
_UNAVAILABLE = ("503 Service Unavailable\r\nRetry-After: 1", "VhsError", 5)


class Dispatcher:
    """It runs on the keeper's thread, and reads nothing of a request. `shared` goes to each gateway."""

    def __init__(
        self, events: selectors.BaseSelector, log: Log, command: list[str], shared: list[int]
    ) -> None:
        self._events, self._log, self._command, self._shared = events, log, command, shared
        self._current: Child | None = None
        self._open: dict[Child, int] = {}  # The connections of each gateway, those that are retiring too.
        self._waiting: deque[socket.socket] = deque()
        self._refused: deque[socket.socket] = deque()
        self._deadline = 0.0
        self.starts = 0

    @property
    def pid(self) -> int | None:
        return self._current.pid if self._current else None

    def is_busy(self) -> bool:
        return bool(self._waiting) or any(self._open.values())

    def take(self, connection: socket.socket) -> None:
        if len(self._waiting) >= _MOST_WAITING:
            self._refuse(connection, _UNAVAILABLE, "too many connections wait for the host service")
            return
        self._waiting.append(connection)
        self._hand_over()

    def refuse_stranger(self, connection: socket.socket) -> None:
        self._refuse(connection, _FORBIDDEN, "the host service serves only its own user")

    def upgrade(self, command: list[str]) -> None:
        """Give new connections to a gateway with this command. The last one finishes those that it has."""
        self._command, retired, self._current = command, self._current, None
        if retired:
            retired.outbox.append({"do": "exit"})
            self._flush(retired)
        self._hand_over()

    def tend(self) -> None:
        for gateway in [gateway for gateway in self._open if gateway.is_dead()]:
            self._bury(gateway)
        if self._current and not self._current.version and time.monotonic() > self._deadline:
            self._current.last_words = "it took too long"
            self._current.kill()

    def cancel_calls(self) -> None:
        for gateway in self._open:
            gateway.kill(signal.SIGTERM)

    def _hand_over(self) -> None:
        if self._waiting and not self._current:
            try:
                self._current = gateway = Child(self._command)
            except (OSError, ValueError) as error:
                self._failed_to_start(str(error))
                return
            gateway.watch(self._events, self._log, partial(self._hear, gateway))
            gateway.share(self._shared)
            self._open[gateway] = 0
            self._deadline = time.monotonic() + START_SECONDS
        if self._current:
            self._flush(self._current)

    def _flush(self, gateway: Child) -> None:
        is_taking = gateway is self._current and bool(gateway.version)
        with suppress(OSError):  # It is behind, or else has died and shows as such when it is next read from.
            while gateway.outbox:
                wire.send(gateway.channel, gateway.outbox[0])
                gateway.outbox.popleft()
            while is_taking and self._waiting:
                wire.send(gateway.channel, {"do": "serve"}, [self._waiting[0].fileno()])
                self._waiting.popleft().close()
                self._open[gateway] += 1
        gateway.await_room(bool(gateway.outbox or (is_taking and self._waiting)))

    def _hear(self, gateway: Child) -> None:
        try:
            message, _ = wire.receive(gateway.channel)
        except BlockingIOError:
            message = {}
        except (EOFError, OSError, ValueError):
            self._bury(gateway)
            return
        if message.get("do") == "ready":
            gateway.version = str(message.get("version"))
            self.starts += 1
            self._log.write(f"vhs {gateway.version} answers HTTP as process {gateway.pid}")
        elif message.get("do") == "closed":
            self._open[gateway] -= message.get("connections", 0)
        elif message.get("do") == "exit" and gateway is self._current:
            self.upgrade(self._command)
        self._flush(gateway)

    def _bury(self, gateway: Child) -> None:
        cause = gateway.discard()
        del self._open[gateway]
        if gateway is self._current:
            self._current = None
            if gateway.version:
                self._log.write(f"the gateway, process {gateway.pid}, has ended")
                self._hand_over()
            else:
                self._failed_to_start(cause)

    def _failed_to_start(self, cause: str) -> None:
        self._log.write(message := f"the host service's gateway did not start: {cause}")
        while self._waiting:
            self._refuse(self._waiting.popleft(), _UNAVAILABLE, message)

    def _refuse(self, connection: socket.socket, kind: tuple[str, str, int], message: str) -> None:
        """Reply, and go on reading: a client whose request cannot be sent never looks for the reply."""
        body = json.dumps({"error": message, "error_type": kind[1], "exit_status": kind[2]})
        head = f"HTTP/1.1 {kind[0]}\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
        with suppress(OSError):
            connection.send(f"{head}\r\nConnection: close\r\n\r\n{body}".encode(), socket.MSG_NOSIGNAL)
            connection.shutdown(socket.SHUT_WR)
        self._events.register(connection, selectors.EVENT_READ, partial(self._drain, connection))
        self._refused.append(connection)
        if len(self._refused) > _MOST_REFUSED:
            self._close(self._refused[0])

    def _drain(self, connection: socket.socket) -> None:
        with suppress(OSError):
            if connection.recv(wire.MAX_MESSAGE):
                return
        self._close(connection)

    def _close(self, connection: socket.socket) -> None:
        self._refused.remove(connection)
        self._events.unregister(connection)
        connection.close()
