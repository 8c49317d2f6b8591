"""The keeper: it holds every mount's descriptors, and starts a server for them whenever there is none.

While it holds a FUSE descriptor, the kernel queues that mount's requests rather than failing them. It is not
replaced by an upgrade, so it stays small, imports nothing once it runs, and never looks into what it holds.
"""

from __future__ import annotations

import json
import os
import resource
import selectors
import signal
import socket
import time
from collections import Counter, deque
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from vhs.host.child import START_SECONDS, Child, reap
from vhs.host.dispatcher import Dispatcher
from vhs.host.log import Log
from vhs.mount.service import wire
from vhs.mount.service.wire import Message

IDLE_SECONDS = 5.0
_TICK_SECONDS = 0.25
_SILENT_SECONDS = 120.0  # A library caller that is hung up on connects again.
_HANDOVER_SECONDS = 2.0  # For a server to finish its requests, before it is killed.
_STEADY_SECONDS = 0.25  # A server that has had all mounts for so long is not one of a run of failures.
_PAUSE_STEP, _LONGEST_PAUSE = 0.02, 2.0
_MOST_DEATHS = 4  # Of servers, while a new entry waits. It may be what kills them.
_SPARE_FILES = 32  # So that a server can always be started, and an operator be heard.


class _Entry(NamedTuple):
    files: list[int]
    is_mount: bool  # Or else it does not keep the service from ending.


class _Release(NamedTuple):
    """The commands that run one install's code."""

    server: list[str]
    gateway: list[str]


class _Server(Child):
    def __init__(self, release: _Release, restarter: socket.socket | None) -> None:
        super().__init__(release.server)
        self.release = release
        self.restarter = restarter  # The caller who asked for it, until it has all mounts or has failed.
        self.resumed_at = 0.0  # When it had them all.
        self.refused: set[str] = set()  # The entries that it could not resume.


def main(argument: str) -> None:
    settings = json.loads(argument)
    os.chdir("/")
    _lift_limits(wholly=not settings["stays"])
    for file in (settings["lock"], *settings["listeners"], settings["counters"], settings["defaults"]):
        os.set_inheritable(file, False)
    keeper = _Keeper(settings, os.environ.pop("NOTIFY_SOCKET", None))
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: keeper.interrupt())
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    raise SystemExit(keeper.run())


def _lift_limits(wholly: bool) -> None:
    """Raise the soft limits. With `wholly`, try the hard ones too, which are just the first caller's."""
    totals = (resource.RLIMIT_FSIZE, resource.RLIMIT_CPU, resource.RLIMIT_AS, resource.RLIMIT_DATA)
    for limit in (resource.RLIMIT_NOFILE, *totals):
        resource.setrlimit(limit, (resource.getrlimit(limit)[1],) * 2)
    for limit in totals if wholly else ():
        with suppress(ValueError):  # Only root may.
            resource.setrlimit(limit, (resource.RLIM_INFINITY,) * 2)


def _is_command(words: object) -> bool:
    return isinstance(words, list) and bool(words) and all(isinstance(word, str) for word in words)


