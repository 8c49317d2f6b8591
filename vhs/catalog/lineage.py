"""The ancestry of snapshots, across forgotten ones."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from vhs.catalog.roots import StoredRoot
from vhs.format import layout
from vhs.format.roots import Stub


class Lineage:
    """The family trees that some roots describe. A survivor is a snapshot that any of them holds."""

    def __init__(self, roots: Iterable[StoredRoot]) -> None:
        self.links: dict[str, Stub] = {}  # For every snapshot that is known, survivors too.
        self.survivors: set[str] = set()
        self.listed: set[str] = set()  # The survivors that their own roots hold.
        self.forgotten: set[str] = set()  # The snapshots that have left a stub.
        for seen in roots:
            snapshot, is_own = seen.root.snapshot, seen.key.startswith(layout.SNAPSHOTS)
            if snapshot:
                self.links[snapshot.id] = Stub(ancestor=snapshot.parent, time_ns=snapshot.time_ns)
                self.survivors.add(snapshot.id)
                if is_own:
                    self.listed.add(snapshot.id)
            elif seen.root.stub and is_own:
                snapshot_id = seen.key.removeprefix(layout.SNAPSHOTS)
                self.links.setdefault(snapshot_id, seen.root.stub)
                self.forgotten.add(snapshot_id)

    def joined(self) -> dict[str, str | None]:
        """The survivors and the forgotten snapshots that join them, each with its nearest such ancestor.

        A chain of forgotten snapshots shrinks to its last, which a survivor names as its parent for ever.
        Parents come before their children.
        """
        order, children = self._parents_first()
        alive: set[str] = set()  # Those with a survivor at or under them.
        for node in reversed(order):
            if node in self.survivors or not alive.isdisjoint(children[node]):
                alive.add(node)
        joined: dict[str, str | None] = {}
        nearest: dict[str | None, str | None] = {}
        for node in order:
            above = nearest.get(self.links[node].ancestor)
            branches = [child for child in children[node] if child in alive]
            is_a_parent = not self.survivors.isdisjoint(branches)
            if node in self.survivors or len(branches) > 1 or (above and is_a_parent):
                joined[node] = above
            nearest[node] = node if node in joined else above
        return joined

    def needed_stubs(self) -> dict[str, Stub]:
        """The stubs that join survivors, or by which an ID finds a snapshot that only a name holds."""
        return {
            node: self.links[node].replace(ancestor=above)
            for node, above in self.joined().items()
            if node not in self.listed
        }

    def _parents_first(self) -> tuple[list[str], dict[str | None, list[str]]]:
        children: dict[str | None, list[str]] = defaultdict(list)
        for node, link in sorted(self.links.items(), key=lambda item: (item[1].time_ns, item[0])):
            children[link.ancestor if link.ancestor in self.links else None].append(node)
        order = []
        stack = children[None][::-1]
        while stack:
            order.append(stack.pop())
            stack += children[order[-1]][::-1]
        return order, children
