"""The folders of a local store: opening, making, syncing and walking them.

A repository is untrusted, so no symbolic link below its root is followed: each folder is opened from
its parent's descriptor. Functions here raise `OSError`, and the caller closes what they return.
"""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress

from vhs.runtime.folders import make_folders
from vhs.store.keys import MAX_KEY_DEPTH, is_component
from vhs.store.local.owner import Owner
from vhs.store.protocol import ObjectInfo

RESERVE_NAME = ".reserve"
_TEMPORARY_PREFIX = ".tmp-"

# Whoever made a folder may have been stopped before syncing its parent, so that a folder exists proves
# nothing. This empty file is made only once the whole path to it is durable. Looking for it costs one
# system call, where syncing every ancestor would cost a disk flush each, in every new process.
_DURABLE_MARK = ".durable"

_ROOT_FLAGS = os.O_RDONLY | os.O_DIRECTORY
_FOLDER_FLAGS = _ROOT_FLAGS | os.O_NOFOLLOW


class closing_fd:
    """A context that closes a descriptor. Every read has two, so it is no generator."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def __enter__(self) -> int:
        return self._descriptor

    def __exit__(self, *error: object) -> None:
        os.close(self._descriptor)


def is_bookkeeping(name: str) -> bool:
    """Say whether a name in the root is the store's own, or the file system's."""
    return name == "lost+found" or name.startswith((RESERVE_NAME, _DURABLE_MARK, _TEMPORARY_PREFIX))


def temporary_name() -> str:
    return _TEMPORARY_PREFIX + os.urandom(12).hex()


def make_root(root: str) -> None:
    """Make `root` durably, for its owner alone. An existing folder keeps its mode."""
    make_folders(root, 0o700)
    path = os.path.realpath(root)
    device = os.stat(path).st_dev
    while path != "/":
        path = os.path.dirname(path)
        try:
            ancestor = os.open(path, _ROOT_FLAGS)
        except PermissionError:
            continue  # Syncing needs the right to read, which a home folder's parent often withholds.
        with closing_fd(ancestor):
            if os.fstat(ancestor).st_dev != device:
                return
            os.fsync(ancestor)


def open_folder(root: str, names: Sequence[str], *, create: bool = False, owner: Owner | None = None) -> int:
    """Open the folder `names` below `root`. `create` makes what is missing, except the root itself."""
    if not names:
        return os.open(root, _ROOT_FLAGS)
    folder = _open_child(f"{root}/{names[0]}", None, create, owner)
    for name in names[1:]:
        with closing_fd(folder) as parent:
            folder = _open_child(name, parent, create, owner)
    return folder


def _open_child(name: str, parent: int | None, create: bool, owner: Owner | None) -> int:
    try:
        return os.open(name, _FOLDER_FLAGS, dir_fd=parent)
    except FileNotFoundError:
        if not create:
            raise
    if owner:
        _make_for(owner, name, parent)
    else:
        with suppress(FileExistsError):
            os.mkdir(name, dir_fd=parent)
    return os.open(name, _FOLDER_FLAGS, dir_fd=parent)


def _make_for(owner: Owner, name: str, parent: int | None) -> None:
    """Make a folder that is the owner's before it has its name, so that no kill leaves one of root's.

    It may replace an empty one that another writer has just made, who then tries again as after a sweep.
    """
    temporary = os.path.join(os.path.dirname(name), temporary_name())
    os.mkdir(temporary, dir_fd=parent)
    try:
        with closing_fd(os.open(temporary, _FOLDER_FLAGS, dir_fd=parent)) as folder:
            owner.give(folder)
        os.rename(temporary, name, src_dir_fd=parent, dst_dir_fd=parent)
    except OSError as error:
        with suppress(OSError):
            os.rmdir(temporary, dir_fd=parent)
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise


def sync_folder(folder: int, depth: int, owner: Owner | None) -> None:
    """Make durable both the entries of a folder `depth` levels below the root, and the path to it."""
    os.fsync(folder)
    _sync_path_to(folder, depth, owner)


def _sync_path_to(folder: int, depth: int, owner: Owner | None) -> None:
    if depth == 0 or os.access(_DURABLE_MARK, os.F_OK, dir_fd=folder):
        return
    with closing_fd(os.open("..", _FOLDER_FLAGS, dir_fd=folder)) as parent:
        sync_folder(parent, depth - 1, owner)
    with suppress(OSError):  # Without the mark, the next writer only syncs again.
        mark = os.open(_DURABLE_MARK, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder)
        with closing_fd(mark):
            if owner:
                owner.give(mark)


def _is_ours(name: str, in_root: bool) -> bool:
    """Whether a name may be part of a key. A file system's `lost+found`, which only root reads, is not."""
    return is_component(name) and not (in_root and name == "lost+found")


