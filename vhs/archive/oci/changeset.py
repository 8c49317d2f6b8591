"""One layer's additions and whiteouts, applied to the tree of the layers below it."""

from __future__ import annotations

from collections.abc import Container

from vhs.archive.extraction import Extraction
from vhs.archive.member import WHITEOUT, Member
from vhs.archive.tree import IMPLIED, Directory, Place, Tree

OPAQUE = b".wh..wh..opq"


def _is_whiteout(member: Member) -> bool:
    return member.path.startswith(WHITEOUT) or b"/" + WHITEOUT in member.path


class Changeset(Extraction):
    """A layer's extraction. A path follows the symlinks that exist when its member comes, from any layer."""

    _unfollowed = ()

    def __init__(self, tree: Tree, members: list[Member]) -> None:
        super().__init__(tree)
        self._members = members
        self._own: set[Place] = set()
        self._swept: set[Directory] = set()  # Nothing of a lower layer is left under these.
        self._lower_inodes: dict[Member, Directory | Member | None] = {}  # By hard link.

    def apply(self) -> None:
        """Add the members in order. Whiteouts hide only what lower layers hold, wherever they stand.

        So they go first too, except those under a symlink, whose place depends on what comes before them.
        """
        whiteouts = list(filter(_is_whiteout, self._members))
        unfollowed: set[Place] = set()
        if whiteouts:
            unfollowed = self._symlinks_to_be_replaced()
            self._lower_inodes = {link: self._linked_by(link) for link in self._members if link.linked_to}
        for whiteout in whiteouts:
            self._white_out(whiteout, None)
        for member in self._members:
            if _is_whiteout(member):
                self._white_out(member, unfollowed)
            else:
                self.add(member)

    def _symlinks_to_be_replaced(self) -> set[Place]:
        """Find the lower symlinks that become something else, for which a whiteout under them is meant."""
        replaced: set[Place] = set()
        retyped: set[Place] = set()  # Those of them that are no longer symlinks.
        folder, directory = None, None
        for member in self._members:
            parent, _, name = member.path.rpartition(b"/")
            if parent != folder:
                folder, directory = parent, self._tree.find(parent, replaced)
            if directory and isinstance(old := directory.children.get(name), Member) and old.target:
                replaced.add((directory, name))
                if not member.target:
                    retyped.add((directory, name))
                folder = None
        return retyped

    def _white_out(self, whiteout: Member, unfollowed: Container[Place] | None) -> None:
        folder, _, marker = whiteout.path.rpartition(b"/")
        directory = self._tree.find(folder, unfollowed)
        if not directory or not marker.startswith(WHITEOUT):
            return
        self._last_parent = None
        waiting = self._sweep(directory) if marker == OPAQUE else [(directory, marker.removeprefix(WHITEOUT))]
        while waiting:
            directory, name = place = waiting.pop()
            child = directory.children.get(name)
            if place not in self._own and child not in self._filled:
                directory.children.pop(name, None)
            elif isinstance(child, Directory):
                if place not in self._own:
                    child.member = IMPLIED
                waiting += self._sweep(child)

    def _sweep(self, directory: Directory) -> list[Place]:
        """Return the places in a directory, but only once, so that repeated whiteouts cost nothing."""
        if directory in self._swept:
            return []
        self._swept.add(directory)
        return [(directory, name) for name in directory.children]

    def _may_repeat(self, earlier: Member, member: Member) -> bool:
        return earlier.is_directory and member.is_directory  # Builders name one for each file that they add.

    def _put(self, directory: Directory, name: bytes, member: Member) -> None:
        if name in directory.children or member.target or member.linked_to:
            self._last_parent = None  # The way to it may lead elsewhere from now on.
        super()._put(directory, name, member)
        self._own.add((directory, name))

    def _linked_by(self, link: Member) -> Directory | Member | None:
        # A layer renames a lower file with a hard link and a whiteout, and that has gone first.
        return super()._linked_by(link) or self._lower_inodes.get(link)
