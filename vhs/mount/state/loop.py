"""The one loop device of an image file. A second would corrupt the file system in it."""

from __future__ import annotations

import errno
import fcntl
import os
import struct
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

_GET_FREE, _GET_STATUS, _CONFIGURE = 0x4C82, 0x4C05, 0x4C0A
_CONFIGURATION = struct.Struct("=I56xI240x")  # The file, and the flags.
_STATUS = struct.Struct("=QQ216x")  # The file's device and inode.
_AUTOCLEAR = 4
_WAIT_SECONDS = 5.0


@contextmanager
def device_of(image: str) -> Iterator[str]:
    """Give the path of an image's loop device, which ends once it is neither mounted nor held by this.

    A device keeps the open file that it was given, and so that file's lock, which every namespace sees.
    """
    deadline = time.monotonic() + _WAIT_SECONDS
    with ExitStack() as stack:
        stack.callback(os.close, file := os.open(image, os.O_RDWR))
        while not (found := _new_device(file) if _take_lock(file) else _known_device(file)):
            if time.monotonic() > deadline:  # Until then, a device may be starting or ending.
                raise OSError(errno.EBUSY, "it is in use through a loop device that is not in /dev here")
            time.sleep(0.002)
        path, device = found
        stack.callback(os.close, device)
        yield path


def _take_lock(file: int) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _new_device(file: int) -> tuple[str, int] | None:
    """Give a file a free device. None means that another process was quicker to take that."""
    with open("/dev/loop-control", "rb") as control:
        path = f"/dev/loop{fcntl.ioctl(control, _GET_FREE)}"
    device = os.open(path, os.O_RDWR)
    try:
        fcntl.ioctl(device, _CONFIGURE, _CONFIGURATION.pack(file, _AUTOCLEAR))
    except OSError as error:
        os.close(device)
        if error.errno != errno.EBUSY:
            raise
        return None
    return path, device


def _known_device(file: int) -> tuple[str, int] | None:
    status = os.fstat(file)
    for path in (f"/dev/{name}" for name in os.listdir("/dev") if name.removeprefix("loop").isdigit()):
        with suppress(OSError), ExitStack() as unless_found:
            unless_found.callback(os.close, device := os.open(path, os.O_RDONLY))
            backing = _STATUS.unpack(fcntl.ioctl(device, _GET_STATUS, bytes(_STATUS.size)))
            if backing == (status.st_dev, status.st_ino):
                unless_found.pop_all()
                return path, device
    return None
