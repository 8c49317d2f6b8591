"""The search for the common ancestor of two snapshots, which reads no older root than it must."""

from __future__ import annotations

from collections import Counter
from heapq import heappop, heappush
from itertools import islice

from vhs.catalog.markers import newest_first, position_of
from vhs.catalog.refs import Located, located_in, resolve
from vhs.catalog.root_scan import BATCH
from vhs.catalog.roots import StoredRoot, read_root
from vhs.catalog.syntax import short
from vhs.context import Call
from vhs.errors import NotFoundError, UsageError
from vhs.format import layout
from vhs.format.roots import Stub

# What a snapshot is an ancestor of: ours, theirs, and a common ancestor.
_OURS, _THEIRS, _OLDER = 1, 2, 4
_COMMON = _OURS | _THEIRS
_READ_SINGLY = 4  # Of one name's history in a bucket. The rest is read in batches.


def common_ancestor(call: Call, ours: Located, theirs: Located, option: str) -> Located:
    """Find the one nearest common ancestor, or raise an error that asks for `option`."""
    graph = _Graph(call, [ours, theirs])
    found = graph.nearest_common(ours.snapshot.id, theirs.snapshot.id)
    both = f"{short(ours.snapshot.id)} and {short(theirs.snapshot.id)}"
    if not found:
        raise NotFoundError(
            f"{both} have no common ancestor, or it has been forgotten; give one to compare with as {option}"
        )
    if len(found) > 1:
        choices = " and ".join(map(short, found))
        raise UsageError(f"{both} have several nearest common ancestors, {choices}; give one as {option}")
    try:
        return graph.located.get(found[0]) or resolve(call.repo, found[0])
    except NotFoundError:
        raise NotFoundError(
            f"the common ancestor of {both}, {short(found[0])}, has been forgotten; "
            f"give another snapshot to compare with as {option}"
        ) from None


def is_ancestor(call: Call, older: Located, newer: Located) -> bool:
    """Tell whether one snapshot is at or above another."""
    return _Graph(call, [older, newer]).nearest_common(older.snapshot.id, newer.snapshot.id) == [
        older.snapshot.id
    ]


class _Graph:
    """The ancestry of snapshots, read as it is asked for."""

    def __init__(self, call: Call, known: list[Located]) -> None:
        self._call = call
        self.located = {each.snapshot.id: each for each in known}
        self._roots = {each.holder.key: each.holder for each in known}
        self._read_of_name: Counter[str] = Counter()

    def nearest_common(self, ours: str, theirs: str) -> list[str]:
        """Walk back from the newest. A child is later than its parents, so its marks reach them in time."""
        marks: dict[str, int] = {}
        waiting: list[tuple[int, str]] = []
        found: list[str] = []

        def mark(node: str, flags: int) -> None:
            if (node := self._latest(node)) not in marks and (link := self._link(node)):
                heappush(waiting, (-link.time_ns, node))
            marks[node] = marks.get(node, 0) | flags

        def may_find_more() -> bool:
            return any(not marks[node] & _OLDER for _, node in waiting)

        mark(ours, _OURS)
        mark(theirs, _THEIRS)
        while may_find_more():
            self._call.check()
            flags = marks[node := heappop(waiting)[1]]
            if flags == _COMMON:
                found.append(node)
                flags |= _OLDER
            if (link := self._link(node)) and (not flags & _OLDER or may_find_more()):
                for parent in link.ancestors():
                    mark(parent, flags)
        return found or [node for node, flags in marks.items() if flags == _COMMON]  # One that left no stub.

    def _latest(self, node: str) -> str:
        """Follow a snapshot to whichever a purge has put in its place."""
        seen = {node}
        while not (root := self._root(node).root).snapshot and root.stub and root.stub.ancestor:
            above = self._link(root.stub.ancestor)
            if not above or above.time_ns != root.stub.time_ns or root.stub.ancestor in seen:
                break
            seen.add(node := root.stub.ancestor)
        return node

    def _link(self, node: str) -> Stub | None:
        stub = self._root(node).root.stub
        return Stub.of(self.located[node].snapshot) if node in self.located else stub

    def _root(self, node: str) -> StoredRoot:
        if (key := layout.snapshot_key(node)) not in self._roots:
            self._roots[key] = own = read_root(self._call.repo, key)
            if found := located_in(own):
                self.located[node] = found
                self._read_ahead(found)
        return self._roots[key]

    def _read_ahead(self, found: Located) -> None:
        name = found.holder.root.name
        self._read_of_name[name] += 1
        if name and self._read_of_name[name] > _READ_SINGLY and self._call.repo.store.remote:
            for older in islice(newest_first(self._call, name, position_of(found.snapshot), BATCH), BATCH):
                self._roots[older.holder.key], self.located[older.snapshot.id] = older.holder, older
