"""Where this host keeps what it knows of its mounts. Every save asks, so this is kept light.

A mount's folder is named by a hash of its directory and then an ID of its own, so that a later mount of the
same directory never has the same folder. Those of vhs 1.0, and of lower layers, have the hash alone.
"""

from __future__ import annotations

import errno
import os
from collections.abc import Iterable
from contextlib import suppress

from xxhash import xxh3_128_hexdigest

from vhs.arguments.host_paths import state_folder
from vhs.errors import SourceError
from vhs.mount.state.index import FolderIndex
from vhs.runtime.messages import printable
from vhs.runtime.mount_table import mount_of, visible_mount

SOURCE_PREFIX = "vhs:"  # The mount table shows this, and then the name of the mount's folder.


def mounts_folder() -> str:
    return f"{state_folder()}/mounts"


def folder_stem(directory: str) -> str:
    """Give what the folders of all mounts on a real path start with."""
    return f"{mounts_folder()}/{xxh3_128_hexdigest(os.fsencode(directory))}"


def new_folder(directory: str) -> str:
    """Choose the folder of a new mount, and enter it in the index. Make it under the same lock."""
    parent, name = os.path.split(folder := f"{folder_stem(directory)}-{os.urandom(8).hex()}")
    FolderIndex(parent).add(name)
    return folder


def has_folders(mounts: str) -> bool:
    if os.stat(mounts).st_nlink > 2:  # Where each folder counts, that spares the start of a long listing.
        return True
    with os.scandir(mounts) as entries:
        return any(entries)


def folders_at(directory: str) -> list[str]:
    """List the folders of the unreleased mounts that were made on a real path, or have moved to it."""
    parent, stem = os.path.split(folder_stem(directory))
    try:
        if not has_folders(parent):
            return []
        found = FolderIndex(parent).starting_with(stem)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return []
    if not (found and _folder_shown_at(directory) in found) and _may_be_mounted(directory):
        found += _moved_to(directory, found)
    return [f"{parent}/{name}" for name in found]


def _folder_shown_at(point: str) -> str | None:
    """Give the name of the folder of the mount that is visible on a path, if that is one of vhs's."""
    source = os.fsdecode(shown.source) if (shown := visible_mount(os.fsencode(point))) else ""
    return source.removeprefix(SOURCE_PREFIX) if source.startswith(SOURCE_PREFIX) else None


def _may_be_mounted(directory: str) -> bool:
    """Rule out most paths without the mount table. FUSE and overlayfs have devices of the major number 0."""
    try:
        device = os.lstat(directory).st_dev
        return os.major(device) == 0 and device != os.lstat(os.path.dirname(directory)).st_dev
    except OSError as error:
        return error.errno == errno.ENOTCONN


def _moved_to(directory: str, known: list[str]) -> list[str]:
    """Find the mounts on a path that have left their own, as when a directory above them is renamed."""
    from vhs.mount import system

    return [
        name
        for source in system.sources_at(directory)
        if source.startswith(SOURCE_PREFIX)
        and (name := source.removeprefix(SOURCE_PREFIX)) not in known
        and name in os.listdir(mounts_folder())
        and directory in (places := system.mount_points_of(source))
        and not any(f"{mounts_folder()}/{name}".startswith(folder_stem(place)) for place in places)
    ]


def mounts_around(sources: Iterable[str]) -> list[tuple[str, str]]:
    """Find the directory of each mount that some path is, or lies directly in, with one such real path.

    They come sorted, which is the order to lock them in.
    """
    found: dict[str, str] = {}
    for path in (os.path.realpath(source) for source in sources if source and "\0" not in source):
        try:
            if folders_at(path):
                found[path] = path
            elif folders_at(parent := os.path.dirname(path)):
                found.setdefault(parent, path)
        except OSError as error:
            if problem := _problem_without_state(path):
                raise SourceError(
                    f"{problem}: {error.strerror}; check {printable(state_folder())}"
                ) from error
    return sorted(found.items())


def _problem_without_state(path: str) -> str | None:
    """Say why a path cannot be saved while the records of mounts are out of reach, unless it can.

    A bare directory would pass for an emptied sandbox, and a running mount would be saved without its lease,
    its parts and its --idmap.
    """
    with suppress(OSError):
        if _folder_shown_at(path) or _folder_shown_at(os.path.dirname(path)):
            return f"cannot find the state of the mount that shows {printable(path)}"
        if not is_bare(path):
            return None
    return f"cannot tell whether {printable(path)} is a stopped mount"


def place_in_mount(file: int) -> tuple[str, str] | None:
    """Give the directory of the mount that an open file lies in, at any depth, and the file's real path."""
    with suppress(OSError):
        if os.major((status := os.fstat(file)).st_dev) == 0 and (mount := mount_of(file)):
            path = os.readlink(f"/proc/self/fd/{file}")
            if os.fsdecode(mount.source).startswith(SOURCE_PREFIX) and os.path.samestat(
                os.lstat(path), status
            ):
                return os.fsdecode(mount.point), path
    return None


def is_bare(path: str) -> bool:
    """Say whether a path is empty or missing, as a mount's directory is without the mount."""
    try:
        return not os.listdir(path)
    except NotADirectoryError:
        return False
    except FileNotFoundError:
        return True
