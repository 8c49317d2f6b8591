"""A model of a disk that keeps only what POSIX promises: a file's synced bytes, a folder's synced entries."""

import os
import stat
from contextlib import suppress


class Disk:
    """Give `observe` to `hooked`. `images` gathers what a power loss before any operation could leave."""

    def __init__(self, top):
        self._top = top
        self._held = {}  # Keeps inode numbers from being used again.
        self._now = {}  # By inode: a file's bytes, or a folder's inodes by name.
        self._root = self._scan(top)
        self._synced = dict(self._now)
        self.images = {}

    def close(self):
        for descriptor in self._held.values():
            os.close(descriptor)

    def observe(self, name, descriptor):
        # What is durable changes only here, and the most that is not durable is there just before.
        if name == "fsync":
            self.images.update(dict.fromkeys(self.possible_images()))
            if (inode := os.fstat(descriptor).st_ino) in self._now:
                self._synced[inode] = self._now[inode]

    def possible_images(self):
        """Only what was synced; that with any one change of an entry; and with all such changes."""
        self._scan(self._top)
        changes = [
            (inode, name)
            for inode, entries in self._now.items()
            if isinstance(entries, dict)
            for name in entries.keys() | self._synced.get(inode, {}).keys()
            if entries.get(name) != self._synced.get(inode, {}).get(name)
        ]
        choices = [[], *([change] for change in changes), changes]
        return list(dict.fromkeys(tuple(self._image(self._top, self._root, lucky)) for lucky in choices))

    def _image(self, folder, inode, lucky):
        entries = dict(self._synced.get(inode, {}))
        entries.update((name, self._now[inode].get(name)) for where, name in lucky if where == inode)
        for name, child in sorted(item for item in entries.items() if item[1]):
            if isinstance(self._now[child], dict):
                yield folder / name, None
                yield from self._image(folder / name, child, lucky)
            else:
                yield folder / name, self._synced.get(child, b"")

    def _scan(self, path):
        descriptor = os.open(path, os.O_RDONLY)
        status = os.fstat(descriptor)
        if self._held.setdefault(status.st_ino, descriptor) != descriptor:
            os.close(descriptor)
        if stat.S_ISDIR(status.st_mode):
            entries = {}
            for name in os.listdir(self._held[status.st_ino]):
                with suppress(FileNotFoundError):  # Another thread is in the middle of an operation.
                    entries[name] = self._scan(path / name)
            self._now[status.st_ino] = entries
        else:
            self._now[status.st_ino] = os.pread(self._held[status.st_ino], status.st_size, 0)
        return status.st_ino


def unsynced_versions(before, after):
    """Of a folder that is never synced: its new files whole, empty, and half turned to zeros."""
    yield after  # The worst for a cache, which then knows of packs that are lost.
    new = {path: data for path, data in after.items() if data != before.get(path)}
    yield after | dict.fromkeys(new, b"")
    yield after | {path: data[: len(data) // 2].ljust(len(data), b"\0") for path, data in new.items()}
