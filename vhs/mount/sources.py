"""The sources of a save when some are mounts, which may have stopped or be on their way out."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

from vhs.catalog.syntax import short
from vhs.context import Call, Repo
from vhs.errors import ConflictError, SourceError, UsageError
from vhs.mount.backends import BACKENDS
from vhs.mount.repositories import is_mount_of
from vhs.mount.save import MountSave
from vhs.mount.state import quota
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
        state, record = self
        idmap = [(saved, shown, count) for saved, shown, count in record.idmap or ()]
        if scan.idmap not in ([], idmap):
            raise UsageError("a save of a mount gives its files the snapshot's own IDs, so leave out --idmap")
        if is_drive := bool(record.name) and options.publication.name == record.name:
            options = _as_one_writer(options, record)
        try:
            if record.quota and not scan.rehash:
                quota.check_nothing_lost(state.folder, state.directory)
            saving = MountSave(call, state, record, options, scan.replace(idmap=idmap), frozen_device)
            return BACKENDS[record.kind].save(saving)
        except ConflictError as conflict:
            if is_drive and conflict.snapshot_id:
                with suppress(OSError):
                    state.write(record.replace(conflict=conflict.snapshot_id))
            raise
        except OSError as error:
            raise SourceError(f"cannot save {printable(state.directory)}: {error.strerror}") from error


def _as_one_writer(options: SaveOptions, record: MountRecord) -> SaveOptions:
    """Have a save to the mounted name use the mount's lease, if it has one and the caller brings none."""
    wanted = options.publication
    if not record.lease or wanted.token:
        return options
    # A lease that was lost and taken again leaves the name where the other writer put it.
    expected = wanted.if_current or (record.names or {}).get(record.name or "")
    return options.replace(publication=wanted.replace(token=bytes.fromhex(record.lease), if_current=expected))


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
        return None
    is_whole = path == directory or os.path.basename(path) == os.path.basename(record.only_image or "")
    if is_whole and (state.is_visible() or is_bare(directory)):
        require_running(state, record)
        return WritableMount(state, record) if record.writable else None
    return None


def require_running(state: MountState, record: MountRecord) -> None:
    if not (state.is_visible() and BACKENDS[record.kind].is_served(state, record)):
        where = printable(state.directory)
        raise SourceError(
            f"the mount on {where} has stopped, and its writes are kept; "
            f"run `vhs mount {short(record.snapshot)} {where} --writable`, then save again"
            if record.writable
            else f"the mount on {where} has stopped; mount it again, or run `vhs unmount`"
        )
