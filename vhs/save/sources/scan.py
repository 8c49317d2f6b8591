"""Producing a save's content from files on disk: walk them, and read only what has changed."""

from __future__ import annotations

import errno
import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from vhs import _core
from vhs.cache.stats import CachedTree, IdRanges, StatCache
from vhs.catalog.refs import Located, find_by_id
from vhs.errors import DamagedError, SourceChangedError, SourceError, UsageError, VhsError
from vhs.format.packs import DATA
from vhs.format.snapshots import Exclusions
from vhs.runtime.messages import note, printable, some_of, warn
from vhs.save.reuse import LEARNING_THRESHOLD
from vhs.save.save import Attempt, Content
from vhs.save.sources.origins import Sources
from vhs.value import Value

if TYPE_CHECKING:
    from vhs.save.sources.patches import Patch, PatchedFiles

_LEFT_OUT = (
    (_core.NODE_MOUNT, warn, "did not enter other mounts"),
    (_core.NODE_OWN, note, "left out vhs's own repository or cache, or its state folder or key file"),
    (_core.NODE_SOCKET, note, "left out sockets"),
)


class Scan(Value):
    sources: Sources
    excludes: bytes
    idmap: IdRanges
    rehash: bool
    strict: bool
    ignore_files: bool = True  # Whether `.vhsignore` files exclude anything.
    patches: Mapping[bytes, Patch] = {}  # For parts of which only some ranges are to be read.
    also_own: Sequence[tuple[int, int]] = ()  # Inodes of vhs's own folders, as the source has them.
    keeps_rest: bool = False  # All parts are patches to one snapshot, whose other entries stay as they are.

    def produce(self, attempt: Attempt) -> Content:
        try:
            return self._produce(attempt)
        except _core.Failure as failure:
            raise self.explain(failure) from None

    def _produce(self, attempt: Attempt) -> Content:
        repo = attempt.call.repo
        stats = StatCache(repo.host.cache, repo.scope, repo.protection, self.sources.origins, self.idmap)
        cached = CachedTree() if self.rehash else stats.load()
        base = live_snapshot_like(attempt, cached)
        patched = self._check_patches(attempt)
        walk = self.walk(attempt, cached if base else CachedTree())

        edits = _core.Table()
        capture = _core.Capture(walk, edits, repo.protection.hasher, repo.protection.gear)
        oldest_stamp = store_changes(attempt, capture, patched.unread if patched else None)
        self.shift_ids(edits)
        changed, left_out = self.report(walk)
        content = Content(
            edits=edits,
            base=base if walk.has_cache() else None,
            bytes_read=capture.counts()[0],
            file_name=self.sources.file_name,
            exclusions=Exclusions(patterns=self.excludes, ignore_files=tuple(walk.ignore_files())),
            oldest_stamp=oldest_stamp,
            changed=changed,
            left_out=left_out,
            excluded=lambda: excluded_in(walk),
            remember=lambda snapshot: stats.store(snapshot, walk.listing()),
        )
        return patched.complete(content, self.keeps_rest) if patched else content

    def _check_patches(self, attempt: Attempt) -> PatchedFiles | None:
        if not self.patches:
            return None
        from vhs.save.sources.patches import PatchedFiles

        sizes = {name: os.fstat(file).st_size for name, file, _ in self.sources.origins}
        return PatchedFiles(attempt, self.patches, sizes)

    def walk(
        self,
        attempt: Attempt,
        cached: CachedTree,
        find_rules: Callable[[bytes, int, bool], bytes | None] | None = None,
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
            written={name: patch.ranges for name, patch in self.patches.items()},
            find_rules=find_rules,
            skip_ignore_files=not self.ignore_files,
        )
        attempt.call.phase("scan", "entries", lambda: (walk.count(), None))
        attempt.call.repeat_cpu(walk.step)
        return walk

    def shift_ids(self, edits: _core.Table) -> None:
        edits.shift_ids([(host, saved, count) for saved, host, count in self.idmap])

    def _refuse_own_folders(self, own: list[tuple[int, int]]) -> None:
        for name, file, _ in self.sources.origins:
            status = os.fstat(file)
            if (status.st_dev, status.st_ino) in own:
                path = printable(self.sources.paths[name])
                raise UsageError(
                    f"{path} is vhs's own repository or cache, or its state folder or key file, "
                    "and is never saved"
                )

    def report(self, walk: _core.Walk) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Say and return what changed during the save, and what was left out."""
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
        return changed, having(~_core.NODE_DISTURBED)

    def explain(self, failure: _core.Failure) -> VhsError:
        code, verb, path = failure.args
        remedies = {
            errno.EACCES: "; fix its permissions, or leave it out with --exclude",
            errno.EMFILE: "; raise `ulimit -n`, or lower --threads",
        }
        where = printable(self.sources.host_path(path))
        if code == _core.FAILURE_REFUSED:
            return SourceError(f"cannot save {where}: {verb}; remove some, or save with --no-ignore-files")
        return SourceError(f"cannot {verb} {where}: {os.strerror(code)}{remedies.get(code, '')}")


def excluded_in(walk: _core.Walk) -> list[bytes]:
    return [path for path, _ in walk.notes(_core.NODE_EXCLUDED | _core.NODE_OWN)]


def _warn_of_unusable(sources: Sources, ignore_files: list[tuple[bytes, bytes]]) -> None:
    """As in git, these exclude nothing, which would otherwise put secrets in a snapshot unnoticed."""
    for folder, text in ignore_files:
        path = printable(os.path.join(folder, b".vhsignore"))
        host_paths = (b"~/", b"../", os.path.abspath(sources.host_path(folder)) + b"/")
        if b"\0" in text or (b"\n" not in text and b"\r" in text.rstrip(b"\r")):
            warn(f"{path} has no effect, being UTF-16 or having CR line ends; save it as UTF-8 with LF")
        elif lines := [os.fsdecode(line) for line in text.splitlines() if line.startswith(host_paths)]:
            warn(f"{path} counts from its own directory, so these are not the host's paths: {some_of(lines)}")


def live_snapshot_like(attempt: Attempt, cached: CachedTree) -> Located | None:
    """A live, whole snapshot with the content that the stat cache describes."""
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


def store_changes(attempt: Attempt, capture: _core.Capture, unread: int | None = None) -> int:
    """Read, hash, deduplicate and compress on every thread. Return the oldest stamp relied on.

    A save whose cost must not follow its parent's size gives `unread`: the bytes that its patches skip.
    """
    repo, bytes_to_read = attempt.call.repo, capture.counts()[2] - (unread or 0)
    # Patches are mostly scattered pages, which no stranger has as chunks.
    if bytes_to_read >= LEARNING_THRESHOLD * (8 if unread else 1):
        attempt.reuse.learn_from_newest()
    claim = attempt.reuse.claimer(capture, None if unread is None else bytes_to_read)

    def step() -> bool:
        batch = repo.host.batch()
        more = capture.fill(batch)
        for index, plain in claim(batch):
            pack, offset, stored, _ = attempt.packs.add(plain, DATA)
            capture.place_frame(index, pack, offset, stored)
        return more

    attempt.call.phase("read", "bytes", lambda: capture.counts()[1:])
    attempt.call.repeat(repo.host.cpu, step)
    while capture.next_round():
        attempt.call.repeat(repo.host.cpu, step)
    return capture.finish()
