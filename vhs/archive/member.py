"""One entry of an archive, and the rules that it must meet. What breaks them raises `ValueError`."""

from __future__ import annotations

import stat
from collections.abc import Mapping

from vhs.archive.limits import MAX_PATH
from vhs.format.paths import MAX_NAME
from vhs.format.records import Record
from vhs.runtime.messages import printable

WHITEOUT = b".wh."  # In an image's layer, it starts the name of what is to go.

_MAX_ID = (1 << 32) - 1
_MAX_TARGET = 4095
_MAX_XATTR_VALUE = 64 << 10
_MAX_XATTRS = 1 << 20
_SHOWN = 200
_SECOND = 10**9


class Member:
    """An archive's entry. In a tree it stands for an inode, which all of its hard links share."""

    __slots__ = ("extents", "gid", "linked_to", "mode", "mtime_ns", "path", "size", "target", "uid", "xattrs")

    def __init__(self, path: bytes, mode: int) -> None:
        self.path = path  # As `clean_path` gives it.
        self.mode = mode
        self.uid = self.gid = self.mtime_ns = 0
        self.size = 0  # As in a `Record`.
        self.target = self.xattrs = b""
        self.linked_to: bytes | None = None  # If it is a hard link, only this and the path count.
        self.extents: tuple[int, int] | None = None  # Their numbers in the intake, once the data is read.

    @property
    def is_directory(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def has_data(self) -> bool:
        return self.size > 0 and stat.S_ISREG(self.mode)

    def record(self, key: bytes, link_group: int = 0, link_count: int = 0) -> Record:
        seconds, nanoseconds = divmod(self.mtime_ns, _SECOND)
        metadata = (self.mode, self.uid, self.gid, seconds, nanoseconds, self.size, self.target, self.xattrs)
        return Record(key, *metadata, link_group, link_count)

    def set_device(self, major: int, minor: int) -> None:
        if not (0 <= major <= _MAX_ID and 0 <= minor <= _MAX_ID):
            raise ValueError("its device number is out of range")
        self.size = major << 32 | minor

    @staticmethod
    def check_xattrs(xattrs: Mapping[bytes, bytes]) -> None:
        for name, value in xattrs.items():
            if not 0 < len(name) <= MAX_NAME or b"\0" in name or len(value) > _MAX_XATTR_VALUE:
                raise ValueError(
                    f"its attribute {shown(name)} has a name or a size that Linux does not allow; "
                    "make the archive with `tar --no-xattrs`"
                )

    def check(self) -> None:
        if not (0 <= self.uid <= _MAX_ID and 0 <= self.gid <= _MAX_ID):
            raise ValueError("its owner is out of range")
        if not -(1 << 63) <= self.mtime_ns // _SECOND < 1 << 63 or (self.has_data and self.size >= 1 << 63):
            raise ValueError("its time or its size is out of range")
        if stat.S_ISLNK(self.mode) and (not 0 < len(self.target) <= _MAX_TARGET or b"\0" in self.target):
            raise ValueError(f"its target is empty, holds a NUL or is over {_MAX_TARGET:,} bytes")
        if len(self.xattrs) > _MAX_XATTRS:
            raise ValueError("its attributes are over 1 MiB")
        if not self.path and not self.is_directory:
            raise ValueError("it is the top of the archive, but not a directory")


def clean_path(path: bytes, is_in_layer: bool = False) -> bytes:
    """Check a member's path, and return its names joined by single slashes: empty for the top."""
    if len(path) > MAX_PATH:
        raise ValueError(f"a path is over {MAX_PATH:,} bytes")
    names = [name for name in path.split(b"/") if name and name != b"."]
    if b".." in names or (path.startswith(b"/") and not is_in_layer):
        raise ValueError(f"{shown(path)} leads outside the archive; make it with relative paths and no '..'")

    def is_too_long(name: bytes) -> bool:
        return len(name.removeprefix(WHITEOUT) if is_in_layer else name) > MAX_NAME

    if b"\0" in path or (len(path) > MAX_NAME and any(map(is_too_long, names))):
        raise ValueError(f"a name holds a NUL or is over {MAX_NAME} bytes")
    return b"/".join(names)


def shown(path: bytes) -> str:
    return printable(path[:_SHOWN] or b".") + ("..." if len(path) > _SHOWN else "")
