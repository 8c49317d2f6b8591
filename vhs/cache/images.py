"""Decoded images in the host cache, kept as reflinks, for restores to start from.

Each is named by its sketch, a sample of its chunks. That only says which is worth trying: a restore checks
every byte that it takes from one.
"""

from __future__ import annotations

import fcntl
import os
import time
from contextlib import ExitStack, suppress

from vhs.cache.folder import CacheFolder, footprint_of

_FICLONE = 0x40049409
_VALUE_SIZE = 4
# Marking an image as used moves its ctime, which makes restores that are checking it just then do without.
_MARK_SECONDS = 600


class ImageCache:
    """One repository's images, by sketch. No method raises for a cache that is missing, full or broken."""

    def __init__(self, folder: CacheFolder, scope: str) -> None:
        self._folder = folder
        self._prefix = f"{scope}/images/"

    def can_clone_into(self, directory: int) -> bool:
        with ExitStack() as stack, suppress(OSError):
            if self._folder.ensure():
                files = []
                for path, beneath in ((self._folder.path, None), (".", directory)):
                    files.append(os.open(path, os.O_TMPFILE | os.O_RDWR, 0o600, dir_fd=beneath))
                    stack.callback(os.close, files[-1])
                fcntl.ioctl(files[1], _FICLONE, files[0])
                return True
        return False

    def closest(self, sketch: bytes) -> tuple[float, bytes]:
        """Find the image most like `sketch`. Return about how much of that it has, and its own sketch."""
        wanted, best = _values(sketch), (0.0, b"")
        with suppress(OSError):
            for name in os.listdir(f"{self._folder.path}/{self._prefix}"):
                with suppress(ValueError):
                    other = bytes.fromhex(name)
                    best = max(best, (len(wanted & _values(other)) / len(wanted), other))
        return best

    def open(self, sketch: bytes) -> int | None:
        try:
            file = self._folder.open(self._prefix + sketch.hex())
        except OSError:
            return None
        with suppress(OSError):
            if time.time() - os.fstat(file).st_mtime > _MARK_SECONDS:
                os.utime(file)
        return file

    def add(self, sketch: bytes, image: int) -> None:
        name = self._prefix + sketch.hex()
        self._folder.delete(name)
        size = footprint_of(os.fstat(image))
        # One image must not push out everything else.
        if size > self._folder.limit // 2:
            return
        try:
            file = self._folder.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL)
        except OSError:
            return
        cloned = False
        with suppress(OSError):
            fcntl.ioctl(file, _FICLONE, image)
            cloned = True
        counted = self._folder.account(footprint_of(os.fstat(file)))
        os.close(file)
        if not (cloned and counted):
            self._folder.delete(name)

    def delete(self, sketch: bytes) -> None:
        self._folder.delete(self._prefix + sketch.hex())


def _values(sketch: bytes) -> set[bytes]:
    return {sketch[at : at + _VALUE_SIZE] for at in range(0, len(sketch), _VALUE_SIZE)}
