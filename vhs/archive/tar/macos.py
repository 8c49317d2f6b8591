"""The metadata that macOS adds to a tar, and the warnings that say what becomes of it."""

from __future__ import annotations

from vhs.archive.member import Member, shown
from vhs.archive.tar.reader import TarReader
from vhs.runtime.messages import warn

_APPLE_DOUBLE_PREFIX = b"._"
_APPLE_DOUBLE_MAGIC = b"\x00\x05\x16\x07"
_NFS4_ACL, _FILE_FLAGS = b"SCHILY.acl.ace", b"SCHILY.fflags"

_APPLE_DOUBLES = (
    "the archive has AppleDouble files of macOS metadata ({}), which were imported as files; "
    "to leave them out, make it with `tar --no-mac-metadata`"
)
_LEFT_OUT = {
    _NFS4_ACL: "NFSv4 ACLs were left out ({}), as a snapshot holds only POSIX ones",
    _FILE_FLAGS: "file flags were left out ({}), as a snapshot holds none",
}


def is_finder_file(path: bytes) -> bool:
    """Tell by its name whether a file is one that macOS puts beside the user's."""
    name = path.rpartition(b"/")[2]
    return name.startswith(_APPLE_DOUBLE_PREFIX) or name == b".DS_Store"


class MacMetadata:
    """A count of the members of a tar that have metadata with no counterpart on Linux."""

    def __init__(self) -> None:
        self._found: dict[str, tuple[bytes, int]] = {}  # For each warning, the first path and a count.

    def inspect(self, member: Member, tar: TarReader) -> None:
        """Look at the current member, before its data is read."""
        if is_finder_file(member.path) and tar.reader.peek(min(tar.stored, 4)) == _APPLE_DOUBLE_MAGIC:
            self._count(_APPLE_DOUBLES, member)
        for key, warning in _LEFT_OUT.items():
            if tar.records.get(key):
                self._count(warning, member)

    def _count(self, warning: str, member: Member) -> None:
        first, count = self._found.get(warning, (member.path, 0))
        self._found[warning] = first, count + 1

    def report(self) -> None:
        """Warn once of each kind."""
        for warning, (first, count) in self._found.items():
            warn(warning.format(shown(first) + (f" and {count - 1:,} more" if count > 1 else "")))
