"""The tree that an archive's members, or an image's layers, add up to. It is never on disk."""

from __future__ import annotations

import stat
from collections import Counter
from collections.abc import Container, Iterator

from vhs import _core
from vhs.archive.limits import Limits
from vhs.archive.member import Member, shown
from vhs.archive.streams import BadArchiveError
from vhs.save.edits import Edits

IMPLIED = Member(b"", stat.S_IFDIR | 0o755)

_MAX_SYMLINKS = 255  # In one path, as in umoci and containerd.


class Directory:
    __slots__ = ("children", "member")

    def __init__(self) -> None:
        self.children: dict[bytes, Directory | Member] = {}
        self.member = IMPLIED


# A directory and a name in it. Symlinks give one place many paths, and hard links one member many places.
Place = tuple[Directory, bytes]


class Tree:
    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.top = Directory()
        self.linked: set[Member] = set()  # Those that a hard link has named.

    def resolve(
        self, folder: bytes, unfollowed: Container[Place] | None
    ) -> tuple[list[Directory], list[bytes]]:
        """Return the directories from the top that `folder` leads through, and its names beyond the last.

        Symlinks are followed within the tree, except those that are `unfollowed`; if that is None, none is.
        """
        trail, followed = [self.top], 0
        beyond: list[bytes] = []
        ahead = folder.split(b"/")[::-1]
        while ahead:
            name = ahead.pop()
            found = None if beyond else trail[-1].children.get(name)
            if name == b".." and beyond:
                beyond.pop()
            elif name == b"..":
                del trail[max(1, len(trail) - 1) :]
            elif isinstance(found, Directory):
                trail.append(found)
            elif found and found.target and unfollowed is not None and (trail[-1], name) not in unfollowed:
                if (followed := followed + 1) > _MAX_SYMLINKS:
                    return trail, [name]
                self.limits.count_metadata(len(found.target))
                ahead += found.target.split(b"/")[::-1]
                if found.target.startswith(b"/"):
                    del trail[1:]
            elif name not in (b"", b"."):
                beyond.append(name)
        return trail, beyond

    def find(self, folder: bytes, unfollowed: Container[Place] | None) -> Directory | None:
        """Return the directory that `folder` resolves to, if it is one."""
        trail, beyond = self.resolve(folder, unfollowed)
        return None if beyond else trail[-1]

    def look_up(self, path: bytes, unfollowed: Container[Place] | None) -> Directory | Member | None:
        """Return what is at `path`, whose last name is not followed."""
        folder, _, name = path.rpartition(b"/")
        directory = self.find(folder, unfollowed)
        return directory.children.get(name) if directory else None

    def entries(self) -> Iterator[tuple[bytes, Member]]:
        """Yield each entry with its manifest key, in the order of those."""
        yield b"", self.top.member
        waiting = [(b"", self.top)]
        while waiting:
            folder, directory = waiting.pop()
            below = []
            for name in sorted(directory.children):
                child = directory.children[name]
                key, member = folder + b"\0" + name, child.member if isinstance(child, Directory) else child
                if len(key) > _core.MAX_KEY:
                    raise BadArchiveError(f"symlinks make the path of {shown(member.path or name)} too long")
                yield key, member
                if isinstance(child, Directory) and child.children:
                    below.append((folder + name + b"\0", child))
            waiting += reversed(below)

    def write(self, edits: Edits) -> None:
        """Put every entry into `edits`, whose intake has had the members' data."""
        counts = Counter(m for _, m in self.entries() if m in self.linked) if self.linked else Counter()
        groups: dict[Member, int] = {}
        for key, member in self.entries():
            self.limits.count_metadata(len(key))
            if (count := counts.get(member, 0)) > 1:
                record = member.record(key, groups.setdefault(member, _core.link_group(key, count)), count)
            else:
                record = member.record(key)
            if member.has_data:
                assert member.extents
                edits.put_new(record, member.extents)
            else:
                edits.put(record)