class _Keeper:
    """One thread, which never waits for anything but the next event."""

    def __init__(self, settings: dict[str, Any], notify: str | None) -> None:
        self._folder, self._stays = settings["lock"], settings["stays"]
        self._socket, self._counters = settings["socket"], settings["counters"]
        self._release, self._notify = (
            _Release(settings["server"], settings["gateway"]),
            self._stays and notify,
        )
        self._log = Log(self._folder, echo=self._stays)
        self._events = selectors.DefaultSelector()
        for listener in (socket.socket(fileno=file) for file in settings["listeners"]):
            listener.setblocking(False)
            self._events.register(listener, selectors.EVENT_READ, partial(self._accept, listener))
        shared = [self._counters, settings["defaults"]]
        self._http = Dispatcher(self._events, self._log, self._release.gateway, shared)
        self._callers: set[socket.socket] = set()
        self._silent: dict[socket.socket, float] = {}  # When to hang up on each that has yet to speak.
        self._entries: dict[str, _Entry] = {}
        self._new: dict[str, socket.socket] = {}  # The callers of entries that no server has taken yet.
        self._deaths: Counter[str] = Counter()  # That each of those has seen.
        self._resuming: set[str] = set()
        self._server: _Server | None = None  # The one that has the entries.
        self._next: _Server | None = None  # One that is starting, or that waits for that one to end.
        self._restarts: deque[tuple[_Release, socket.socket]] = deque()  # Each waits for the one before.
        self._start_at = self._pause = self._deadline = 0.0
        self._busy_at = time.monotonic()
        self._starts = 0
        self._status: int | None = None

    def run(self) -> int:
        while self._status is None:
            self._tend()
            for key, _ in self._events.select(_TICK_SECONDS):
                # An earlier event may have closed it.
                if self._status is None and self._events.get_map().get(key.fd) is key:
                    key.data()
        self._remove_socket()
        for child in filter(None, (self._server, self._next)):
            child.kill()
        self._log.write(f"stopped, with {self._count_mounts()} mounts")
        return self._status

    def stop(self, status: int) -> None:
        self._status = status

    def interrupt(self) -> None:
        self._http.cancel_calls()
        self.stop(0)

    def _remove_socket(self) -> None:
        with suppress(OSError):
            if path := self._socket:
                self._socket = None  # Another service may have it by the next time.
                os.unlink(path)
        with suppress(OSError):
            os.unlink(wire.SOCKET, dir_fd=self._folder)

    def _count_mounts(self) -> int:
        return sum(entry.is_mount for entry in self._entries.values())

    def _tend(self) -> None:
        now = time.monotonic()
        for child in filter(None, (self._server, self._next)):
            if child.is_dead():
                self._bury(child)
        self._http.tend()
        reap()
        while (oldest := next(iter(self._silent), None)) and now > self._silent[oldest]:
            del self._silent[oldest]
            self._let_go(oldest)
            oldest.close()
        on_trial = self._server if self._server and self._server.restarter else None
        if now > self._deadline and (late := self._next or on_trial):
            late = self._server if self._server and late.version else late
            late.last_words = "it took too long"
            late.kill()
        if self._restarts and not (self._next or on_trial):
            self._start(*self._restarts.popleft())
        if not (self._server or self._next) and now >= self._start_at:
            self._start(self._release)
        is_called = self._callers or self._http.is_busy()
        if self._stays or is_called or any(entry.is_mount for entry in self._entries.values()):
            self._busy_at = now
        elif now > self._busy_at + IDLE_SECONDS:
            self.stop(0)

    # Callers.

    def _accept(self, listener: socket.socket) -> None:
        try:
            caller, _ = listener.accept()
        except OSError:
            time.sleep(0.01)  # With no descriptor to be had, the event would come again at once.
            return
        caller.setblocking(False)
        if wire.is_own_user(caller):
            self._callers.add(caller)
            self._silent[caller] = time.monotonic() + _SILENT_SECONDS
            self._events.register(caller, selectors.EVENT_READ, partial(self._greet, caller))
        else:
            self._http.refuse_stranger(caller)

    def _greet(self, caller: socket.socket) -> None:
        """Tell HTTP, which starts with a method's name, from a message."""
        del self._silent[caller]
        with suppress(OSError):
            if caller.recv(1, socket.MSG_PEEK).isupper():
                self._let_go(caller)
                self._http.take(caller)
                return
        self._events.modify(caller, selectors.EVENT_READ, partial(self._hear_caller, caller))
        self._hear_caller(caller)

    def _let_go(self, caller: socket.socket) -> None:
        self._events.unregister(caller)
        self._callers.remove(caller)

    def _reply(self, caller: socket.socket, message: Message) -> None:
        with suppress(OSError, ValueError):  # It has gone, or does not read.
            wire.send(caller, message)

    def _hear_caller(self, caller: socket.socket) -> None:
        try:
            request, files = wire.receive(caller)
            if files and max(files) + _SPARE_FILES > resource.getrlimit(resource.RLIMIT_NOFILE)[0]:
                wire.close_all(files)
                raise wire.TooManyFilesError(request)
        except (EOFError, OSError, ValueError) as error:
            self._reply(caller, {"error": f"the host service cannot take the request: {error}"})
            self._let_go(caller)
            caller.close()
            return
        verb, key = request.get("do"), request.get("key")
        if verb == "hold" and isinstance(key, str) and len(key) < 256 and files:
            self._drop(key)
            self._entries[key], self._new[key] = _Entry(files, bool(request.get("is_mount"))), caller
            self._tell({"do": "hold", "key": key})
            return
        wire.close_all(files)
        if verb == "drop" and isinstance(key, str):
            self._drop(key)
            self._reply(caller, {})
        elif verb == "status":
            self._reply(caller, self._describe())
        elif verb == "stop" and self._count_mounts():
            self._reply(caller, {"error": "it has mounts", "error_type": "ConflictError"})
        elif verb == "stop":
            last = self._describe()
            self._remove_socket()
            self._reply(caller, last)
            self.stop(0)
        elif verb == "restart" and _is_command(request.get("command")):
            gateway = request["gateway"] if _is_command(request.get("gateway")) else self._release.gateway
            self._restarts.append((_Release(request["command"], gateway), caller))
        else:
            self._reply(
                caller, {"error": "the host service does not know that request", "error_type": "UsageError"}
            )

    def _describe(self) -> Message:
        server = self._server
        running = {"pid": server.pid, "version": server.version} if server else {"pid": None, "version": None}
        return running | {
            "keeper_pid": os.getpid(),
            "stays": self._stays,
            "restarts": max(0, self._starts - 1),
            "socket": self._socket,
            "gateway_pid": self._http.pid,
            "gateway_restarts": max(0, self._http.starts - 1),
        }

    def _drop(self, key: str, tell: bool = True) -> None:
        if entry := self._entries.pop(key, None):
            wire.close_all(entry.files)
            self._answer_holder(key, {"error": "the mount ended as it began"})
            if tell:
                self._tell({"do": "drop", "key": key})
            self._resumed(key)

    def _answer_holder(self, key: str, message: Message) -> None:
        del self._deaths[key]
        if caller := self._new.pop(key, None):
            self._reply(caller, message)

    # Servers.

    def _start(self, release: _Release, restarter: socket.socket | None = None) -> None:
        try:
            self._next = child = _Server(release, restarter)
        except (OSError, ValueError) as error:
            self._failed_to_start(str(error), restarter)
            return
        self._deadline = time.monotonic() + START_SECONDS
        child.watch(self._events, self._log, partial(self._hear_server, child))
        child.share([self._counters])

    def _failed_to_start(self, cause: str, restarter: socket.socket | None) -> None:
        self._log.write(f"the server did not start: {cause}")
        if restarter:
            self._reply(restarter, {"error": f"the server did not start: {cause}; the old one goes on"})
        elif self._server:  # There is no way back from the one that refused some mounts.
            self._release = self._server.release
            while self._server.refused:
                self._drop(self._server.refused.pop())
        else:
            self._note_death(f"did not start: {cause}")
            if not self._starts and self._stays:
                self.stop(1)

    def _note_death(self, cause: str) -> None:
        """Start the first replacement at once, and slow down for as long as they keep failing."""
        self._start_at = time.monotonic() + self._pause
        self._pause = min(_LONGEST_PAUSE, self._pause + _PAUSE_STEP)
        self._deaths.update(self._new.keys())
        for key in [key for key, deaths in self._deaths.items() if deaths >= _MOST_DEATHS]:
            self._answer_holder(key, {"error": f"the host service's server {cause}"})
            self._drop(key)

    def _hear_server(self, child: _Server) -> None:
        self._flush(child)
        try:
            message, _ = wire.receive(child.channel)
        except BlockingIOError:
            return
        except (EOFError, OSError, ValueError):
            self._bury(child)
            return
        key = message.get("key", "")
        if message.get("do") == "ready" and child is self._next:
            child.version = str(message.get("version"))
            self._deadline = time.monotonic() + _HANDOVER_SECONDS
            self._tell({"do": "exit"})
            self._promote()
        elif message.get("do") == "drop":
            self._drop(key, tell=False)
        elif message.get("do") == "held":
            self._answer_holder(key, message | {"pid": child.pid})
            if "error" not in message:
                self._resumed(key)
            elif key in self._resuming and child.release is not self._release:
                child.refused.add(key)
                self._go_back(child, message["error"])
            else:
                self._drop(key, tell=False)

    def _go_back(self, child: _Server, cause: str) -> None:
        """Undo a restart whose server refuses a mount that the last one served."""
        if child.restarter:
            self._answer_restarter(child, {"error": f"{cause}; the old server's code takes over again"})
            self._start(self._release)

    def _promote(self) -> None:
        """Hand all entries to the next server, once it is ready and the last has gone."""
        if self._server or not (self._next and self._next.version):
            return
        self._server, self._next = self._next, None
        self._starts += 1
        self._deadline = time.monotonic() + START_SECONDS
        self._log.write(f"vhs {self._server.version} serves as process {self._server.pid}")
        self._resuming = self._entries.keys() - self._new.keys()
        for key in self._entries:
            self._tell({"do": "hold", "key": key, "resumed": key in self._resuming})
        self._resumed("")
        if self._notify and self._starts == 1:
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
                systemd.sendto(b"READY=1", self._notify.replace("@", "\0", self._notify.startswith("@")))

    def _resumed(self, key: str) -> None:
        self._resuming.discard(key)
        if (server := self._server) and not (self._resuming or server.resumed_at):
            server.resumed_at = time.monotonic()
            if server.restarter:  # Only now is its code trusted to follow a kill.
                self._release = server.release
                self._http.upgrade(server.release.gateway)
                self._answer_restarter(server, self._describe())

    def _answer_restarter(self, child: _Server, message: Message) -> None:
        if child.restarter:
            self._reply(child.restarter, message)
            child.restarter = None

    def _tell(self, message: Message) -> None:
        if self._server:
            self._server.outbox.append(message)
            self._flush(self._server)

    def _flush(self, child: _Server) -> None:
        # A server that has died shows as such when it is next read from.
        with suppress(OSError):
            while child.outbox:
                message = child.outbox[0]
                if message["do"] != "hold":
                    wire.send(child.channel, message)
                elif entry := self._entries.get(message["key"]):
                    wire.send(child.channel, message, entry.files)
                child.outbox.popleft()
        child.await_room(bool(child.outbox))

    def _bury(self, child: _Server) -> None:
        cause = child.discard()
        if child is self._next:
            self._next = None
        if child is not self._server:
            self._failed_to_start(cause, child.restarter)
            return
        self._server = None
        self._answer_restarter(
            child, {"error": f"the new server died: {cause}; the old server's code takes over again"}
        )
        if child.resumed_at and time.monotonic() > child.resumed_at + _STEADY_SECONDS:
            self._pause = 0.0
        if not self._next:
            self._log.write(f"the server, process {child.pid}, has died; its mounts wait for the next")
            self._note_death(f"keeps dying: {cause}")
        self._promote()
