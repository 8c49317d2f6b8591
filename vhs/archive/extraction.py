"""The extraction of one tar's members into a tree in memory."""

from __future__ import annotations

from collections.abc import Container

from vhs.archive.member import Member, shown
from vhs.archive.streams import BadArchiveError
from vhs.archive.tree import Directory, Place, Tree
from vhs.format.paths import MAX_NAME


class Extraction:
    """A pass that adds members in order, over what the tree holds already. It follows no symlink."""

    _unfollowed: Container[Place] | None = None

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._seen: dict[bytes, Member] = {}  # By path.
        self._filled: set[Directory] = set()  # Those that a member was put in or under.
        self._last_parent: tuple[bytes, Directory] | None = None

    def add(self, member: Member) -> None:
        earlier = self._seen.setdefault(member.path, member)
        if earlier is not member and not self._may_repeat(earlier, member):
            raise BadArchiveError(f"it holds {shown(member.path)} twice; make it with each path once")
        if not member.path:
            self._tree.top.member = member
            return
        folder, _, name = member.path.rpartition(b"/")
        if not self._last_parent or self._last_parent[0] != folder:
            self._last_parent = folder, self._make_parents(member, folder)
        self._put(self._last_parent[1], name, member)

    def _may_repeat(self, earlier: Member, member: Member) -> bool:
        return member.is_directory and earlier.record(b"") == member.record(b"")

    def _make_parents(self, member: Member, folder: bytes) -> Directory:
        trail, missing = self._tree.resolve(folder, self._unfollowed)
        length = max(len(folder), len(b"/".join(missing)))
        for name in missing:
            if isinstance(obstacle := trail[-1].children.get(name), Member):
                what = self._describe_symlink() if obstacle.target else "not a directory"
                raise BadArchiveError(f"{shown(member.path)} lies under {shown(name)}, which is {what}")
            if len(name) > MAX_NAME:
                raise BadArchiveError(
                    f"a symlink leads {shown(member.path)} to a name of over {MAX_NAME} bytes"
                )
            self._tree.limits.count_entry()
            self._tree.limits.count_metadata(length)
            trail[-1].children[name] = directory = Directory()
            trail.append(directory)
        self._filled.update(trail)
        return trail[-1]

    def _describe_symlink(self) -> str:
        return "a symlink" if self._unfollowed is None else "one of a loop of symlinks"

    def _put(self, directory: Directory, name: bytes, member: Member) -> None:
        old = directory.children.get(name)
        if member.is_directory:
            if not isinstance(old, Directory):
                old = directory.children[name] = Directory()
            old.member = member
        elif old in self._filled:
            raise BadArchiveError(f"it has members under {shown(member.path)}, which is not a directory")
        elif member.linked_to is None:
            directory.children[name] = member
        elif isinstance(inode := self._linked_by(member), Member):
            directory.children[name] = inode
            self._tree.linked.add(inode)
        else:
            raise BadArchiveError(
                f"{shown(member.path)} is a hard link to {shown(member.linked_to)}, "
                "which is not a file that comes before it"
            )

    def _linked_by(self, link: Member) -> Directory | Member | None:
        return self._tree.look_up(link.linked_to or b"", self._unfollowed)
