"""The sources of a save when some are mounts, which may have stopped or be on their way out."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from vhs.catalog.syntax import short
from vhs.context import Call, Repo
from vhs.errors import SourceError, UsageError
from vhs.mount.backends import BACKENDS
from vhs.mount.repositories import is_mount_of
from vhs.mount.save import MountSave
from vhs.mount.state.folder import MountState, state_at
from vhs.mount.state.places import is_bare
from vhs.mount.state.record import MountRecord
from vhs.results import SavedSnapshot
from vhs.runtime.job import Job
from vhs.runtime.messages import printable
from vhs.save.options import SaveOptions
from vhs.save.sources.origins import Sources, open_sources
from vhs.save.sources.scan import Scan


class WritableMount(NamedTuple):
    """A source of which only what was written need be read, if it is saved to its own repository."""

    state: MountState
    record: MountRecord

    def belongs_to(self, repo: Repo) -> bool:
        return is_mount_of(repo, self.record)

    def save(
        self, call: Call, options: SaveOptions, scan: Scan, frozen_device: bytes | None
    ) -> SavedSnapshot:
        if scan.idmap:
            raise UsageError("a mount shows the snapshot's own user and group IDs, so leave out --idmap")
        try:
            return BACKENDS[self.record.kind].save(MountSave(call, *self, options, scan, frozen_device))
        except OSError as error:
            raise SourceError(f"cannot save {printable(self.state.directory)}: {error.strerror}") from error


@contextmanager
def open_mounted_sources(
    source: str | None, parts: Mapping[str, str], mounts: list[tuple[str, str]], job: Job
) -> Iterator[tuple[Sources, WritableMount | None]]:
    """Open a save's sources, given what `mounts_around` found. A writable `source` mount stays locked."""
    with ExitStack() as locks:
        for directory, path in mounts:
            try:
                mounted = _lock(locks, directory, path, job)
            except OSError as error:
                raise SourceError(f"cannot save {printable(directory)}: {error.strerror}") from error
        with open_sources(source, parts) as sources:
            if source is None or not mounted:
                locks.close()  # What is open cannot be unmounted.
            yield sources, None if source is None else mounted


def _lock(locks: ExitStack, directory: str, path: str, job: Job) -> WritableMount | None:
    """Lock a mount against other saves and unmounts. None means that `path` is to be read like any other.

    The bare directory of a mount is refused, since it would pass for a sandbox whose files were all deleted.
    """
    where, state = printable(directory), state_at(directory)
    record = state.read() if state and locks.enter_context(state.locked(job.check)) else None
    if not (state and record):
        if path == directory and is_bare(directory):
            raise SourceError(f"{where} was unmounted before it could be saved, so nothing was")
    elif path == directory or os.path.basename(path) == os.path.basename(record.only_image or ""):
        visible = state.is_visible()
        if visible and BACKENDS[record.kind].is_served(state, record):
            return WritableMount(state, record) if record.writable else None
        if visible or is_bare(directory):
            raise SourceError(
                f"the mount on {where} has stopped, and its writes are kept; "
                f"run `vhs mount {short(record.snapshot)} {where} --writable`, then save again"
                if record.writable
                else f"the mount on {where} has stopped; mount it again, or run `vhs unmount`"
            )
    return None
