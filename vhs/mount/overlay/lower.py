"""The lower layer: one read-only mount of a snapshot, which all of its forks share."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress

from xxhash import xxh3_64_hexdigest

from vhs.arguments.host_paths import state_folder
from vhs.mount import system
from vhs.mount.state.folder import MountState
from vhs.mount.state.places import folder_stem
from vhs.mount.state.record import MountRecord

_EXIT_SECONDS = 5.0


def lower_of(record: MountRecord) -> MountState:
    """Give the lower layer's state. Forks share it if they have the same version, namespace and options."""
    sharers = f"-{record.version}-{record.namespace}" if record.version > 1 else ""
    if record.idmap or record.outage_wait_ns:
        sharers += "-" + xxh3_64_hexdigest(repr((record.idmap, record.outage_wait_ns)).encode())
    directory = f"{state_folder()}/lowers/{record.scope}-{record.snapshot}{sharers}"
    return MountState(directory, folder_stem(directory))


def _user_file(lower: MountState, user: MountState) -> str:
    return f"{lower.folder}/users/{os.path.basename(user.folder)}"


def is_served(record: MountRecord) -> bool:
    """Say whether the very mount that the overlay was laid on is still served."""
    lower = lower_of(record)
    current = lower.read()
    is_same = current and (
        current.lower_id == record.lower_id if record.lower_id else current.pid == record.pid
    )
    return bool(is_same) and lower.has_server()


def join(
    state: MountState, record: MountRecord, serve: Callable[[MountState], None], check: Callable[[], None]
) -> tuple[str, str | None]:
    """Count a fork among the layer's users, and mount it if need be. Give its path and its ID."""
    lower = lower_of(record)
    with lower.locked(check, create=True):
        for folder in (os.path.dirname(_user_file(lower, state)), os.path.dirname(lower.directory)):
            with suppress(FileExistsError):
                os.mkdir(folder, 0o700)
        os.close(os.open(_user_file(lower, state), os.O_WRONLY | os.O_CREAT, 0o600))
        shared = lower.read()
        if not (shared and lower.has_server() and lower.is_mounted()):
            if not shared:  # A mount that was killed may have left a server that is still starting.
                lower.await_server_exit(_EXIT_SECONDS * (not lower.is_mounted()))
            if lower.is_mounted():
                system.unmount(lower.directory, even_if_busy=True)
            lower.forget_server()
            with suppress(FileExistsError):
                os.mkdir(lower.directory)
            serve(lower)
            own = dict.fromkeys(("pin", "saved", "clean", "lease", "quota"))
            shared = record.replace(
                directory=lower.directory, kind="lower", lower_id=os.urandom(8).hex(), **own
            )
            lower.write(shared)
    return lower.directory, shared.lower_id


def leave(state: MountState, record: MountRecord) -> None:
    """Unmount the layer, unless another fork uses it."""
    lower = lower_of(record)
    with lower.locked(lambda: None) as exists:
        if not exists:
            return
        with suppress(FileNotFoundError):
            os.unlink(_user_file(lower, state))
        with suppress(FileNotFoundError):
            if os.listdir(os.path.dirname(_user_file(lower, state))):
                return
        if lower.is_mounted():
            system.unmount(lower.directory, even_if_busy=True)
        with suppress(OSError):
            os.rmdir(lower.directory)  # Which also takes it off in the namespaces that have a copy.
        lower.await_server_exit(_EXIT_SECONDS)
        lower.remove(strict=True)  # Only a repeat of this unmount would come back for what is left.
