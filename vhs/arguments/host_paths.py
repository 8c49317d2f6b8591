"""Paths on this host as people give them, and the folders that the environment names."""

from __future__ import annotations

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import TypeVar

from vhs import _core
from vhs.errors import NotFoundError, SourceError, UsageError
from vhs.runtime.messages import printable, warn

AnyPath = str | bytes | os.PathLike[str] | os.PathLike[bytes]
Found = TypeVar("Found")

_LEADS_NOWHERE = (
    errno.ENOENT,
    errno.ENOTDIR,
    errno.EACCES,
    errno.EPERM,
    errno.ELOOP,
    errno.ENAMETOOLONG,
    errno.ENOTCONN,
    errno.ESTALE,
)


def host_path(given: AnyPath) -> str:
    """Expand a leading `~` or `~user`, unless something exists under that very spelling.

    No shell expands it in quotes, in `--flag=~/x`, in a unit file or in a program's own strings.
    """
    path = os.fsdecode(given)
    if not path.startswith("~") or "\0" in path or (expanded := os.path.expanduser(path)) == path:
        return path
    if os.path.lexists(path):
        _warn_of_literal_tilde(path, os.path.abspath(path), expanded)
        return path
    return expanded


@lru_cache(64)  # One call may ask for the same path many times.
def _warn_of_literal_tilde(path: str, literal: str, expanded: str) -> None:
    warn(
        f"'{printable(path)}' is taken as {printable(literal)}, which exists; "
        f"write ./{printable(path)} for that, or {printable(expanded)} for the home directory"
    )


def real_path(path: str) -> str:
    """Do as `os.path.realpath` does, in a fraction of its time if the path exists."""
    return _core.real_path(os.fsencode(path)) or os.path.realpath(path)


def configured_folder(variable: str, xdg_variable: str, xdg_default: str) -> str:
    """The folder that `variable` names, or else `vhs` in one of the XDG base directories."""
    if chosen := os.environ.get(variable):
        return host_path(chosen)
    base = os.environ.get(xdg_variable)
    return host_path(os.path.join(base, "vhs")) if base else os.path.expanduser(f"{xdg_default}/vhs")


def configured_state_folder() -> str:
    return configured_folder("VHS_STATE_DIR", "XDG_STATE_HOME", "~/.local/state")


def state_folder() -> str:
    """Where mounts keep unsaved writes. It is apart from the cache, which may be deleted at any time."""
    return real_path(configured_state_folder())


def unless_absent(examine: Callable[[str], Found], path: AnyPath) -> Found | None:
    """Examine a path, or give None if it leads nowhere. A guard must not take other failures for that."""
    try:
        return examine(os.fsdecode(path))
    except ValueError:  # It has a NUL.
        return None
    except OSError as error:
        if error.errno not in _LEADS_NOWHERE:
            raise
        return None


def resolved(path: str) -> str:
    """Do as `os.path.realpath` does, but never take a symlink that cannot be examined for a plain name."""
    absent: list[str] = []
    found = None
    while path.strip("/") and not (found := unless_absent(partial(os.path.realpath, strict=True), path)):
        path, name = os.path.split(path)
        absent.append(name)
    try:
        return os.path.realpath(os.path.join(found or path, *reversed(absent)))
    except FileNotFoundError as error:  # Only `getcwd` raises it, and names nothing.
        raise FileNotFoundError(error.errno, error.strerror, "the working directory") from None


def names_below(top: AnyPath, path: str) -> list[str] | None:
    """The names in `path` that follow `top`, or None if it does not lead through that.

    The two may reach it by different symlinks or bind mounts. Neither has to exist.
    """
    top, names = os.fsdecode(top), os.path.normpath(path).split("/")

    def is_top(start: str) -> bool:
        return os.path.abspath(start) == os.path.abspath(top) or os.path.samefile(start, top)

    for count in range(1, len(names) + 1):
        if unless_absent(is_top, "/".join(names[:count]) or "/"):
            return [name for name in names[count:] if name]
    return None


@contextmanager
def explaining_input(verb: str, path: str | bytes) -> Iterator[None]:
    """Turn a failure to open a file that a user gave into an error that names it."""
    try:
        yield
    except (FileNotFoundError, NotADirectoryError) as error:
        raise NotFoundError(
            f"cannot {verb} '{printable(path)}': there is no such file or directory"
        ) from error
    except OSError as error:
        raise SourceError(f"cannot read {printable(path)}: {error.strerror}") from error
    except ValueError as error:
        raise UsageError(f"'{printable(path)}' is not a path: {error}") from error
