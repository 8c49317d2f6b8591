"""The mounts of an image, and the files that mounts lie on."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import suppress

from vhs.runtime.messages import printable, warn
from vhs.runtime.mount_table import MountedFileSystem, mount_of, mount_table, read_whole


def mount_holding(path: str | bytes | int) -> MountedFileSystem | None:
    with suppress(OSError):
        file = os.dup(path) if isinstance(path, int) else os.open(path, os.O_PATH)
        try:
            return mount_of(file)
        finally:
            os.close(file)
    return None


def backing_file(device: bytes) -> bytes | None:
    """Find the file behind a loop device or a partition of one, given as major:minor."""
    for loop in (b"loop", b"../loop"):
        with suppress(OSError):
            return read_whole(b"/sys/dev/block/%b/%b/backing_file" % (device, loop)).removesuffix(b"\n")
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
    for mount in mount_table(b"/dev/"):
        if b"rw" in mount.options and mount.source.startswith(b"/dev/"):
            device = mount.device
            if device.startswith(b"0:"):  # Btrfs makes up a number of its own.
                with suppress(OSError):
                    device = _major_minor(os.stat(mount.source).st_rdev)
            if _lies_on(device, image):
                yield mount


def _major_minor(device: int) -> bytes:
    return b"%d:%d" % (os.major(device), os.minor(device))


def _lies_on(device: bytes, image: os.stat_result) -> bool:
    with suppress(OSError):
        if (path := backing_file(device)) and os.path.samestat(os.stat(path), image):
            return True
        if stat.S_ISBLK(image.st_mode):
            wanted = _major_minor(image.st_rdev)
            return device == wanted or read_whole(b"/sys/dev/block/%b/../dev" % device).strip() == wanted
    return False
