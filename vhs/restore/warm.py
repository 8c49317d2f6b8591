"""The prefetch of a snapshot into the host cache, ahead of its restores."""

from __future__ import annotations

from vhs.cache.index import HostIndex
from vhs.catalog.refs import resolve
from vhs.catalog.roots import recent_control
from vhs.context import Call
from vhs.format.records import Frame
from vhs.manifest.cursor import Cursor
from vhs.packs.fetcher import Fetcher
from vhs.results import Warmed
from vhs.runtime.messages import warn
from vhs.snapshot.reader import Reader


def warm(call: Call, ref: str) -> Warmed:
    stamp = recent_control(call.repo).epoch
    reader = Reader(call, resolve(call.repo, ref))
    return reader.read(lambda cursor: _warm(call, cursor, reader.snapshot.id, stamp))


def _warm(call: Call, cursor: Cursor, snapshot_id: str, stamp: int) -> Warmed:
    # A local repository's frames are not cached, but reading them leaves them in the kernel's cache.
    with HostIndex(call.host.cache, call.repo.scope) as index:
        if not index.covers(cursor.top):
            index.add(cursor.load(), stamp, [cursor.top])
    frames = sorted(
        {Frame(*item.frame) for leaf in cursor.pages.leaves(cursor.leaves()) for item in leaf.extents()}
    )
    size = sum(frame.stored for frame in frames)
    cache = call.repo.frame_cache
    missing = [frame for frame in frames if not (cache and cache.has(frame))]
    if cache and size > call.host.cache.limit * 9 // 10:
        warn("the snapshot is too large for the cache, so only part of it stays; raise VHS_CACHE_SIZE")
    total = sum(frame.stored for frame in missing)
    fetched: list[int] = []
    call.phase("fetch", "bytes", lambda: (sum(fetched), total))
    Fetcher(call).stream(missing, lambda number, _: fetched.append(missing[number].stored))
    return Warmed(id=snapshot_id, size=size, bytes_fetched=total)
