"""What this process can see mounted, and whether an image is among it."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from vhs.runtime.messages import printable, warn


class MountedFileSystem(NamedTuple):
    mount_id: bytes
    device: bytes  # As major:minor. Every mount of one file system has the same.
    point: bytes
    source: bytes
    options: list[bytes]  # Of the file system, rather than of this mount of it.


def _read(path: bytes) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.readall()


def unescaped(field: bytes) -> bytes:
    return field.decode("unicode_escape").encode("latin-1")


def mount_table() -> list[MountedFileSystem]:
    rows = (line.split(b" ") for line in _read(b"/proc/self/mountinfo").splitlines())
    return [
        MountedFileSystem(row[0], row[2], unescaped(row[4]), unescaped(row[-2]), row[-1].split(b","))
        for row in rows
    ]


def mount_holding(path: str | bytes | int) -> MountedFileSystem | None:
    with suppress(OSError):
        file = os.dup(path) if isinstance(path, int) else os.open(path, os.O_PATH)
        try:
            mount_id = _read(b"/proc/self/fdinfo/%d" % file).partition(b"mnt_id:")[2].split()[0]
        finally:
            os.close(file)
        return next((mount for mount in mount_table() if mount.mount_id == mount_id), None)
    return None


def backing_file(device: bytes) -> bytes | None:
    """The file behind a loop device or a partition of one, given as major:minor."""
    for loop in (b"loop", b"../loop"):
        with suppress(OSError):
            return _read(b"/sys/dev/block/%b/%b/backing_file" % (device, loop)).removesuffix(b"\n")
    return None


def warn_if_mounted(image: os.stat_result, path: bytes, frozen_device: bytes | None) -> None:
    with suppress(OSError):  # Without /proc or /sys there is no telling.
        points = {mount.device: mount.point for mount in reversed(list(_mounts_of(image)))}
        for device, point in points.items():
            if device != frozen_device:
                warn(
                    f"{printable(path)} is mounted on {printable(point)}, so the snapshot may lack "
                    f"recent writes; unmount it, or save with --freeze {printable(point)}"
                )


def _mounts_of(image: os.stat_result) -> Iterator[MountedFileSystem]:
    for mount in mount_table():
        if b"rw" in mount.options and mount.source.startswith(b"/dev/"):
            device = mount.device
            if device.startswith(b"0:"):  # Btrfs makes up a number of its own.
                with suppress(OSError):
                    device = _spelled(os.stat(mount.source).st_rdev)
            if _lies_on(device, image):
                yield mount


def _spelled(device: int) -> bytes:
    return b"%d:%d" % (os.major(device), os.minor(device))


def _lies_on(device: bytes, image: os.stat_result) -> bool:
    with suppress(OSError):
        if path := backing_file(device):
            status = os.stat(path)
            if os.path.samestat(status, image):
                return True
        if stat.S_ISBLK(image.st_mode):
            wanted = _spelled(image.st_rdev)
            return device == wanted or _read(b"/sys/dev/block/%b/../dev" % device).strip() == wanted
    return False
