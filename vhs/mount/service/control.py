"""An operator's requests of the service."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from vhs.arguments.host_paths import AnyPath, host_path, state_folder
from vhs.errors import ConflictError, NotFoundError, UsageError, VhsError
from vhs.mount import system
from vhs.mount.backends import BACKENDS
from vhs.mount.listing import records
from vhs.mount.service import launch, wire
from vhs.mount.service.client import Service
from vhs.mount.service.orders import Defaults
from vhs.mount.service.wire import Message
from vhs.mount.state.version import check_version
from vhs.results.host import HostStatus
from vhs.runtime.job import Job
from vhs.runtime.messages import printable, some_of

_EXIT_SECONDS = 5.0
_FIRST_SERVED_VERSION = 3  # An earlier mount has a daemon of its own.


def _served() -> list[str]:
    return sorted(
        state.directory
        for state, record in records()
        if record.version >= _FIRST_SERVED_VERSION and BACKENDS[record.kind].is_served(state, record)
    )


def _described(reply: Message) -> HostStatus:
    fields = {name: reply[name] for name in ("pid", "keeper_pid", "gateway_pid", "version", "restarts")}
    return HostStatus(
        **fields, socket=reply["socket"] or f"{state_folder()}/{wire.SOCKET}", mounts=len(_served())
    )


def status(job: Job) -> HostStatus:
    with Service(job.check) as service:
        return _described(service.ask({"do": "status"}))


def restart(job: Job) -> HostStatus:
    """Hand all mounts to a server that runs this process's code, and return once it has them."""
    with Service(job.check) as service:
        server, gateway = (launch.command(module, service.folder) for module in ("server", "gateway"))
        return _described(service.ask({"do": "restart", "command": server, "gateway": gateway}))


def stop(job: Job) -> HostStatus:
    with Service(job.check) as service:
        try:
            last = _described(service.ask({"do": "stop"}))
        except ConflictError:
            mounts = some_of(_served()) or "one that is ending"
            raise ConflictError(f"the host service has mounts; unmount them first: {mounts}") from None
    system.wait_while(launch.is_running, _EXIT_SECONDS, 0.005)
    return last


def _socket_path(given: AnyPath) -> str:
    folder, name = os.path.split(path := host_path(given))
    if not name or "\0" in path:
        raise UsageError(f"'{printable(path)}' is not a path for a socket")
    return os.path.join(os.path.realpath(folder), name)


@contextmanager
def foreground_keeper(
    job: Job, defaults: Defaults, socket: AnyPath | None
) -> Iterator[tuple[list[str], list[int]]]:
    """Take the place of the state folder's service, stopping an idle one that a mount started."""
    check_version()
    folder, also_at = state_folder(), None if socket is None else _socket_path(socket)
    try:
        with suppress(NotFoundError), Service(job.check) as service:
            if not service.ask({"do": "status"})["stays"]:
                stop(job)
        with launch.keeper_command(folder, stays=True, defaults=defaults, also_at=also_at) as start:
            if not start:
                raise ConflictError(f"the host service of {printable(folder)} is running already")
            for file in start[1]:
                os.set_inheritable(file, True)
            yield start
    except OSError as error:
        raise VhsError(f"cannot run the host service of {printable(folder)}: {error.strerror}") from error
