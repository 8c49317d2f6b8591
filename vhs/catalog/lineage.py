"""The ancestry of snapshots, across forgotten ones."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping

from vhs.catalog.roots import StoredRoot
from vhs.format import layout
from vhs.format.roots import Stub


class Lineage:
    """The families that some roots describe. A survivor is a snapshot that any of them holds."""

    def __init__(self, roots: Iterable[StoredRoot]) -> None:
        self.links: dict[str, Stub] = {}  # For every snapshot that is known, survivors too.
        self.survivors: set[str] = set()
        self.listed: set[str] = set()  # The survivors that their own roots hold.
        stubs: dict[str, Stub] = {}
        for seen in roots:
            snapshot, is_own = seen.root.snapshot, seen.key.startswith(layout.SNAPSHOTS)
            if snapshot:
                self.links[snapshot.id] = Stub.of(snapshot)
                self.survivors.add(snapshot.id)
                if is_own:
                    self.listed.add(snapshot.id)
            elif seen.root.stub and is_own:
                stubs.setdefault(seen.key.removeprefix(layout.SNAPSHOTS), seen.root.stub)
        self.forgotten = set(stubs)  # The snapshots that have left a stub.
        self.links = stubs | self.links
        self.successors = {  # Those that a purge has put in the place of others.
            node: stub.ancestor
            for node, stub in stubs.items()
            if stub.ancestor in self.links and self.links[stub.ancestor].time_ns == stub.time_ns
        }
        self.links.update((node, stubs[node]) for node in self.successors.keys() - self.listed)

    def joined(self) -> dict[str, Stub]:
        """The survivors and the forgotten snapshots that join them, each with its nearest such ancestors.

        A chain of forgotten snapshots shrinks to its last, which a survivor names as its parent for ever.
        Parents come before their children.
        """
        order, children = self._parents_first()
        alive: set[str] = set()  # Those with a survivor at or under them.
        for node in reversed(order):
            if node in self.survivors or not alive.isdisjoint(children[node]):
                alive.add(node)
        joined: dict[str, Stub] = {}
        nearest: dict[str | None, str | None] = {}
        for node in filter(alive.__contains__, order):
            link = self.links[node]
            above, aside = nearest.get(link.ancestor), nearest.get(link.second_ancestor)
            if node not in self.survivors and aside:
                # A forgotten merge stays one only while each side has something that the other lacks.
                if not above or _descends(joined, aside, above):
                    above, aside = aside, None
                elif _descends(joined, above, aside):
                    aside = None
            branches = [child for child in children[node] if child in alive]
            is_a_parent = not self.survivors.isdisjoint(branches)
            if node in self.survivors or len(branches) > 1 or aside or (above and is_a_parent):
                joined[node] = Stub(ancestor=above, time_ns=link.time_ns, second_ancestor=aside)
            nearest[node] = node if node in joined else above
        return joined

    def needed_stubs(self) -> dict[str, Stub]:
        """The stubs that join survivors, or by which an ID finds a snapshot that only a name holds."""
        return {node: stub for node, stub in self.joined().items() if node not in self.listed}

    def _parents_first(self) -> tuple[list[str], dict[str | None, list[str]]]:
        children: dict[str | None, list[str]] = defaultdict(list)
        awaited: dict[str, int] = {}
        for node, link in sorted(self.links.items(), key=lambda item: (item[1].time_ns, item[0])):
            parents: list[str | None] = [each for each in link.ancestors() if each in self.links]
            awaited[node] = len(parents) or 1
            for parent in parents or [None]:
                children[parent].append(node)
        order = []
        stack = children[None][::-1]
        while stack:
            awaited[node := stack.pop()] -= 1
            if not awaited[node]:
                order.append(node)
                stack += children[node][::-1]
        return order, children


def _descends(links: Mapping[str, Stub], node: str, ancestor: str) -> bool:
    """Tell whether one snapshot is at or under another."""
    seen, ahead = {node}, [node]
    while ahead and ancestor not in seen:
        if (link := links[ahead.pop()]).time_ns >= links[ancestor].time_ns:
            ahead += (new := set(link.ancestors()) - seen)
            seen |= new
    return ancestor in seen
