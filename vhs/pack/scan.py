"""Producing a save's content from files on disk: walk them, and read only what has changed."""

from __future__ import annotations

import errno
import os

from vhs import _core
from vhs.cache.stats import CachedTree, IdRanges, StatCache
from vhs.catalog.refs import Located, find_by_id
from vhs.errors import DamagedError, SourceChangedError, SourceError, UsageError, VhsError
from vhs.format.packs import DATA
from vhs.format.snapshots import Exclusions
from vhs.pack.reuse import LEARNING_THRESHOLD
from vhs.pack.save import Attempt, Content
from vhs.pack.sources import Sources
from vhs.runtime.messages import note, printable, some_of, warn
from vhs.value import Value

_LEFT_OUT = (
    (_core.NODE_MOUNT, warn, "did not enter other mounts"),
    (_core.NODE_OWN, note, "left out vhs's own repository or cache, or its key file"),
    (_core.NODE_SOCKET, note, "left out sockets"),
)


class Scan(Value):
    sources: Sources
    excludes: bytes
    idmap: IdRanges
    rehash: bool
    strict: bool

    def produce(self, attempt: Attempt) -> Content:
        try:
            return self._produce(attempt)
        except _core.Failure as failure:
            raise self._explain(failure) from None

    def _produce(self, attempt: Attempt) -> Content:
        context, job = attempt.context, attempt.job
        own = context.own_inodes()
        self._refuse_own_folders(own)
        stats = StatCache(context.cache, context.scope, context.protection, self.sources.origins, self.idmap)
        cached = CachedTree() if self.rehash else stats.load()
        base = _live_snapshot_like(attempt, cached)
        if base is None:
            cached = CachedTree()

        walk = _core.Walk(
            self.sources.origins, cached.nodes, cached.names, cached.same_ids, own, self.excludes
        )
        job.phase("scan", "entries", lambda: (walk.count(), None))
        job.repeat(context.cpu, walk.step)

        edits = _core.Table()
        capture = _core.Capture(walk, edits, context.protection.hasher, context.protection.gear)
        oldest_stamp = _store_changes(attempt, capture)
        edits.shift_ids([(host, saved, count) for saved, host, count in self.idmap])
        changed, left_out = self._report(walk.notes())
        _warn_of_unusable(walk.ignore_files())
        return Content(
            edits=edits,
            base=base if walk.has_cache() else None,
            bytes_read=capture.counts()[0],
            file_name=self.sources.file_name,
            exclusions=Exclusions(patterns=self.excludes, ignore_files=tuple(walk.ignore_files())),
            oldest_stamp=oldest_stamp,
            changed=changed,
            left_out=left_out,
            remember=lambda snapshot: stats.store(snapshot, walk.listing()),
        )

    def _refuse_own_folders(self, own: list[tuple[int, int]]) -> None:
        for name, file, _ in self.sources.origins:
            status = os.fstat(file)
            if (status.st_dev, status.st_ino) in own:
                path = printable(self.sources.paths[name])
                raise UsageError(
                    f"{path} is vhs's own repository or cache, or its key file, and is never saved"
                )

    def _report(self, notes: list[tuple[bytes, int]]) -> tuple[tuple[str, ...], tuple[str, ...]]:
        def having(wanted: int) -> tuple[str, ...]:
            return tuple(os.fsdecode(path) or "." for path, flags in notes if flags & wanted)

        if changed := having(_core.NODE_DISTURBED):
            if self.strict:
                raise SourceChangedError(
                    f"{some_of(changed)} changed during the save, so nothing was saved; "
                    "pause the writer, or leave out --strict"
                )
            warn(f"changed during the save, and saved as read: {some_of(changed)}")
        for flag, say, what in _LEFT_OUT:
            if paths := having(flag):
                say(f"{what}: {some_of(paths)}")
        return changed, having(~_core.NODE_DISTURBED)

    def _explain(self, failure: _core.Failure) -> VhsError:
        code, verb, path = failure.args
        remedies = {
            errno.EACCES: "; fix its permissions, or leave it out with --exclude",
            errno.EMFILE: "; raise `ulimit -n`, or lower --threads",
        }
        where = printable(self.sources.host_path(path))
        return SourceError(f"cannot {verb} {where}: {os.strerror(code)}{remedies.get(code, '')}")


def _warn_of_unusable(ignore_files: list[tuple[bytes, bytes]]) -> None:
    """As in git, these exclude nothing, which would otherwise put secrets in a snapshot unnoticed."""
    for folder, text in ignore_files:
        if b"\0" in text or (b"\n" not in text and b"\r" in text.rstrip(b"\r")):
            path = printable(os.path.join(folder, b".vhsignore"))
            warn(f"{path} has no effect, being UTF-16 or having CR line ends; save it as UTF-8 with LF")


def _live_snapshot_like(attempt: Attempt, cached: CachedTree) -> Located | None:
    """A live, whole snapshot with the content that the stat cache describes."""
    if not cached.snapshot_id:
        return None
    for relative in attempt.relatives:
        if relative.snapshot.manifest.content_id == cached.content_id and attempt.reuse.admit(relative):
            return relative
    try:
        found = find_by_id(attempt.context, cached.snapshot_id)
    except DamagedError:
        return None
    return found if found and attempt.reuse.admit(found) else None


def _store_changes(attempt: Attempt, capture: _core.Capture) -> int:
    """Read, hash, deduplicate and compress on every thread. Return the oldest stamp relied on."""
    context = attempt.context
    if capture.counts()[2] >= LEARNING_THRESHOLD:
        attempt.reuse.learn_from_newest()
    lookup = attempt.reuse.lookup_arguments()

    def step() -> bool:
        batch = context.batch()
        more = capture.fill(batch)
        for index, plain in capture.claim(batch, *lookup):
            pack, offset, stored, _ = attempt.packs.add(plain, DATA)
            capture.place_frame(index, pack, offset, stored)
        return more

    attempt.job.phase("read", "bytes", lambda: capture.counts()[1:])
    attempt.job.repeat(context.cpu, step)
    while capture.next_round():
        attempt.job.repeat(context.cpu, step)
    return capture.finish()
