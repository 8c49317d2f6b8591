"""Writable trees: an overlay each, over one read-only mount that all forks of a snapshot share."""

from __future__ import annotations

import errno
import os
import time
from collections.abc import Callable
from contextlib import suppress

from vhs.arguments.host_paths import state_folder
from vhs.errors import TargetError, UnsupportedError
from vhs.mount import system
from vhs.mount.overlay import originals, upper
from vhs.mount.state.folder import MountState
from vhs.mount.state.places import folder_stem
from vhs.mount.state.record import MountRecord
from vhs.runtime.messages import printable

# Directories can be renamed, hard links stay linked, a change of attributes copies no data, and all
# entries have one device number.
_FEATURES = "redirect_dir=on,index=on,metacopy=on,xino=on"
_EXIT_SECONDS = 5.0
_POLL_SECONDS = 0.1


def lower_of(record: MountRecord) -> MountState:
    """Give the lower layer's state. Only forks of one version, in one mount namespace, share it."""
    sharers = f"-{record.version}-{record.namespace}" if record.version > 1 else ""
    directory = f"{state_folder()}/lowers/{record.scope}-{record.snapshot}{sharers}"
    return MountState(directory, folder_stem(directory))


def _use_mark(lower: MountState, user: MountState) -> str:
    return f"{lower.folder}/users/{os.path.basename(user.folder)}"


def is_served(record: MountRecord) -> bool:
    """Whether the daemon that the overlay was laid on still runs."""
    lower = lower_of(record)
    current = lower.read()
    return current is not None and current.pid == record.pid and lower.has_daemon()


def attach(
    state: MountState,
    record: MountRecord,
    serve: Callable[[MountState, MountRecord], int],
    find: originals.FindNodes,
    check: Callable[[], None],
) -> MountRecord:
    """Put the overlay on its directory, starting the lower layer's daemon unless one runs."""
    lower = lower_of(record)
    with lower.locked(check, create=True):
        for folder in (os.path.dirname(_use_mark(lower, state)), os.path.dirname(lower.directory)):
            with suppress(FileExistsError):
                os.mkdir(folder, 0o700)
        os.close(os.open(_use_mark(lower, state), os.O_WRONLY | os.O_CREAT, 0o600))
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
            lower.write(shared := shared.replace(pid=serve(lower, shared)))
    if not system.status_of(state.upper):
        upper.create(state, lower.directory)
        record = record.replace(clean=upper.survey(state, record))
    state.write(record := record.replace(pid=shared.pid, unused=False))
    with originals.originals_cached(state, lower.directory, find):
        _mount_overlay(state, lower.directory)
    return record


def _layers(lower: str, top: str, work: str) -> str:
    layers = {"lowerdir": lower, "upperdir": top, "workdir": work}
    escapes = str.maketrans({special: f"\\{special}" for special in "\\,:"})
    return ",".join(f"{name}={path.translate(escapes)}" for name, path in layers.items())


def _mount_overlay(state: MountState, lower: str) -> None:
    options = _layers(lower, state.upper, state.work)
    try:
        system.mount(state.source, state.directory, "overlay", f"{options},{_FEATURES}")
    except OSError as error:
        where = printable(state.directory)
        if error.errno == errno.EBUSY:
            raise TargetError(f"the last mount on {where} is still in use; stop what uses it") from None
        if error.errno not in (errno.EPERM, errno.ENODEV, errno.EINVAL, errno.EOPNOTSUPP, errno.EACCES):
            raise
        remedy = {
            errno.EPERM: "a writable tree needs root (CAP_SYS_ADMIN)",
            errno.ENODEV: "load the overlay module",
        }.get(error.errno or 0, "set VHS_STATE_DIR to a folder on ext4, XFS or btrfs")
        raise UnsupportedError(
            f"cannot mount an overlay on {where}: {error.strerror}; {remedy}, or use `vhs restore`"
        ) from None
    # With no room for its work directory, overlayfs carries on read-only.
    if os.statvfs(state.directory).f_flag & os.ST_RDONLY:
        system.unmount(state.directory, even_if_busy=True)
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), state.work)


def await_overlay_end(state: MountState, seconds: float) -> bool:
    """An overlay outlives its mount point in a bind mount, in another namespace, or after `umount --lazy`."""
    deadline = time.monotonic() + seconds
    while _is_upper_in_use(state):
        if time.monotonic() > deadline:
            return False
        time.sleep(_POLL_SECONDS)
    return True


def _is_upper_in_use(state: MountState) -> bool:
    """Ask the kernel, which alone knows, by trying to mount the upper layer again.

    If it is free, the trial fails at its next step, for a work directory that is the upper one. So it writes
    nothing, and works on a full disk.
    """
    if not system.status_of(state.upper):
        return False
    try:
        options = _layers(state.work, state.upper, state.upper)
        system.mount("vhs", state.folder, "overlay", f"{options},index=on")
    except OSError as error:
        if error.errno not in (errno.EBUSY, errno.EINVAL, errno.ENODEV):
            raise
        return error.errno == errno.EBUSY
    raise AssertionError("overlayfs took an upper directory as its own work directory")


def has_unsaved(state: MountState, record: MountRecord) -> bool:
    if record.unused or not system.status_of(state.upper):
        return False
    return record.clean is None or upper.survey(state, record) != record.clean


def release_lower(state: MountState, record: MountRecord) -> None:
    """Unmount the lower layer, unless another fork uses it."""
    lower = lower_of(record)
    with lower.locked(lambda: None) as exists:
        if not exists:
            return
        with suppress(FileNotFoundError):
            os.unlink(_use_mark(lower, state))
        with suppress(FileNotFoundError):
            if os.listdir(os.path.dirname(_use_mark(lower, state))):
                return
        if lower.is_mounted():
            system.unmount(lower.directory, even_if_busy=True)
        with suppress(OSError):
            os.rmdir(lower.directory)  # Which also takes it off in the namespaces that have a copy.
        lower.await_daemon_exit(_EXIT_SECONDS)
        lower.remove()
