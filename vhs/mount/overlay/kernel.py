"""The overlayfs mount itself: its options, and whether the kernel still has it in use."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Sequence
from contextlib import ExitStack

from vhs import _core
from vhs.errors import TargetError, UnsupportedError, UsageError, VhsError
from vhs.format.protection import Protection
from vhs.format.records import Record
from vhs.format.xattrs import encode_xattrs
from vhs.mount import system
from vhs.mount.erofs.image import ID_SIZE
from vhs.mount.erofs.kernel import mount_image
from vhs.mount.state.folder import MountState
from vhs.mount.state.record import MountRecord
from vhs.runtime.folders import make_folders
from vhs.runtime.messages import printable
from vhs.runtime.mount_table import mount_table

# Directories can be renamed, and a change of attributes copies no data.
_FEATURES = "redirect_dir=on,metacopy=on"
_ESCAPES = str.maketrans({special: f"\\{special}" for special in "\\,:"})
_POLL_SECONDS = 0.1
_TRIED_XATTR = "trusted.overlay.vhs"


def _lower_option(lowers: Sequence[str], data: str | None = None) -> str:
    """Spell the lower layers, the top one first, and a layer that only redirects lead into."""
    layers = ":".join(path.translate(_ESCAPES) for path in lowers)
    return f"lowerdir={layers}::{data.translate(_ESCAPES)}" if data else f"lowerdir={layers}"


def _layers(lowers: Sequence[str], top: str, work: str, data: str | None = None) -> str:
    return (
        f"{_lower_option(lowers, data)},upperdir={top.translate(_ESCAPES)},workdir={work.translate(_ESCAPES)}"
    )


def _xino() -> str:
    """Say whether all entries are to have one device number, and their layer in their inode number."""
    given = os.environ.get("VHS_MOUNT_XINO", "")
    if (wanted := given.strip().lower() or "on") not in ("on", "off"):
        raise UsageError(f"VHS_MOUNT_XINO must be on or off, not '{printable(given)}'")
    return wanted


def mount_overlay(
    state: MountState, record: MountRecord, lowers: Sequence[str], data: str | None = None
) -> None:
    # The index keeps the lower layers' hard links linked, and costs each file's first look-up a second one.
    features = f"{_FEATURES},index={'on' if record.has_links else 'off'},xino={_xino()}"
    options = f"{_layers(lowers, state.upper, state.work, data)},{features}"
    try:
        system.mount(state.source, state.directory, "overlay", options, not record.writable, record.suid)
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
    if record.writable and os.statvfs(state.directory).f_flag & os.ST_RDONLY:
        system.unmount(state.directory, even_if_busy=True)
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), state.work)


def try_overlay(folder: str) -> str | None:
    """Mount and unmount an overlay in a scratch folder. Say what it lacks, if anything."""
    lower, top, work, merged = places = [f"{folder}/{name}" for name in ("lower", "upper", "work", "merged")]
    for place in places:
        os.mkdir(place)
    system.mount("vhs-check", merged, "overlay", f"{_layers([lower], top, work)},{_FEATURES},index=on")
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


def try_erofs(directory: str, in_memory: bool = False) -> str | None:
    """Lay an overlay on a tiny image with a data-only layer, at a new directory. Say what fails."""
    xattrs = encode_xattrs({_TRIED_XATTR.encode(): b""})
    (table := _core.Table()).append(Record(b"", stat.S_IFDIR | 0o700), [])
    for name in (b"data", b"layer"):
        table.append(Record(b"\0" + name, stat.S_IFDIR | 0o700, xattrs=xattrs), [])
    data, *_ = _core.write_erofs(table, Protection().hasher, bytes(ID_SIZE))
    try:
        with ExitStack() as stack:
            make_folders(directory)
            stack.callback(system.take_off, directory)
            mount_image([(0, data)], directory, None if in_memory else os.path.dirname(directory))
            options = _lower_option([f"{directory}/layer"], f"{directory}/data") + ",metacopy=on"
            system.mount("vhs-check", directory, "overlay", options, read_only=True)
            if _TRIED_XATTR not in os.listxattr(directory):
                return "overlayfs cannot show its own xattrs, as before Linux 6.7"
    except (OSError, VhsError) as error:
        return f"cannot lay an overlay on EROFS: {error.strerror if isinstance(error, OSError) else error}"
    return None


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
        options = _layers([state.work], state.upper, state.upper)
        system.mount("vhs", state.folder, "overlay", f"{options},index=on")
    except OSError as error:
        if error.errno not in (errno.EBUSY, errno.EINVAL, errno.ENODEV):
            raise
        return error.errno == errno.EBUSY
    raise AssertionError("overlayfs took an upper directory as its own work directory")
