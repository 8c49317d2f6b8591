"""The paths that are vhs's own. A save leaves them out, and a restore leaves them alone."""

from __future__ import annotations

import os
from collections.abc import Iterable

from vhs.arguments.host_paths import resolved, state_folder, unless_absent
from vhs.cache.folder import CacheFolder
from vhs.format.layout import NAMES, PACKS, SNAPSHOTS


class OwnPaths:
    """The cache, the state folder, a local repository and its key file."""

    def __init__(self, cache: CacheFolder, repository: str | None) -> None:
        self._cache = cache
        self._repository = repository
        self.key_file: str | None = None  # Set on opening, if the key came from a file.

    def folders(self) -> list[str]:
        self._cache.ensure()
        return [self._cache.location, self._cache.path, *filter(None, [self._repository]), state_folder()]

    def inodes(self) -> list[tuple[int, int]]:
        """List the device and inode numbers of the folders and of the key file."""
        return _inodes([*self.folders(), self.key_file])

    def is_key_file(self, path: str) -> bool:
        return _is_any(path, _inodes([self.key_file]))

    def covers(self, path: str) -> bool:
        """Say whether a path is one of the folders or lies in one, by whichever symlinks and bind mounts.

        The state folder may be shared with the user's own folders, so only vhs's parts of it count.
        """
        *folders, state = self.folders()
        folders += f"{state}/mounts", f"{state}/lowers"
        if self._repository:
            folders += (f"{self._repository}/{part}" for part in (PACKS, SNAPSHOTS, NAMES))
        path, inodes = resolved(path), _inodes(folders)
        if path == state or _is_any(path, _inodes([state])):
            return True
        while not (found := _is_any(path, inodes)) and path != "/":
            path = os.path.dirname(path)
        return found


def _inodes(paths: Iterable[str | None]) -> list[tuple[int, int]]:
    statuses = (unless_absent(os.stat, path) for path in paths if path)
    return [(status.st_dev, status.st_ino) for status in statuses if status]


def _is_any(path: str, inodes: list[tuple[int, int]]) -> bool:
    return any(inode in inodes for inode in _inodes([path]))
