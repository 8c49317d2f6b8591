"""A mount's quota: a sparse ext4 image in its folder, which holds all that is written to it."""

from __future__ import annotations

import os
from contextlib import suppress

from vhs import _core
from vhs.errors import NoSpaceError, SourceError, UnsupportedError
from vhs.mount import system
from vhs.runtime.messages import printable

IMAGE, MOUNT_POINT = "disk.img", "disk"

_BLOCK = 4096
_BYTES_AN_INODE = 8192
_JOURNAL_MIB = 4
_OVERHEAD = 24 << 20  # The journal, what ext4 keeps back, and what the ballast can give up.
_RECOVERY_ROOM = 256 << 10
# Freed blocks go back to the host. A write that the host's disk refuses stops the file system, and so shows.
_OPTIONS = "loop,nodev,noatime,discard,noinit_itable,errors=remount-ro,data_err=abort"


def create(folder: str, quota: int) -> None:
    """Make and mount a file system in which exactly `quota` bytes are free."""
    if os.geteuid():
        raise UnsupportedError("--quota needs root, since it mounts a file system of its own")
    draft = f"{folder}/{IMAGE}.new"
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as image:
        image.truncate(quota + quota // 16 + _OVERHEAD)
    layout = [
        "-b",
        str(_BLOCK),
        "-i",
        str(_BYTES_AN_INODE),
        "-I",
        "256",
        "-m",
        "0",
        "-J",
        f"size={_JOURNAL_MIB}",
    ]
    lazily = "lazy_itable_init=1,lazy_journal_init=1,nodiscard"
    _run("mkfs.ext4", "-qF", *layout, "-O", "^resize_inode,sparse_super2", "-E", lazily, draft)
    os.rename(draft, f"{folder}/{IMAGE}")
    # Blocks that are allocated and never written take no room on the host.
    with open(f"{attach(folder)}/ballast", "wb") as ballast:
        if (excess := os.fstatvfs(ballast.fileno()).f_bavail * _BLOCK - quota) > 0:
            os.posix_fallocate(ballast.fileno(), 0, excess)
        os.fsync(ballast.fileno())


def attach(folder: str) -> str:
    """Give the file system's path, having mounted it if it was not, as after a reboot."""
    path = f"{folder}/{MOUNT_POINT}"
    if not is_attached(folder):
        os.makedirs(path, 0o700, exist_ok=True)
        # This reuses the loop device of a mount in another namespace. A second one would corrupt the image.
        _run("mount", "-t", "ext4", "-o", _OPTIONS, f"{folder}/{IMAGE}", path)
    return path


def is_attached(folder: str) -> bool:
    status = system.status_of(f"{folder}/{MOUNT_POINT}")
    return status is not None and status.st_dev != os.stat(folder).st_dev


def detach(folder: str) -> None:
    if is_attached(folder):
        system.unmount(f"{folder}/{MOUNT_POINT}", even_if_busy=True)


def make_room_to_recover(folder: str) -> None:
    """Give up a little ballast if the quota is used up, since mounting an overlay writes a few blocks."""
    path = attach(folder)
    if os.statvfs(path).f_bavail * _BLOCK < _RECOVERY_ROOM:
        with suppress(FileNotFoundError):
            os.truncate(f"{path}/ballast", max(0, os.stat(f"{path}/ballast").st_size - _RECOVERY_ROOM))


def used(folder: str, quota: int) -> int:
    return max(0, quota - os.statvfs(attach(folder)).f_bavail * _BLOCK)


def check_nothing_lost(folder: str, directory: str) -> None:
    """Raise if the host's disk has refused a write that the sandbox saw succeed."""
    disk = os.open(attach(folder), os.O_RDONLY | os.O_DIRECTORY)
    try:
        _core.sync_file_system(disk)
        device = os.fstat(disk).st_dev
        name = os.path.basename(os.readlink(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}"))
        with open(f"/sys/fs/ext4/{name}/errors_count", "rb") as errors:
            has_failed = int(errors.read()) > 0
    except FileNotFoundError:  # There is no /sys.
        has_failed = bool(os.fstatvfs(disk).f_flag & os.ST_RDONLY)
    except OSError:
        has_failed = True
    finally:
        os.close(disk)
    if has_failed:
        raise SourceError(
            f"some writes to {printable(directory)} may be lost, since the state folder's disk was full or "
            "failed under its quota; free some space, and save what it shows now with --rehash"
        )


def _run(program: str, *arguments: str) -> None:
    import subprocess

    path = f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin"
    try:
        done = subprocess.run([program, *arguments], env={"PATH": path, "LC_ALL": "C"}, capture_output=True)
    except FileNotFoundError:
        raise UnsupportedError(f"--quota needs the program {program}; see `vhs host check`") from None
    if done.returncode:
        said = " ".join(done.stderr.decode(errors="replace").split())
        if "No space left" in said:
            raise NoSpaceError("the state folder's disk has no room for a quota's file system")
        raise UnsupportedError(f"cannot set up the quota: {said}; see `vhs host check`")
