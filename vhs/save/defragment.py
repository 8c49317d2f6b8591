"""The gathering of a snapshot whose data is scattered over many saves, which keeps restoring it cheap."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from vhs.catalog.publish import publish_placement
from vhs.catalog.reservation import Reservation
from vhs.catalog.roots import read_control, read_root
from vhs.context import Call
from vhs.format.frames import DEFAULT_LEVEL
from vhs.format.snapshots import SnapshotRecord
from vhs.manifest.graph import PageGraph
from vhs.manifest.writer import ManifestWriter
from vhs.packs.fetcher import Fetcher
from vhs.packs.gather import Gather
from vhs.packs.writer import PackWriter
from vhs.runtime.job import Tasks
from vhs.save.fragmentation import MAX_SMALL_PACKS, slack_to_leave, small_packs


def defragment(call: Call, snapshot: SnapshotRecord, keys: Sequence[str], stored: int) -> int:
    """Give a snapshot, whose save `stored` some bytes, a better placement in the roots `keys`.

    Return the bytes that this has stored.
    """
    control, _ = read_control(call.repo)
    roots = [seen for key in keys if (seen := read_root(call.repo, key)).root.snapshot == snapshot]
    if not roots:
        return 0
    graph = PageGraph(Fetcher(call))
    pages = graph.walk([snapshot.manifest])
    gather = Gather(call, (leaf.table for leaf in graph.leaves(pages.leaves)))
    leaving, left = _choose(snapshot.packs(), gather.slack(snapshot.slack), stored)
    numbers = {ref: number for number, ref in enumerate(pages.leaves)}
    with Reservation(call.repo) as reservation:
        with Tasks(call) as uploads:
            packs = PackWriter(call.repo, uploads, reservation.writer, DEFAULT_LEVEL, reservation.hold)
            gather.move(leaving, packs)
            now = graph.rewrite(
                pages.touching(leaving),
                lambda leaf: gather.placement(numbers[leaf.ref]),
                lambda ref: ref,
                ManifestWriter(call, packs),
            )
            packs.flush()
        placed = snapshot.replace(manifest=now.get(snapshot.manifest, snapshot.manifest), slack=left)
        call.map_io(
            lambda seen: publish_placement(call, placed, control.epoch, seen, reservation.writer), roots
        )
    return packs.bytes_stored


def _choose(usage: Mapping[bytes, int], slack: Counter[bytes], stored: int) -> tuple[set[bytes], int]:
    """Choose the packs to leave, the emptiest first, and give the slack of the rest.

    Whole packs go, or later saves would find chunks in their old frames again.
    """
    small = small_packs(usage)
    leaving = set(small) if len(small) > MAX_SMALL_PACKS // 2 else set()
    left = sum(slack[pack] for pack in usage.keys() - leaving)
    allowed = slack_to_leave(sum(usage.values()), stored)
    for pack in sorted(usage.keys() - leaving, key=lambda pack: usage[pack] / (slack[pack] + 1)):
        if left > allowed:
            leaving.add(pack)
            left -= slack[pack]
    return leaving, left