def list_folder(folder: int, base: str, prefix: str, after: str) -> Iterator[ObjectInfo]:
    """Yield the matching objects below `folder`, whose keys all start with `base`, in byte order.

    A FIFO or a link is listed as an object, so that gc meets it and stops instead of missing a root.
    """
    with os.scandir(folder) as entries:
        # The slash makes a folder sort where its keys do: "a-b" < "a/b" < "a0".
        paths = sorted(
            base + entry.name + ("/" if entry.is_dir(follow_symlinks=False) else "") for entry in entries
        )
    for path in paths:
        is_folder = path[-1] == "/"
        if not path.startswith(prefix) or (path <= after and not (is_folder and after.startswith(path))):
            continue
        name = path[len(base) :].rstrip("/")
        if not _is_ours(name, base == ""):
            continue
        if not is_folder:
            try:
                status = os.stat(name, dir_fd=folder, follow_symlinks=False)
            except FileNotFoundError:
                continue
            yield ObjectInfo(path, status.st_size, status.st_mtime)
        elif path.count("/") < MAX_KEY_DEPTH:
            try:
                child = os.open(name, _FOLDER_FLAGS, dir_fd=folder)
            except FileNotFoundError:
                continue
            with closing_fd(child):
                yield from list_folder(child, path, prefix, after)


def sweep_folder(folder: int, cutoff: float, depth: int = 0) -> int:
    """Delete temporary files and empty folders last changed by `cutoff`. Return the files' bytes."""
    with os.scandir(folder) as entries:
        names = [
            entry.name
            for entry in entries
            if entry.name.startswith(_TEMPORARY_PREFIX) or entry.is_dir(follow_symlinks=False)
        ]
    freed = 0
    for name in names:
        with suppress(FileNotFoundError):  # Its writer finished, or another sweep came first.
            status = os.stat(name, dir_fd=folder, follow_symlinks=False)
            is_old = status.st_mtime <= cutoff
            if not stat.S_ISDIR(status.st_mode):
                if is_old:
                    os.unlink(name, dir_fd=folder)
                    freed += status.st_size
            elif name.startswith(_TEMPORARY_PREFIX):
                if is_old:
                    with suppress(OSError):  # One that holds anything is not ours.
                        os.rmdir(name, dir_fd=folder)
            elif _is_ours(name, depth == 0) and depth + 1 < MAX_KEY_DEPTH:
                with closing_fd(os.open(name, _FOLDER_FLAGS, dir_fd=folder)) as child:
                    freed += sweep_folder(child, cutoff, depth + 1)
                    if is_old:
                        _remove_if_empty(folder, name, child)
    return freed


def _remove_if_empty(parent: int, name: str, folder: int) -> None:
    with os.scandir(folder) as entries:
        if any(entry.name != _DURABLE_MARK for entry in entries):
            return
    with suppress(FileNotFoundError):
        os.unlink(_DURABLE_MARK, dir_fd=folder)
    with suppress(OSError):  # A writer has just arrived.
        os.rmdir(name, dir_fd=parent)
