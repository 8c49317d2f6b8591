"""The producer for files on disk, which walks them and reads only what has changed."""

from __future__ import annotations

import errno
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Protocol

from vhs import _core
from vhs.cache.stats import CachedTree, IdRanges, StatCache
from vhs.catalog.refs import Located, find_by_id
from vhs.context import Repo
from vhs.errors import DamagedError, SourceChangedError, SourceError, UsageError
from vhs.format.snapshots import Exclusions
from vhs.runtime.messages import note, printable, some_of, warn
from vhs.save.attempt import Attempt
from vhs.save.edits import Edits
from vhs.save.producer import Content
from vhs.save.sources.origins import Sources
from vhs.value import Value

_REMEDIES = {
    errno.EACCES: "; fix its permissions, or leave it out with --exclude",
    errno.EMFILE: "; raise `ulimit -n`, or lower --threads",
}
_LEFT_OUT = (
    (_core.NODE_MOUNT, warn, "did not enter other mounts"),
    (_core.NODE_OWN, note, "left out vhs's own repository or cache, or its state folder or key file"),
    (_core.NODE_SOCKET, note, "left out sockets"),
)


class Known(Protocol):
    """What one attempt need not read of its sources, since a snapshot has it."""

    def spare(self, capture: _core.Capture) -> None: ...

    def fill_in(self) -> None:
        """Give the captured edits the data that was spared."""


class Scan(Value):
    """The producer for directories, files and block devices."""

    sources: Sources
    excludes: bytes
    idmap: IdRanges
    rehash: bool
    strict: bool
    ignore_files: bool = True  # Whether `.vhsignore` files exclude anything.
    also_own: Sequence[tuple[int, int]] = ()  # Inodes of vhs's own folders, as the source has them.
    written: Mapping[bytes, bytes] = {}  # By name, the only ranges to read of some parts.
    skipped: int | None = None  # The bytes outside those ranges.
    find_known: Callable[[Sources, Attempt, Edits], Known] | None = None  # Called after the walk.

    def produce(self, attempt: Attempt) -> Content:
        with self.explaining():
            cached, base = self.load_stats(attempt, stats := self.stat_cache(attempt.call.repo))
            walk = self.walk(attempt, cached)
            edits = Edits(attempt, base if walk.has_cache() else None)
            known = self.find_known(self.sources, attempt, edits) if self.find_known else None
            edits.capture(walk, self.skipped, spare=known.spare if known else None)
            if known:
                known.fill_in()
            return self.conclude(edits, walk, stats)

    def stat_cache(self, repo: Repo, purpose: str = "", owner: str = "") -> StatCache:
        scope = repo.scope + purpose
        return StatCache(repo.host.cache, scope, repo.protection, self.sources.origins, self.idmap, owner)

    def load_stats(self, attempt: Attempt, stats: StatCache) -> tuple[CachedTree, Located | None]:
        """Give what a stat cache knows, and the live snapshot without which that is of no use."""
        cached = CachedTree() if self.rehash else stats.load()
        live = _live_snapshot_like(attempt, cached)
        return cached if live else CachedTree(), live

    def walk(
        self,
        attempt: Attempt,
        cached: CachedTree,
        find_rules: Callable[[bytes, int, bool, bool], bytes | None] | None = None,
        is_layer: bool = False,
    ) -> _core.Walk:
        own = [*attempt.call.repo.own.inodes(), *self.also_own]
        self._refuse_own_folders(own)
        walk = _core.Walk(
            self.sources.origins,
            cached.nodes,
            cached.names,
            cached.same_ids,
            own,
            self.excludes,
            written=dict(self.written),
            find_rules=find_rules,
            skip_ignore_files=not self.ignore_files,
            is_layer=is_layer,
        )
        attempt.call.phase("scan", "entries", lambda: (walk.count(), None))
        attempt.call.repeat_cpu(walk.step)
        return walk

    def _refuse_own_folders(self, own: list[tuple[int, int]]) -> None:
        for name, file, _ in self.sources.origins:
            status = os.fstat(file)
            if (status.st_dev, status.st_ino) in own:
                path = printable(self.sources.paths[name])
                raise UsageError(
                    f"{path} is vhs's own repository or cache, or its state folder or key file, "
                    "and is never saved"
                )

    def conclude(self, edits: Edits, walk: _core.Walk, stats: StatCache) -> Content:
        """Make the content of captured edits, and say what changed during the save and what was left out."""
        edits.table.shift_ids([(host, saved, count) for saved, host, count in self.idmap])
        notes = walk.notes()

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
        _warn_of_unusable(self.sources, walk.ignore_files())
        return Content(
            edits=edits,
            file_name=self.sources.file_name,
            exclusions=Exclusions(patterns=self.excludes, ignore_files=tuple(walk.ignore_files())),
            changed=changed,
            left_out=having(~_core.NODE_DISTURBED),
            excluded=lambda: [path for path, _ in walk.notes(_core.NODE_EXCLUDED | _core.NODE_OWN)],
            remember=lambda snapshot: stats.store(snapshot, walk.listing()),
        )

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Turn the core's failures into errors that name the host's path and a remedy."""
        try:
            yield
        except _core.Failure as failure:
            code, verb, path = failure.args
            where = printable(self.sources.host_path(path))
            if code == _core.FAILURE_REFUSED:
                raise SourceError(
                    f"cannot save {where}: {verb}; remove some, or save with --no-ignore-files"
                ) from None
            raise SourceError(
                f"cannot {verb} {where}: {os.strerror(code)}{_REMEDIES.get(code, '')}"
            ) from None


def _warn_of_unusable(sources: Sources, ignore_files: list[tuple[bytes, bytes]]) -> None:
    """Warn of ignore patterns that, as in git, exclude nothing, and so would let secrets in unnoticed."""
    for folder, text in ignore_files:
        path = printable(os.path.join(folder, b".vhsignore"))
        host_paths = (b"~/", b"../", os.path.abspath(sources.host_path(folder)) + b"/")
        if b"\0" in text or (b"\n" not in text and b"\r" in text.rstrip(b"\r")):
            warn(f"{path} has no effect, being UTF-16 or having CR line ends; save it as UTF-8 with LF")
        elif lines := [os.fsdecode(line) for line in text.splitlines() if line.startswith(host_paths)]:
            warn(f"{path} counts from its own directory, so these are not the host's paths: {some_of(lines)}")


def _live_snapshot_like(attempt: Attempt, cached: CachedTree) -> Located | None:
    """Find a live, whole snapshot with the content that the stat cache describes."""
    if not cached.snapshot_id:
        return None
    for relative in attempt.relatives:
        if relative.snapshot.manifest.content_id == cached.content_id and attempt.reuse.admit(relative):
            return relative
    try:
        found = find_by_id(attempt.call.repo, cached.snapshot_id)
    except DamagedError:
        return None
    return found if found and attempt.reuse.admit(found) else None
