"""The budget for fragmentation, judged from what a save has at hand so that it costs no request."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping

from vhs.format.pages import PageRef, pack_usage
from vhs.format.snapshots import SnapshotRecord

MAX_SMALL_PACKS = 32
_SMALL = 1 << 20
_FREE_SLACK = 4 << 20


def small_packs(usage: Mapping[bytes, int]) -> list[bytes]:
    """List the packs that cost a restore a request each for few bytes."""
    return [pack for pack, used in usage.items() if used < _SMALL]


def slack_after(
    earlier: SnapshotRecord,
    snapshot: SnapshotRecord,
    earlier_leaves: Iterable[PageRef],
    leaves: Iterable[PageRef],
) -> int:
    """Estimate a snapshot's slack: what it stops using of a pack may lie in frames that it still needs.

    For leaves that is known, which matters for memory images, where each save replaces them all.
    """
    before, now = Counter(earlier.packs()), snapshot.packs()
    needed = {leaf.frame for leaf in leaves}
    before.subtract(
        pack_usage(leaf._replace(usage=b"") for leaf in earlier_leaves if leaf.frame not in needed)
    )
    shared = before.keys() & now.keys()
    return earlier.slack + sum(max(0, before[pack] - now[pack]) for pack in shared) if shared else 0


def slack_to_leave(used: int, stored: int) -> int:
    """Give the slack down to which a save gathers, after it has `stored` some bytes of a snapshot's `used`.

    That is only a little under the limit, so that gathering costs in proportion to saving.
    """
    return max(used // 8, used // 2 - max(stored // 2, _SMALL))


def is_scattered(snapshot: SnapshotRecord) -> bool:
    usage = snapshot.packs()
    too_slack = snapshot.slack > max(_FREE_SLACK, sum(usage.values()) // 2)
    return too_slack or len(small_packs(usage)) > MAX_SMALL_PACKS
