"""The path that a restore goes to: its checks, and the descriptors that hold it open."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from vhs.context.own_paths import OwnPaths
from vhs.errors import NoSpaceError, TargetError, UsageError, VhsError
from vhs.runtime.messages import printable
from vhs.value import Value


class Destination(Value):
    """An open target directory or, for a snapshot of one file, the one that holds it as `file_name`."""

    directory: int
    file_name: bytes = b""
    device: int | None = None  # The block device that the file goes onto, held so that nobody mounts it.


def explain(code: int, verb: str, path: bytes) -> VhsError:
    message = f"cannot {verb} {printable(path)}: {os.strerror(code)}"
    if code in (errno.ENOSPC, errno.EDQUOT):
        return NoSpaceError(f"{message}; free some space, then restore again with --overwrite")
    return TargetError(message)


@contextmanager
def examining(target: bytes) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        verb = "restore to"
        if isinstance(error.filename, str | bytes) and os.fsencode(error.filename) != target:
            verb = f"examine {printable(error.filename)}, to restore to"
        raise explain(error.errno or 0, verb, target) from error


def check_target(own: OwnPaths, path: bytes, is_file: bool, overwrite: bool) -> bool:
    """Refuse a target that is in the way. Return whether it is there and of the snapshot's kind."""
    shown = printable(path)
    if not path or b"\0" in path:
        raise UsageError(f"'{shown}' is not a path to restore to")
    with examining(path):
        if own.covers(os.fsdecode(path)):
            raise UsageError(
                f"{shown} lies in vhs's own repository or cache, or its state folder; restore somewhere else"
            )
        if own.is_key_file(os.fsdecode(path)):
            raise TargetError(f"{shown} is the repository's key file; restore somewhere else")
        status = _status(path, is_file)
        if status is None:
            if b"/../" in b"/%s/" % path:
                # Making the missing folder in `missing/../taken` would lead to a path that was not checked.
                os.stat(path[: (b"/%s/" % path).rindex(b"/../")] + b"..")
            return False
        is_directory = stat.S_ISDIR(status.st_mode)
        if is_directory and overwrite and not is_file:
            return True
        if is_directory:
            with os.scandir(path) as children:
                empty = next(children, None) is None
        else:
            empty = stat.S_ISREG(status.st_mode) and not status.st_size
    if is_directory and is_file and not empty:
        raise TargetError(f"{shown} is a directory, and this snapshot is one file; name the file to write")
    if stat.S_ISCHR(status.st_mode) or (stat.S_ISBLK(status.st_mode) and not is_file):
        raise TargetError(f"{shown} is a device that cannot hold this snapshot; `vhs cat` prints a file")
    if not empty and not overwrite:
        raise TargetError(f"{shown} is not empty; choose another target, or make it equal with --overwrite")
    return is_directory != is_file


def _status(path: bytes, is_file: bool) -> os.stat_result | None:
    """Stat a target. A symlink is followed only to a device or, for a tree, to a directory."""
    try:
        status = os.lstat(path)
    except FileNotFoundError:
        return None
    if stat.S_ISLNK(status.st_mode) and os.path.exists(path):
        behind = os.stat(path)
        if stat.S_IFMT(behind.st_mode) in (stat.S_IFBLK, stat.S_IFCHR, 0 if is_file else stat.S_IFDIR):
            return behind
    return status


@contextmanager
def open_destination(path: bytes, file_size: int | None, exists: bool, unlock: bool) -> Iterator[Destination]:
    """Make or open the target. `exists` is what `check_target` said. `file_size` is None for a tree."""
    with ExitStack() as stack:
        try:
            if not exists:
                _prepare_path(path, is_file=file_size is not None)
            if file_size is not None:
                destination = _open_file(path, file_size, stack)
            elif exists:
                destination = _open_tree(path, unlock, stack)
            else:  # A symlink in the place of what was just made is another process's doing.
                flags = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
                destination = Destination(directory=_hold(_strip_slashes(path), flags, stack))
        except OSError as error:
            raise explain(error.errno or 0, "restore to", path) from error
        yield destination


def _strip_slashes(path: bytes) -> bytes:
    while path.endswith((b"/", b"/.")):
        path = path[:-1]
    return path


def _prepare_path(given: bytes, is_file: bool) -> None:
    path = _strip_slashes(given)
    with suppress(FileExistsError):  # `exist_ok` would take a folder that cannot be examined for a file.
        os.makedirs(os.path.dirname(path) or b".")
    if os.path.lexists(given):
        (os.rmdir if is_file else os.unlink)(path)
    if not is_file:
        os.mkdir(path, 0o700)


def _hold(path: bytes, flags: int, stack: ExitStack) -> int:
    file = os.open(path, flags)
    stack.callback(os.close, file)
    return file


def _open_tree(path: bytes, unlock: bool, stack: ExitStack) -> Destination:
    status = os.stat(path)
    if unlock and status.st_uid == os.geteuid() != 0 and status.st_mode & 0o500 != 0o500:
        os.chmod(path, stat.S_IMODE(status.st_mode) | 0o700)  # An earlier restore may have shut us out.
    return Destination(directory=_hold(path, os.O_RDONLY | os.O_DIRECTORY, stack))


def _open_file(path: bytes, size: int, stack: ExitStack) -> Destination:
    device = None
    status = _status(path, is_file=True)
    if status and stat.S_ISBLK(status.st_mode):
        path = os.path.realpath(path)
        device = _hold(path, os.O_RDONLY | os.O_EXCL, stack)
        if (room := os.lseek(device, 0, os.SEEK_END)) < size:
            raise TargetError(f"{printable(path)} holds {room} bytes, and the image needs {size}")
    folder, name = os.path.split(path.rstrip(b"/"))
    directory = _hold(folder or b".", os.O_RDONLY | os.O_DIRECTORY, stack)
    return Destination(directory=directory, file_name=name, device=device)
