"""The lower layer: one read-only mount of a snapshot, which all of its forks share."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress

from vhs.arguments.host_paths import state_folder
from vhs.mount import system
from vhs.mount.state.folder import MountState
from vhs.mount.state.places import folder_stem
from vhs.mount.state.record import MountRecord

_EXIT_SECONDS = 5.0


def lower_of(record: MountRecord) -> MountState:
    """Give the lower layer's state. Only forks of one version, in one mount namespace, share it."""
    sharers = f"-{record.version}-{record.namespace}" if record.version > 1 else ""
    directory = f"{state_folder()}/lowers/{record.scope}-{record.snapshot}{sharers}"
    return MountState(directory, folder_stem(directory))


def _user_file(lower: MountState, user: MountState) -> str:
    return f"{lower.folder}/users/{os.path.basename(user.folder)}"


def is_served(record: MountRecord) -> bool:
    """Say whether the daemon that the overlay was laid on still runs."""
    lower = lower_of(record)
    current = lower.read()
    return current is not None and current.pid == record.pid and lower.has_daemon()


def join(
    state: MountState, record: MountRecord, serve: Callable[[MountState], int], check: Callable[[], None]
) -> tuple[str, int]:
    """Count a fork among the layer's users, and start its daemon if need be. Give its path and PID."""
    lower = lower_of(record)
    with lower.locked(check, create=True):
        for folder in (os.path.dirname(_user_file(lower, state)), os.path.dirname(lower.directory)):
            with suppress(FileExistsError):
                os.mkdir(folder, 0o700)
        os.close(os.open(_user_file(lower, state), os.O_WRONLY | os.O_CREAT, 0o600))
        shared = lower.read()
        if not (shared and lower.has_daemon() and lower.is_mounted()):
            if not shared:  # A mount that was killed may have left a daemon that is still starting.
                lower.await_daemon_exit(_EXIT_SECONDS * (not lower.is_mounted()))
            if lower.is_mounted():
                system.unmount(lower.directory, even_if_busy=True)
            lower.forget_daemon()
            with suppress(FileExistsError):
                os.mkdir(lower.directory)
            shared = record.replace(directory=lower.directory, kind="lower", pin=None, saved=None, clean=None)
            lower.write(shared := shared.replace(pid=serve(lower)))
    return lower.directory, shared.pid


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
        lower.await_daemon_exit(_EXIT_SECONDS)
        lower.remove(strict=True)  # Only a repeat of this unmount would come back for what is left.
