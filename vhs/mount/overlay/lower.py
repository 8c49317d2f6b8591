"""The FUSE mount that trees share: the view of one snapshot, or a repository's data layer."""

from __future__ import annotations

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from xxhash import xxh3_64_hexdigest

from vhs.arguments.host_paths import state_folder
from vhs.mount import system
from vhs.mount.state.folder import MountState
from vhs.mount.state.places import folder_stem
from vhs.mount.state.record import MountRecord

_EXIT_SECONDS = 5.0


def lower_of(record: MountRecord) -> MountState:
    """Give the state of a tree's FUSE mount. Trees share one only with the same version and namespace."""
    if record.on_data_layer:
        return data_layer_of(record)
    sharers = f"-{record.version}-{record.namespace}" if record.version > 1 else ""
    if record.idmap or record.outage_wait_ns:
        sharers += "-" + xxh3_64_hexdigest(repr((record.idmap, record.outage_wait_ns)).encode())
    return _named(f"{record.scope}-{record.snapshot}{sharers}")


def data_layer_of(record: MountRecord) -> MountState:
    return _named(f"{record.scope}-data-{record.version}-{record.namespace}-{record.outage_wait_ns}")


def _named(name: str) -> MountState:
    directory = f"{state_folder()}/lowers/{name}"
    return MountState(directory, folder_stem(directory))


def users_of(folder: str) -> str:
    """Give the folder that has a file for each tree on a lower layer."""
    return f"{folder}/users"


def _user_file(lower: MountState, user: MountState) -> str:
    return f"{users_of(lower.folder)}/{user.name}"


def is_served(record: MountRecord) -> bool:
    """Say whether the very mount that the overlay was laid on is still served."""
    lower = lower_of(record)
    current = lower.read()
    is_same = current and (
        current.lower_id == record.lower_id if record.lower_id else current.pid == record.pid
    )
    return bool(is_same) and lower.has_server()


@contextmanager
def joined(
    state: MountState,
    record: MountRecord,
    serve: Callable[[MountState], None],
    check: Callable[[], None],
    note: str | None = None,
) -> Iterator[str | None]:
    """Count a tree among the layer's users, and mount that if need be. Give its ID, and keep it locked.

    The file `note` becomes the tree's among the users.
    """
    lower = lower_of(record)
    with lower.locked(check, create=True):
        for folder in (users_of(lower.folder), os.path.dirname(lower.directory)):
            with suppress(FileExistsError):
                os.mkdir(folder, 0o700)
        if note:
            os.rename(note, _user_file(lower, state))
        else:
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
            own = dict.fromkeys(("pin", "saved", "clean", "lease", "quota", "images", "shared"))
            shared = record.replace(
                directory=lower.directory, kind="lower", lower_id=os.urandom(8).hex(), **own
            )
            lower.write(shared)
        yield shared.lower_id


def leave(state: MountState, record: MountRecord, first: Callable[[], None] = lambda: None) -> None:
    """Unmount the layer, unless another tree uses it. `first` is called with the layer locked."""
    lower = lower_of(record)
    with lower.locked(lambda: None) as exists:
        if not exists:
            return
        first()
        with suppress(FileNotFoundError):
            os.unlink(_user_file(lower, state))
        try:
            os.rmdir(users_of(lower.folder))
        except OSError as error:
            if error.errno == errno.ENOTEMPTY:
                return
            if error.errno != errno.ENOENT:
                raise
        if lower.is_mounted():
            system.unmount(lower.directory, even_if_busy=True)
        with suppress(OSError):
            os.rmdir(lower.directory)  # Which also takes it off in the namespaces that have a copy.
        lower.await_server_exit(_EXIT_SECONDS)
        lower.remove(strict=True)  # Only a repeat of this unmount would come back for what is left.
