"""Warming the host cache with a snapshot, ahead of its restores."""

from __future__ import annotations

from vhs import _core
from vhs.cache.index import HostIndex
from vhs.catalog.refs import Located, read_through_moves, resolve
from vhs.catalog.roots import recent_control
from vhs.context import Call
from vhs.format.records import Extent, Frame
from vhs.manifest.cursor import Manifest, add_leaf
from vhs.packs.fetcher import Fetcher
from vhs.results import Warmed
from vhs.runtime.messages import warn
from vhs.snapshot.entries import manifest_of


def warm(call: Call, ref: str) -> Warmed:
    stamp = recent_control(call.repo).epoch
    return read_through_moves(call.repo, resolve(call.repo, ref), lambda found: _warm(call, found, stamp))


def _warm(call: Call, located: Located, stamp: int) -> Warmed:
    """A local repository's frames are not cached, but reading them leaves them in the kernel's cache."""
    manifest = manifest_of(call, located)
    with HostIndex(call.host.cache, call.repo.scope) as index:
        if not index.covers(manifest.root):
            index.add(manifest.load(), stamp, [manifest.root])
    frames = sorted(_data_frames(manifest))
    size = sum(frame.stored for frame in frames)
    cache = call.repo.frame_cache
    missing = [frame for frame in frames if not (cache and cache.has(frame))]
    if cache and size > call.host.cache.limit * 9 // 10:
        warn("the snapshot is too large for the cache, so only part of it stays; raise VHS_CACHE_SIZE")
    total = sum(frame.stored for frame in missing)
    fetched: list[int] = []
    call.phase("fetch", "bytes", lambda: (sum(fetched), total))
    Fetcher(call).stream(missing, lambda number, _: fetched.append(missing[number].stored))
    return Warmed(id=located.snapshot.id, size=size, bytes_fetched=total)


def _data_frames(manifest: Manifest) -> set[Frame]:
    frames: set[Frame] = set()
    for page in manifest.pages(manifest.leaves()):
        add_leaf(table := _core.Table(), *page)
        for index in range(len(table)):
            frames.update(Frame(*Extent(*extent).frame) for extent in table.extents(index))
    return frames
