"""Where a writable tree may differ from its last save, found by one walk of its upper layer."""

from __future__ import annotations

import errno
from collections.abc import Iterable
from contextlib import suppress
from operator import itemgetter

from vhs import _core
from vhs.cache.stats import CachedTree
from vhs.catalog import pins
from vhs.catalog.refs import Located, find_by_id, resolve
from vhs.context import Call
from vhs.errors import DamagedError
from vhs.format.paths import key_of, own_range
from vhs.format.snapshots import Exclusions
from vhs.manifest.cursor import KeyRange
from vhs.mount.overlay import originals, upper
from vhs.mount.save import MountSave
from vhs.mount.state.folder import MountState
from vhs.mount.state.record import MountRecord
from vhs.save.options import SaveOptions
from vhs.save.sources.origins import open_sources
from vhs.save.sources.overlay_changes import STATS_PURPOSE, Changes
from vhs.save.sources.overlay_marks import below, folder_of
from vhs.save.sources.scan import Scan

# A hard link's other names cannot be copied up: the disk is full, the sandbox has made one immutable, or
# its handle does not say what they are.
_CANNOT_COPY_UP = (
    errno.ENOSPC,
    errno.EDQUOT,
    errno.EROFS,
    errno.EPERM,
    errno.EMLINK,
    errno.E2BIG,
    errno.ESTALE,
)


def changed_since_save(
    call: Call, state: MountState, record: MountRecord
) -> tuple[Located, list[KeyRange]] | None:
    """Give a live snapshot, and sorted, disjoint ranges of keys outside which a locked mount shows just that.

    It is the last save if that will do, and else the mounted one. None means that there is no telling.
    The mount must be running, since this copies up the other names of changed hard links.
    """
    with open_sources(state.upper, None) as sources:
        scan = Scan(sources=sources, excludes=b"", idmap=[], rehash=False, strict=False)
        if not try_copy_up_links(MountSave(call, state, record, SaveOptions.check(), scan, None)):
            return None
    try:
        base, walk = walk_since_save(call, state, record)
    except OSError as error:
        if error.errno != errno.ENAMETOOLONG:
            raise
        return None
    changes = Changes(walk)
    unsaved = [key_of(path.split(b"/")) for path, _ in walk.notes(_core.NODE_SOCKET | _core.NODE_MOUNT)]
    trees = [*changes.replaced, *unsaved]
    return base, _merged(
        [*map(own_range, changes.touched + trees), *(below(folder_of(key)) for key in trees)]
    )


def walk_since_save(call: Call, state: MountState, record: MountRecord) -> tuple[Located, _core.Walk]:
    """Give the last save or else the mounted snapshot, and a walk of the upper layer compared with it."""
    repo = call.repo
    mounted = (pins.pinned(repo, record.pin) if record.pin else None) or resolve(repo, record.snapshot)
    cached, last = _stats(call, state, record), None
    with suppress(DamagedError):
        last = find_by_id(repo, cached.snapshot_id) if cached.snapshot_id else None
    if last:
        walk = upper.walked(state, cached.nodes, cached.names)
        if walk.has_cache() and _has_all_lower(last.snapshot.exclusions, mounted.snapshot.exclusions, walk):
            return last, walk
    return mounted, upper.walked(state)


def _stats(call: Call, state: MountState, record: MountRecord) -> CachedTree:
    with open_sources(state.upper, None) as sources:
        idmap = [(saved, shown, count) for saved, shown, count in record.idmap or ()]
        scan = Scan(sources=sources, excludes=b"", idmap=idmap, rehash=False, strict=False)
        return scan.stat_cache(call.repo, STATS_PURPOSE, identity_of(state, record)).load()


def _has_all_lower(saved: Exclusions, lower: Exclusions, walk: _core.Walk) -> bool:
    """Say whether a save's rules can have left out no entry of the lower layer, which no walk would find."""
    if not (saved.patterns or saved.ignore_files):
        return True
    is_same = saved.patterns == lower.patterns and dict(saved.ignore_files) == dict(lower.ignore_files)
    return is_same and not walk.notes(_core.NODE_RENAMED)


def _merged(ranges: Iterable[KeyRange]) -> list[KeyRange]:
    merged: list[KeyRange] = []
    for start, stop in sorted(ranges, key=itemgetter(0)):
        first, end = merged[-1] if merged else (b"", b"")
        if not merged or (end is not None and start > end):
            merged.append((start, stop))
        elif end is not None and (stop is None or stop > end):
            merged[-1] = first, stop
    return merged


def identity_of(state: MountState, record: MountRecord) -> str:
    """Name a mount for its stat cache, since a later one's upper layer may get the same inode."""
    return f"{state.source} {record.snapshot}"


def try_copy_up_links(saving: MountSave) -> bool:
    """Copy up the other names of changed hard links, and say whether that was possible."""
    try:
        originals.copy_up_links(saving)
    except OSError as error:
        if error.errno not in _CANNOT_COPY_UP:
            raise
        return False
    return True
