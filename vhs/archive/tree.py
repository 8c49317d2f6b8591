"""The tree that an archive's members, or an image's layers, add up to. It is never on disk."""

from __future__ import annotations

import stat
from collections import Counter
from collections.abc import Container, Iterable, Iterator

from vhs import _core
from vhs.archive.limits import Limits
from vhs.archive.member import Member, shown
from vhs.archive.streams import BadArchiveError

WHITEOUT = b".wh."
OPAQUE = b".wh..wh..opq"

_MAX_SYMLINKS = 40
_IMPLIED = Member(b"", stat.S_IFDIR | 0o755)


class _Directory:
    __slots__ = ("children", "layer", "member")

    def __init__(self) -> None:
        self.children: dict[bytes, _Directory | Member] = {}
        self.member = _IMPLIED
        self.layer = 0  # The last one that put something in or under it.


# A directory and a name in it. Symlinks give one place many paths, and hard links one member many places.
_Place = tuple[_Directory, bytes]


class Tree:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._top = _Directory()
        self._layer = 0
        self._seen: dict[bytes, Member] = {}  # In the current layer, by path.
        self._own_symlinks: set[_Place] = set()  # The current layer's.
        self._linked: set[Member] = set()

    def extract(self, members: Iterable[Member], is_layer: bool = False) -> None:
        """Add members in order, over what earlier calls have added."""
        self._layer += 1
        folder: bytes | None = b""
        directory = self._top
        for member in members:
            self._refuse_duplicate(member, is_layer)
            if not member.path:
                self._top.member = member
                continue
            parent, _, name = member.path.rpartition(b"/")
            if parent != folder:
                folder, directory = parent, self._make_parents(member, parent)
            if name in directory.children:
                folder = None  # The way to it may have led through what is replaced.
            self._put(directory, name, member)
        self._seen, self._own_symlinks = {}, set()

    def apply_layer(self, members: list[Member]) -> None:
        """Whiteouts hide only what lower layers hold, wherever they stand in theirs, so they go first."""
        added: list[Member] = []
        whiteouts: list[Member] = []
        for member in members:
            is_marker = member.path.startswith(WHITEOUT) or b"/" + WHITEOUT in member.path
            (whiteouts if is_marker else added).append(member)
        replaced = self._symlinks_replaced_by(added) if whiteouts else set()
        for member in whiteouts:
            folder, _, name = member.path.rpartition(b"/")
            directory = self._find(folder, replaced)
            if directory and name == OPAQUE:
                directory.children.clear()
            elif directory and name.startswith(WHITEOUT):
                directory.children.pop(name.removeprefix(WHITEOUT), None)
        self.extract(added, is_layer=True)

    def _symlinks_replaced_by(self, members: list[Member]) -> set[_Place]:
        """A whiteout under one of these is meant for its replacement, not for where it leads."""
        replaced: set[_Place] = set()
        folder, directory = None, None
        for member in members:
            parent, _, name = member.path.rpartition(b"/")
            if parent != folder:
                folder, directory = parent, self._find(parent, replaced)
            if directory and isinstance(old := directory.children.get(name), Member) and old.target:
                replaced.add((directory, name))
                folder = None
        return replaced

    def _refuse_duplicate(self, member: Member, is_layer: bool) -> None:
        earlier = self._seen.setdefault(member.path, member)
        # Naming a directory again loses nothing, and image builders do it for each file that they add.
        harmless = earlier.is_directory and member.is_directory
        if earlier is not member and not (
            harmless and (is_layer or earlier.record(b"") == member.record(b""))
        ):
            raise BadArchiveError(f"it holds {shown(member.path)} twice; make it with each path once")

    def _put(self, directory: _Directory, name: bytes, member: Member) -> None:
        old = directory.children.get(name)
        if member.is_directory:
            if not isinstance(old, _Directory):
                old = directory.children[name] = _Directory()
            old.member = member
        elif isinstance(old, _Directory) and old.layer == self._layer:
            raise BadArchiveError(f"it has members under {shown(member.path)}, which is not a directory")
        else:
            inode = directory.children[name] = member if member.linked_to is None else self._inode_of(member)
            if inode.target:
                self._own_symlinks.add((directory, name))

    def _inode_of(self, link: Member) -> Member:
        folder, _, name = (link.linked_to or b"").rpartition(b"/")
        directory = self._find(folder, self._own_symlinks)
        inode = directory.children.get(name) if directory else None
        if not isinstance(inode, Member):
            raise BadArchiveError(
                f"{shown(link.path)} is a hard link to {shown(link.linked_to or b'')}, "
                "which is not a file that comes before it"
            )
        self._linked.add(inode)
        return inode

    def _make_parents(self, member: Member, folder: bytes) -> _Directory:
        trail = [self._top]
        for name in folder.split(b"/") if folder else ():
            if name not in trail[-1].children:
                self._limits.count_entry()
                self._limits.count_metadata(len(folder))
                trail[-1].children[name] = _Directory()
            if not self._enter(trail, name, self._own_symlinks):
                raise BadArchiveError(
                    f"{shown(member.path)} lies under {shown(name)}, which is not a directory"
                )
        for directory in trail:
            directory.layer = self._layer
        return trail[-1]

    def _find(self, folder: bytes, unfollowed: Container[_Place]) -> _Directory | None:
        trail = [self._top]
        return trail[-1] if all(self._enter(trail, name, unfollowed) for name in folder.split(b"/")) else None

    def _enter(self, trail: list[_Directory], name: bytes, unfollowed: Container[_Place]) -> bool:
        """Extend the directories from the top by one name, if it is a directory.

        A layer may write to `lib/` where a lower one has made that a symlink to `usr/lib`, so symlinks
        other than the layer's own, `unfollowed`, lead on to directories within the tree.
        """
        ahead, followed = [name], 0
        while ahead:
            name = ahead.pop()
            if name == b"..":
                del trail[max(1, len(trail) - 1) :]
            elif isinstance(found := trail[-1].children.get(name), _Directory):
                trail.append(found)
            elif found and found.target and (trail[-1], name) not in unfollowed and followed < _MAX_SYMLINKS:
                followed += 1
                self._limits.count_metadata(len(found.target))
                ahead += found.target.split(b"/")[::-1]
                if found.target.startswith(b"/"):
                    del trail[1:]
            elif name not in (b"", b"."):
                return False
        return True

    def entries(self) -> Iterator[tuple[bytes, Member]]:
        """In the order of their manifest keys."""
        yield b"", self._top.member
        waiting = [(b"", self._top)]
        while waiting:
            folder, directory = waiting.pop()
            below = []
            for name in sorted(directory.children):
                child = directory.children[name]
                yield folder + b"\0" + name, child.member if isinstance(child, _Directory) else child
                if isinstance(child, _Directory) and child.children:
                    below.append((folder + name + b"\0", child))
            waiting += reversed(below)

    def table(self, intake: _core.Intake) -> _core.Table:
        counts = Counter(m for _, m in self.entries() if m in self._linked) if self._linked else Counter()
        groups: dict[Member, int] = {}
        table = _core.Table()
        for key, member in self.entries():
            self._limits.count_metadata(len(key))
            if len(key) > _core.MAX_KEY:
                raise BadArchiveError(f"symlinks make the path of {shown(member.path)} too long")
            if (count := counts.get(member, 0)) > 1:
                table.append(
                    member.record(key, groups.setdefault(member, _core.link_group(key, count)), count), []
                )
            else:
                table.append(member.record(key), [])
            if member.has_data:
                assert member.extents
                intake.attach(table, *member.extents)
        return table
