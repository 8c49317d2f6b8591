"""A mount's quota: a sparse ext4 image in its folder, which holds all that is written to it."""

from __future__ import annotations

import errno
import os
import struct
from contextlib import suppress

from vhs import _core
from vhs.errors import DamagedError, NoSpaceError, SourceError, UnsupportedError
from vhs.mount import system
from vhs.mount.state import loop
from vhs.runtime.messages import printable, warn

IMAGE, MOUNT_POINT = "disk.img", "disk"
_INTACT = "disk.intact"  # Deleted once a loss has been reported. Unlike making a file, that needs no room.

_BLOCK = 4096
_LEAST_JOURNAL_MIB, _MOST_JOURNAL_MIB = 4, 64
_OVERHEAD = 20 << 20  # What ext4 keeps back, and what the ballast can give up.
_RECOVERY_ROOM, _RECOVERY_INODES = 64 << 10, 4
_SPARE_INODES = 64
_LAYOUT = (
    f"-T default -b {_BLOCK} -i {_BLOCK} -I 256 -m 0 -O ^resize_inode,sparse_super2 "
    "-E lazy_itable_init=1,lazy_journal_init=1,nodiscard"
)
# Freed blocks go back to the host. A write that the host's disk refuses stops the file system, and so shows.
_OPTIONS = "discard,noinit_itable,errors=remount-ro,data_err=abort"
_SUPERBLOCK = struct.Struct("<1082xH344xI")  # From the image's start: its state, and its count of errors.
_HAS_ERRORS = 2


