"""What overlayfs writes into an upper directory's extended attributes, and what it means by it.

A *folder* is the prefix that a directory's children share in their manifest keys: b"a\\0b\\0" for a/b.
"""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

from vhs.format.paths import is_valid_name

TRUSTED, USER = b"trusted.overlay.", b"user.overlay."

_ESCAPE = b"overlay."
_UNDERSTOOD = {b"opaque", b"redirect", b"metacopy", b"origin", b"impure", b"nlink", b"uuid", b"protattr"}
_FUSE_OVERLAYFS = (b"user.fuseoverlayfs.", b"user.containers.override_stat")
_CAP_SYS_ADMIN = 21

Marks = Mapping[bytes, bytes]  # By name, less the namespace.


class MarkError(Exception):
    """A mark that cannot be followed. The message says why."""


class Dialect(NamedTuple):
    """Which xattrs of an upper directory are marks, and which show that another program has written it."""

    namespaces: tuple[bytes, ...]
    refused: tuple[bytes, ...] = _FUSE_OVERLAYFS


OWN_MOUNTS = Dialect((TRUSTED,), refused=())  # Whatever a sandbox can set is an ordinary xattr.


def dialect_of(top_names: Iterable[bytes]) -> Dialect:
    """Tell from the top directory which namespace an overlay uses. The other holds ordinary xattrs."""
    names = list(top_names)
    for namespace in (TRUSTED, USER):
        if any(name.startswith(namespace) for name in names):
            return Dialect((namespace,))
    return Dialect((TRUSTED, USER))


def split_marks(xattrs: Mapping[bytes, bytes], dialect: Dialect) -> tuple[Marks, Marks]:
    """Split xattrs into the overlay's own marks and those that the merged view shows."""
    marks, shown = {}, {}
    for name, value in xattrs.items():
        namespace = next((space for space in dialect.namespaces if name.startswith(space)), None)
        if name.startswith(dialect.refused):
            raise MarkError(
                f"it has {os.fsdecode(name)!r}, and the layers of fuse-overlayfs are not supported"
            )
        if namespace is None:
            shown[name] = value
        elif (mark := name.removeprefix(namespace)).startswith(_ESCAPE):
            shown[namespace + mark.removeprefix(_ESCAPE)] = value
        elif mark in _UNDERSTOOD:
            marks[mark] = value
        else:
            raise MarkError(f"it has {os.fsdecode(name)!r}, which vhs does not know")
    return marks, shown


def lower_key(marks: Marks, outer: bytes | None, name: bytes) -> bytes | None:
    """Give the key of the lower entry under an upper one. `outer` is the folder under its parent."""
    if marks.get(b"opaque") == b"y":
        return None
    redirect = marks.get(b"redirect", name)
    *folders, name = redirect.removeprefix(b"/").split(b"/")
    is_absolute = redirect.startswith(b"/")
    if not all(map(is_valid_name, (*folders, name))) or (folders and not is_absolute):
        raise MarkError("its redirect is not a valid path")
    if is_absolute:
        outer = b"".join(folder + b"\0" for folder in folders)
    return None if outer is None else outer + b"\0" + name


def folder_of(key: bytes) -> bytes:
    """The folder of the directory that has this key."""
    outer, _, name = key.rpartition(b"\0")
    return outer + name + b"\0" if key else b""


def folder_at(path: bytes) -> bytes:
    """The folder of the directory that has this path."""
    return path.replace(b"/", b"\0") + b"\0" if path else b""


def below(folder: bytes) -> tuple[bytes, bytes | None]:
    """Give the range of the keys of everything inside a folder."""
    return folder + b"\0", folder[:-1] + b"\1" if folder else None


def read_xattrs(directory: int, child: bytes = b".") -> dict[bytes, bytes]:
    """Read the xattrs of a directory, even one held by O_PATH, or its child. The capture reports failures."""
    path, xattrs = b"/proc/self/fd/%d/%b" % (directory, child), {}
    with suppress(OSError):
        for name in os.listxattr(path, follow_symlinks=False):
            xattrs[os.fsencode(name)] = os.getxattr(path, name, follow_symlinks=False)
    return xattrs


def can_see_trusted() -> bool:
    """Say whether this is the host's own administrator. From others the kernel silently hides `trusted.`."""
    with open("/proc/self/status", "rb") as status:
        capabilities = int(status.read().partition(b"CapEff:")[2].split()[0], 16)
    with suppress(FileNotFoundError), open("/proc/self/uid_map", "rb") as users:
        if users.read().split() != [b"0", b"0", b"4294967295"]:
            return False
    return bool(capabilities >> _CAP_SYS_ADMIN & 1)
