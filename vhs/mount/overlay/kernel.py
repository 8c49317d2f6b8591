"""The overlayfs mount itself: its options, and whether the kernel still has it in use."""

from __future__ import annotations

import errno
import os

from vhs.errors import TargetError, UnsupportedError
from vhs.mount import system
from vhs.mount.state.folder import MountState
from vhs.runtime.messages import printable
from vhs.runtime.mount_table import mount_table

# Directories can be renamed, hard links stay linked, a change of attributes copies no data, and all
# entries have one device number.
_FEATURES = "redirect_dir=on,index=on,metacopy=on,xino=on"
_POLL_SECONDS = 0.1


def _layers(lower: str, top: str, work: str) -> str:
    layers = {"lowerdir": lower, "upperdir": top, "workdir": work}
    escapes = str.maketrans({special: f"\\{special}" for special in "\\,:"})
    return ",".join(f"{name}={path.translate(escapes)}" for name, path in layers.items())


def mount_overlay(state: MountState, lower: str, suid: bool) -> None:
    options = _layers(lower, state.upper, state.work)
    try:
        system.mount(state.source, state.directory, "overlay", f"{options},{_FEATURES}", suid=suid)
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


def try_overlay(folder: str) -> str | None:
    """Mount and unmount an overlay in a scratch folder. Say what it lacks, if anything."""
    lower, top, work, merged = places = [f"{folder}/{name}" for name in ("lower", "upper", "work", "merged")]
    for place in places:
        os.mkdir(place)
    system.mount("vhs-check", merged, "overlay", f"{_layers(lower, top, work)},{_FEATURES}")
    try:
        options = mount_table(os.fsencode(merged))[-1].options
        # The kernel quietly turns off a feature that the upper layer cannot have.
        lacking = [
            name.decode()
            for name in (b"index", b"metacopy", b"redirect_dir")
            if options.get(name, b"on") != b"on"
        ]
        has_index = os.path.isdir(f"{work}/index")
    finally:
        system.unmount(merged)
    return (
        f"the state folder's file system has no {', '.join(lacking or ['index'])}"
        if lacking or not has_index
        else None
    )


def await_overlay_end(state: MountState, seconds: float) -> bool:
    """Wait out an overlay, which lives on in a bind mount, another namespace or after `umount --lazy`."""
    return system.wait_while(lambda: _is_upper_in_use(state), seconds, _POLL_SECONDS)


def _is_upper_in_use(state: MountState) -> bool:
    """Try to mount the upper layer again, since only the kernel knows whether it is in use.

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
