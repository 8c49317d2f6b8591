"""A caller's connection to the service of its state folder."""

from __future__ import annotations

import os
import select
import socket
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Self

from vhs import errors
from vhs.arguments.host_paths import state_folder
from vhs.errors import AccessDeniedError, NotFoundError, VhsError
from vhs.mount.service import launch, wire
from vhs.mount.service.orders import Access, Defaults, Drive, Heir, Orders, View
from vhs.mount.service.wire import Message
from vhs.runtime.messages import printable

_POLL_MILLISECONDS = 50
_STARTS = 3
_CONNECT_SECONDS = 10.0
_BRIEF_SECONDS = 5.0
_MOST_ACCEPTED = 256

_accepted: dict[object, int] = {}  # The server that took each of this process's offers of a local repository.


class Service:
    """A connection, for one thread. While it is open the service does not end for being idle.

    `check` is called during each wait, and may raise. If no service runs, one is started with `start`.
    """

    def __init__(self, check: Callable[[], None] = lambda: None, start: Defaults | None = None) -> None:
        self.folder = state_folder()
        self._check = check
        self._start = start
        self._channel: socket.socket | None = None

    def __enter__(self) -> Self:
        self._connect()
        return self

    def __exit__(self, *error: object) -> None:
        if self._channel:
            self._channel.close()
            self._channel = None

    def hold(
        self,
        key: str,
        access: Access,
        files: Mapping[str, int],
        task: View | Drive | Heir | None = None,
        paths: Sequence[str] = (),
    ) -> int:
        """Have the service keep orders and descriptors, and act on them. Return the server's process ID.

        It refuses if it does not see `paths` as this process does.
        """
        with ExitStack() as stack:
            stack.callback(os.close, orders := Orders.now(access, paths, list(files), task).to_file())
            is_mount = isinstance(task, Drive) or "device" in files
            reply = self.ask({"do": "hold", "key": key, "is_mount": is_mount}, [orders, *files.values()])
        return int(reply["pid"])

    def offer(self, access: Access) -> int:
        """Give the service credentials that have just worked, for other mounts to fall back on.

        A local repository has none, so a server that has accepted it is not troubled again.
        """
        key = f"access-{os.urandom(8).hex()}"
        if not os.path.isabs(access.location):
            return self.hold(key, access, {}, paths=[self.folder])
        paths = [self.folder, access.location]
        places = tuple((path, (status := os.stat(path)).st_dev, status.st_ino) for path in paths)
        offered = (places, access.scope, access.config, access.cache, access.cache_limit)
        if (server := _accepted.get(offered)) and server == self.ask({"do": "status"})["pid"]:
            return server
        if len(_accepted) >= _MOST_ACCEPTED:
            _accepted.clear()
        _accepted[offered] = server = self.hold(key, access, {}, paths=paths)
        return server

    def ask(self, request: Message, files: Sequence[int] = ()) -> Message:
        """Send a request and return its reply, or raise the error in that."""
        for _ in range(_STARTS):  # A service that was idle may end just as a caller connects.
            try:
                wire.send(channel := self._channel or self._connect(), request, files)
                replies = select.poll()
                replies.register(channel, select.POLLIN)
                while not replies.poll(_POLL_MILLISECONDS):
                    self._check()
                reply, _ = wire.receive(channel)
            except (EOFError, ConnectionError):
                self.__exit__()
                continue
            except ValueError as error:
                raise VhsError(f"cannot talk to {self._named()}: {error}") from error
            if "error" in reply:
                kind = getattr(errors, reply.get("error_type", ""), VhsError)
                raise kind(reply["error"])
            return reply
        raise VhsError(f"{self._named()} keeps ending; see {printable(self.folder)}/host.log")

    def _connect(self) -> socket.socket:
        deadline = time.monotonic() + _CONNECT_SECONDS
        while not (channel := self._try_to_connect()):
            if not self._start:
                raise NotFoundError(f"{self._named()} is not running; the next mount starts it")
            if time.monotonic() > deadline:
                raise VhsError(
                    f"{self._named()} is running, but its socket is gone; end its keeper, and mount again"
                )
            self._check()
            try:
                launch.start_in_background(self.folder, self._start)
            except OSError as error:
                about = f" ({printable(error.filename)})" if error.filename else ""
                raise VhsError(f"cannot start {self._named()}: {error.strerror}{about}") from error
            if channel := self._try_to_connect():
                break
            time.sleep(0.01)
        self._channel = channel
        return channel

    def _try_to_connect(self) -> socket.socket | None:
        try:
            with ExitStack() as on_failure, ExitStack() as stack:
                stack.callback(os.close, folder := os.open(self.folder, os.O_PATH | os.O_DIRECTORY))
                channel = on_failure.enter_context(socket.socket(socket.AF_UNIX))
                channel.connect(launch.socket_path(folder))
                if not wire.is_own_user(channel):
                    raise PermissionError
                on_failure.pop_all()
                return channel
        except (FileNotFoundError, NotADirectoryError, ConnectionRefusedError):
            return None
        except PermissionError:
            raise AccessDeniedError(
                f"{self._named()} is another user's; give VHS_STATE_DIR a folder of your own"
            ) from None
        except OSError as error:
            raise VhsError(f"cannot reach {self._named()}: {error.strerror}") from error

    def _named(self) -> str:
        return f"the host service of {printable(self.folder)}"


def briefly(check: Callable[[], None], request: Callable[[Service], object]) -> None:
    """Make a request that a save can do without, if a service runs and answers soon."""
    deadline = time.monotonic() + _BRIEF_SECONDS

    def check_time() -> None:
        check()
        if time.monotonic() > deadline:
            raise VhsError("a save need not wait for the service")

    with suppress(VhsError, OSError), Service(check_time) as service:
        request(service)


def drop(key: str) -> None:
    """Have the service, if one runs, forget what it holds under a key. It would soon do so by itself."""
    with suppress(VhsError), Service() as service:
        service.ask({"do": "drop", "key": key})
