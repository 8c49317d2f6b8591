"""Giving the snapshot in a root a new placement, and changing nothing else."""

from __future__ import annotations

from collections.abc import Set

from vhs.catalog.commit import Commit, PacksLostError
from vhs.catalog.roots import StoredRoot
from vhs.context import Repo
from vhs.format.roots import Root
from vhs.format.snapshots import SnapshotRecord


class _MovedOnError(Exception):
    """The root no longer holds what the new placement was made from."""


def switch_placement(
    repo: Repo,
    writer: bytes,
    stamp: int,
    seen: StoredRoot,
    placed: SnapshotRecord,
    sources: Set[bytes] = frozenset(),
) -> bool:
    """W2 to W5, once the new packs are durable. Return False if the root or gc has moved on meanwhile.

    `sources` are the packs that other snapshots' data was copied from too. If one has been doomed, the new
    packs may hold bytes that have been erased since, so they must not come into use.
    """

    def unchanged(root: Root) -> Root:
        if root.snapshot not in (seen.root.snapshot, placed):
            raise _MovedOnError
        return root

    try:
        with Commit(repo, writer, placed.packs().keys() | sources, stamp) as commit:
            commit.declare(seen)
            commit.confirm()
            commit.publish(seen.key, placed, unchanged)
    except (_MovedOnError, PacksLostError):
        return False
    return True
