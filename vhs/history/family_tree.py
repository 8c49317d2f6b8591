"""The family tree of one snapshot, or of all."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from vhs.catalog.lineage import Lineage
from vhs.catalog.refs import resolve
from vhs.catalog.root_scan import read_roots
from vhs.context import Call
from vhs.format import layout
from vhs.format.roots import Root, Stub
from vhs.results import Page
from vhs.results.names import Relative


def family_tree(call: Call, ref: str | None) -> Page[Relative]:
    subject = None if ref is None else resolve(call.repo, ref)
    roots = {
        seen.key: seen
        for prefix in layout.ROOT_PREFIXES
        for seen in read_roots(call, prefix, skip_damaged=True)
    }
    if subject:
        roots[subject.holder.key] = subject.holder
    names: dict[str, list[str]] = defaultdict(list)
    for seen in roots.values():
        if seen.root.snapshot and seen.key.startswith(layout.NAMES):
            names[seen.root.snapshot.id].append(seen.root.name)
    lineage = Lineage(roots.values())
    parents = lineage.joined()
    if subject:
        parents = _relatives_of(subject.snapshot.id, parents)

    def describe(snapshot_id: str) -> Relative:
        own = roots[key].root if (key := layout.snapshot_key(snapshot_id)) in roots else Root()
        return Relative(
            id=snapshot_id,
            parent=parents[snapshot_id].ancestor,
            second_parent=parents[snapshot_id].second_ancestor,
            name=own.name or None,
            names=tuple(sorted(names[snapshot_id])),
            created_ns=lineage.links[snapshot_id].time_ns,
            tags=own.tags,
            forgotten=snapshot_id not in lineage.survivors,
        )

    return Page(items=tuple(map(describe, parents)))


def _relatives_of(subject: str, links: Mapping[str, Stub]) -> dict[str, Stub]:
    """A snapshot's ancestors, siblings and descendants, in the order given, which has parents first.

    A link to any other snapshot is left out.
    """
    ancestors, descendants = {subject}, {subject}
    for node in reversed(list(links)):
        if node in ancestors:
            ancestors.update(links[node].ancestors())
    for node, link in links.items():
        if not descendants.isdisjoint(link.ancestors()):
            descendants.add(node)
    parent = links[subject].ancestor
    siblings = {node for node, link in links.items() if parent and link.ancestor == parent}
    shown = {node: node for node in ancestors | descendants | siblings}
    return {
        node: link.replace(
            ancestor=shown.get(link.ancestor or ""), second_ancestor=shown.get(link.second_ancestor or "")
        )
        for node, link in links.items()
        if node in shown
    }