def create(folder: str, quota: int) -> None:
    """Make and mount a file system in which `quota` bytes are free, and an inode for each block of them."""
    if os.geteuid():
        raise UnsupportedError("--quota needs root, since it mounts a file system of its own")
    journal_mib = min(max(quota >> 26, _LEAST_JOURNAL_MIB), _MOST_JOURNAL_MIB)
    draft = f"{folder}/{IMAGE}.new"
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as image:
        image.truncate(quota + quota // 12 + (journal_mib << 20) + _OVERHEAD)
    _make_file_system(draft, journal_mib)
    _touch(f"{folder}/{_INTACT}")
    os.rename(draft, f"{folder}/{IMAGE}")
    os.mkdir(f"{attach(folder)}/spare")
    _make_spare_inodes(folder)
    # Blocks that are allocated and never written take no room on the host.
    with open(_ballast(folder), "wb") as ballast:
        if (excess := _free_bytes(folder) - quota) > 0:
            os.posix_fallocate(ballast.fileno(), 0, excess)
        os.fsync(ballast.fileno())


def attach(folder: str) -> str:
    """Give the file system's path, having mounted it if it was not, as after a reboot."""
    path, image = f"{folder}/{MOUNT_POINT}", f"{folder}/{IMAGE}"
    if is_attached(folder):
        return path
    with suppress(FileExistsError):
        os.mkdir(path, 0o700)
    try:
        with loop.device_of(image) as device:
            _mount(device, folder)
    except OSError as error:
        about = f" ({printable(error.filename)})" if error.filename else ""
        raise UnsupportedError(
            f"cannot mount the quota's disk {printable(image)}: {error.strerror}{about}; see `vhs host check`"
        ) from None
    if _has_recorded_errors(folder):
        warn(f"the quota's disk {printable(image)} has failed before, so some writes to it may be lost")
    return path


def _mount(device: str, folder: str) -> None:
    try:
        system.mount(device, f"{folder}/{MOUNT_POINT}", "ext4", _OPTIONS, suid=True)
    except OSError as error:
        image = printable(f"{folder}/{IMAGE}")
        if error.errno in (errno.EPERM, errno.EACCES, errno.ENODEV, errno.EBUSY):
            raise
        if error.errno == errno.ENOSPC or not os.statvfs(folder).f_bavail:
            raise NoSpaceError(f"cannot mount {image}, since its disk is full; free some space") from None
        raise DamagedError(
            f"cannot mount the quota's disk {image}: {error.strerror}; repair it with e2fsck, "
            "or drop its writes with `vhs unmount --discard`"
        ) from None


def is_attached(folder: str) -> bool:
    status = system.status_of(f"{folder}/{MOUNT_POINT}")
    return status is not None and status.st_dev != os.stat(folder).st_dev


def detach(folder: str) -> None:
    if is_attached(folder):
        system.unmount(f"{folder}/{MOUNT_POINT}", even_if_busy=True)


def sync(folder: str) -> None:
    disk = os.open(f"{folder}/{MOUNT_POINT}", os.O_RDONLY | os.O_DIRECTORY)
    try:
        _core.sync_file_system(disk)
    finally:
        os.close(disk)


def used(folder: str, quota: int) -> int:
    return max(0, quota - _free_bytes(folder))


def make_room_to_recover(folder: str) -> None:
    """Make a stopped mount's disk fit for an overlay, whose mounting writes a few blocks and inodes."""
    path = attach(folder)
    if _has_stopped(folder):  # Only a new mount of it takes writes again.
        detach(folder)
        attach(folder)
    with open(_ballast(folder), "r+b", buffering=0) as ballast:
        for offset in range(0, os.fstat(ballast.fileno()).st_size, _RECOVERY_ROOM):
            if _free_bytes(folder) >= _RECOVERY_ROOM:
                break
            system.punch_hole(ballast.fileno(), offset, _RECOVERY_ROOM)
            os.fsync(ballast.fileno())  # Freed blocks can be used once that is in the journal.
    for name in os.listdir(f"{path}/spare"):
        if os.statvfs(path).f_favail < _RECOVERY_INODES:
            os.unlink(f"{path}/spare/{name}")


def take_room_back(folder: str) -> None:
    """Take back what a recovery has left of its room, so that no number of them raises the quota."""
    with suppress(OSError), open(_ballast(folder), "r+b", buffering=0) as ballast:
        os.posix_fallocate(ballast.fileno(), 0, os.fstat(ballast.fileno()).st_size)
    with suppress(OSError):
        _make_spare_inodes(folder)


def check_nothing_lost(folder: str, directory: str, accept_known_loss: bool = False) -> None:
    """Raise if the host's disk has ever refused a write that the sandbox saw succeed.

    With `accept_known_loss`, a loss that has been raised before is only warned of.
    """
    attach(folder)
    is_known = not system.status_of(f"{folder}/{_INTACT}")
    try:
        sync(folder)  # Which tells of each failure only once.
        has_failed = _has_stopped(folder) or _has_recorded_errors(folder)
    except OSError as error:
        if error.errno in (errno.EMFILE, errno.ENFILE):  # Which says nothing of the disk.
            raise
        has_failed = True
    if not (has_failed or is_known):
        return
    loss = (
        f"some writes to {printable(directory)} may be lost, since the state folder's disk was full or failed"
    )
    if is_known and accept_known_loss:
        warn(f"{loss}; check the files that were written last")
        return
    with suppress(OSError):
        os.unlink(f"{folder}/{_INTACT}")
    raise SourceError(
        f"{loss}; free some space, `umount` it and mount it again to get back what is left, save that with "
        "`vhs pack --rehash`, and then `vhs unmount` it"
    )


def _has_stopped(folder: str) -> bool:
    """Say whether the file system refuses all changes, by asking for one that changes nothing."""
    try:
        os.removexattr(f"{folder}/{MOUNT_POINT}", "user.absent")
    except OSError as error:
        return error.errno in (errno.EROFS, errno.EIO)
    return False


def _has_recorded_errors(folder: str) -> bool:
    with open(f"{folder}/{IMAGE}", "rb") as image:
        state, errors = _SUPERBLOCK.unpack(image.read(_SUPERBLOCK.size))
    return bool(state & _HAS_ERRORS or errors)


def _ballast(folder: str) -> str:
    return f"{folder}/{MOUNT_POINT}/ballast"


def _free_bytes(folder: str) -> int:
    return os.statvfs(f"{folder}/{MOUNT_POINT}").f_bavail * _BLOCK


def _make_spare_inodes(folder: str) -> None:
    for number in range(_SPARE_INODES):
        _touch(f"{folder}/{MOUNT_POINT}/spare/{number}")


def _touch(path: str) -> None:
    os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600))


def _make_file_system(image: str, journal_mib: int) -> None:
    import subprocess

    command = ["mkfs.ext4", "-qF", *_LAYOUT.split(), "-J", f"size={journal_mib}", image]
    path = f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin"
    try:
        done = subprocess.run(command, env={"PATH": path, "LC_ALL": "C"}, capture_output=True)
    except (FileNotFoundError, PermissionError):
        raise UnsupportedError("--quota needs the program mkfs.ext4; install e2fsprogs") from None
    if done.returncode:
        said = " ".join(done.stderr.decode(errors="replace").split())
        if "No space left" in said or not os.statvfs(image).f_bavail:
            raise NoSpaceError("the state folder's disk has no room for a quota's file system")
        raise UnsupportedError(f"cannot make the quota's file system: {said}; see `vhs host check`")
