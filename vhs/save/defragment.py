"""The gathering of a snapshot whose data is scattered over many saves, which keeps restoring it cheap."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from vhs.catalog.publish import publish_placement
from vhs.catalog.reservation import Reservation
from vhs.catalog.roots import read_control, read_root
from vhs.context import Call
from vhs.format.frames import DEFAULT_LEVEL
from vhs.format.snapshots import SnapshotRecord
from vhs.manifest.occupancy import Occupancy
from vhs.packs.writer import PackWriter
from vhs.runtime.job import Tasks
from vhs.save.fragmentation import MAX_SMALL_PACKS, small_packs

_SLACK_LEFT = 1 / 8  # Of the snapshot's bytes. Well under the limit, so that gathering is rare.


def defragment(call: Call, snapshot: SnapshotRecord, keys: Sequence[str]) -> int:
    """Give `snapshot` a better placement in the roots `keys`. Return the bytes stored."""
    control, _ = read_control(call.repo)
    roots = [seen for key in keys if (seen := read_root(call.repo, key)).root.snapshot == snapshot]
    usage = snapshot.packs()
    occupancy = Occupancy(call, [snapshot.manifest], usage)
    if not roots or occupancy.damaged:
        return 0
    slack: Counter[bytes] = Counter()
    for frame, chunks in occupancy.needs.items():
        used = sum(stop - start for ranges in chunks.values() for start, stop in ranges)
        slack[frame.pack] += frame.stored * max(0, frame.plain - used) // frame.plain
    # Whole packs go, or later saves would find chunks in their old frames again.
    small = small_packs(usage)
    leaving = set(small) if len(small) > MAX_SMALL_PACKS // 2 else set()
    left, allowed = sum(slack[pack] for pack in usage.keys() - leaving), sum(usage.values()) * _SLACK_LEFT
    for pack in sorted(usage.keys() - leaving, key=lambda pack: usage[pack] / (slack[pack] + 1)):
        if left > allowed:
            leaving.add(pack)
            left -= slack[pack]

    with Reservation(call.repo) as reservation:
        with Tasks(call) as uploads:
            packs = PackWriter(call.repo, uploads, reservation.writer, DEFAULT_LEVEL, reservation.hold)
            # The overwritten parts of sliced chunks compress to nothing once they are redacted.
            now = occupancy.evacuate(leaving, packs, redact=True)
            packs.flush()
        placed = snapshot.replace(manifest=now.get(snapshot.manifest, snapshot.manifest), slack=left)
        call.map_io(
            lambda seen: publish_placement(call, placed, control.epoch, seen, reservation.writer), roots
        )
    return packs.bytes_stored
