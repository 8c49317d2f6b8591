"""An index of the mounts' folders, by which those of one directory are found without listing them all.

It has an empty file for each folder, made before that, and in one of 64 buckets. It is never synced, so it
is believed only during the boot in which it was completed. A file may outlast its folder.
"""

from __future__ import annotations

import os
from contextlib import suppress

from xxhash import xxh3_64_intdigest

from vhs.runtime.mount_table import boot_id

_BUCKETS = 64


class FolderIndex:
    """The index of the folder `mounts`. Hold that folder's lock around `add` and `drop`."""

    def __init__(self, mounts: str) -> None:
        self._mounts = mounts
        self._top = f"{os.path.dirname(mounts)}/.mount-index"

    def starting_with(self, stem: str) -> list[str]:
        """List the folders whose names start with the hash of a directory."""
        if not self._is_complete():
            return [name for name in os.listdir(self._mounts) if name.startswith(stem)]
        names = {stem}  # vhs 1.0 knows of no index.
        with suppress(FileNotFoundError):
            names.update(name for name in os.listdir(self._bucket(stem)) if name.startswith(stem))
        return [name for name in sorted(names) if self._has_folder(name)]

    def add(self, name: str) -> None:
        """Enter a folder that is about to be made."""
        with suppress(OSError):
            os.link(self._mark(), self._entry(name))  # Which is quicker than to make a file.
            return
        self._enter(name)
        with suppress(OSError):  # Until it is complete, the folder itself is listed.
            if not os.access(mark := self._mark(), os.F_OK):
                for other in os.listdir(self._mounts):
                    if "-" in other:
                        self._enter(other)
                _make_file(mark)

    def forget(self, name: str) -> None:
        """Take a folder out, unless some of it is left."""
        with suppress(OSError):
            if not self._has_folder(name):
                os.unlink(self._entry(name))

    def drop(self) -> None:
        """Delete the index of an empty folder."""
        import shutil

        shutil.rmtree(self._top, ignore_errors=True)

    def _enter(self, name: str) -> None:
        try:
            _make_file(path := self._entry(name))
        except FileNotFoundError:
            for folder in (self._top, self._bucket(name)):
                with suppress(FileExistsError):
                    os.mkdir(folder, 0o700)
            _make_file(path)

    def _bucket(self, name: str) -> str:
        stem = os.fsencode(name.partition("-")[0])
        return f"{self._top}/{xxh3_64_intdigest(stem) % _BUCKETS}"

    def _entry(self, name: str) -> str:
        return f"{self._bucket(name)}/{name}"

    def _mark(self) -> str:
        return f"{self._top}/complete-{boot_id().strip().decode()}"

    def _is_complete(self) -> bool:
        with suppress(OSError):
            return os.access(self._mark(), os.F_OK)
        return False

    def _has_folder(self, name: str) -> bool:
        try:
            os.lstat(f"{self._mounts}/{name}")
        except FileNotFoundError:
            return False
        return True


def _make_file(path: str) -> None:
    os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600))
