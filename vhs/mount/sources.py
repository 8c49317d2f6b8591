"""The sources of a save when some are mounts, which may have stopped or be on their way out."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import NamedTuple

from vhs.catalog.roots import key_of_name, read_root
from vhs.catalog.syntax import short
from vhs.context import Call, Repo
from vhs.errors import ConflictError, SourceError, UsageError
from vhs.format import layout
from vhs.format.snapshots import SnapshotRecord
from vhs.mount import drive
from vhs.mount.backends import BACKENDS
from vhs.mount.repositories import is_mount_of
from vhs.mount.save import Beside, MountSave, caught_up, refuse_parts_beside
from vhs.mount.state import quota
from vhs.mount.state.folder import MountState, state_at
from vhs.mount.state.places import is_bare
from vhs.mount.state.record import MountRecord
from vhs.results import SavedSnapshot
from vhs.runtime.job import Job
from vhs.runtime.messages import printable
from vhs.save.options import SaveOptions
from vhs.save.sources.origins import Parts, Sources, open_sources
from vhs.save.sources.scan import Scan


class WritableMount(NamedTuple):
    """A source of which only what was written need be read, if it is saved to its own repository."""

    state: MountState
    record: MountRecord

    def belongs_to(self, repo: Repo) -> bool:
        return is_mount_of(repo, self.record)

    def refuse_other_repository(self) -> UsageError:
        return UsageError(
            f"{printable(self.state.directory)} was mounted from {printable(self.record.repository)}; "
            "save it there with its parts, and then use `vhs copy`"
        )

    def offer_credentials(self, call: Call, key: bytes | None) -> None:
        """Bring the caller's credentials to the service, for mounts whose own have expired."""
        if not call.repo.store.remote:
            return
        from vhs.mount.service import client
        from vhs.mount.service.orders import Access

        client.briefly(call.check, lambda service: service.offer(Access.to(call.repo, key)))

    def checked(self, scan: Scan) -> Scan:
        """Give a scan that undoes the mount's --idmap. Raise if its quota's disk has lost writes."""
        state, record = self
        idmap = record.id_ranges
        if scan.idmap not in ([], idmap):
            raise UsageError("a save of a mount gives its files the snapshot's own IDs, so leave out --idmap")
        if record.quota:
            quota.check_nothing_lost(state.folder, state.directory, scan.rehash)
        return scan.replace(idmap=idmap)

    def save(
        self,
        call: Call,
        options: SaveOptions,
        scan: Scan,
        frozen_device: bytes | None,
        beside: Beside | None = None,
        only_if_unmoved: bool = False,
    ) -> SavedSnapshot:
        """Save the mount. With `only_if_unmoved`, its name must be where the mount found or left it."""
        state, record = self
        if beside and record.kind not in ("images", "read-only"):
            raise refuse_parts_beside(state.directory)
        scan = self.checked(scan)
        wanted = options.publication
        is_drive = bool(record.name) and wanted.name == record.name
        is_on_own_terms = False
        try:
            if is_drive:
                record = caught_up(call.repo, state, record)
                left_at = (record.names or {}).get(record.name or "", "")
                # A caller's own condition may fail although the name is still the mount's.
                is_own_token = wanted.token is None or wanted.token.hex() == record.lease
                is_on_own_terms = is_own_token and left_at.startswith(wanted.if_current or "")
                if record.conflict and wanted.if_current and not wanted.token:
                    record = _with_lease_again(call, state, record, wanted.if_current)
                options = _as_one_writer(options, record, only_if_unmoved)
            options = options.replace(before_commit=partial(_hand_down_prefetch_list, call, state, record))
            saving = MountSave(call, state, record, options, scan, frozen_device, beside)
            return BACKENDS[record.kind].save(saving)
        except ConflictError as conflict:
            if not (is_on_own_terms and conflict.snapshot_id):
                raise
            with suppress(OSError):
                state.write(record.replace(conflict=conflict.snapshot_id))
            raise ConflictError(
                f"{conflict}; {drive.ways_out(state, record)}", conflict.snapshot_id
            ) from None
        except OSError as error:
            raise SourceError(f"cannot save {printable(state.directory)}: {error.strerror}") from error


def _hand_down_prefetch_list(
    call: Call, state: MountState, record: MountRecord, heir: SnapshotRecord
) -> None:
    """Have the service give a mount's list to a snapshot of it, while that is being committed."""
    if call.repo.store.remote:
        from vhs.mount.overlay.lower import lower_of
        from vhs.mount.service import client
        from vhs.mount.service.orders import Access, Heir

        is_on_view = record.kind == "tree" and not record.base
        task = Heir(
            folder=(lower_of(record) if is_on_view else state).folder, root=layout.snapshot_key(heir.id)
        )
        access = Access.to(call.repo, None)
        client.briefly(call.check, lambda service: service.hold(f"heir-{heir.id}", access, {}, task))


def _with_lease_again(call: Call, state: MountState, record: MountRecord, expected: str) -> MountRecord:
    """Take a lost lease again, if the name is free and where it is expected. If not, the save will say so."""
    if record.name and record.lease:
        current = read_root(call.repo, key_of_name(call.repo, record.name)).root.snapshot
        if current and current.id.startswith(expected):
            with suppress(ConflictError):
                record = record.replace(lease=drive.take_lease(call, record.name, 0, record.lease))
                state.write(record)
    return record


def _as_one_writer(options: SaveOptions, record: MountRecord, only_if_unmoved: bool) -> SaveOptions:
    """Have a save to the mounted name use the mount's lease, if it has one and the caller brings none."""
    wanted = options.publication
    if record.lease and not wanted.token:
        # A lease that was lost and taken again leaves the name where the other writer put it.
        wanted, only_if_unmoved = wanted.replace(token=bytes.fromhex(record.lease)), True
    if only_if_unmoved and not wanted.if_current:
        wanted = wanted.replace(if_current=(record.names or {}).get(record.name or ""))
    return options.replace(publication=wanted)


@contextmanager
def open_mounted_sources(
    source: str | None, parts: Parts, mounts: list[tuple[str, str]], job: Job
) -> Iterator[tuple[Sources, Beside | None, WritableMount | None]]:
    """Open a save's sources, and any parts beside a `source` that is one of the `mounts` around them.

    That stays locked, if it is writable or has parts.
    """
    real_source, mounted = source and os.path.realpath(source), None
    with ExitStack() as stack:
        with ExitStack() as passing:  # What is open cannot be unmounted.
            for directory, path in mounts:
                try:
                    found = _lock(lock := passing.enter_context(ExitStack()), directory, path, job)
                except OSError as error:
                    raise SourceError(f"cannot save {printable(directory)}: {error.strerror}") from error
                if found and path == real_source and (found.record.writable or parts):
                    mounted = found
                    stack.enter_context(lock.pop_all())
            sources = stack.enter_context(open_sources(source, None if mounted else parts.paths))
            others = stack.enter_context(open_sources(None, parts.paths)) if mounted and parts.paths else None
        if mounted and parts:
            from vhs.mount.parts import with_mounted_parts

            spare = partial(with_mounted_parts, locked=mounted.state.directory)
            yield sources, Beside(parts=parts, sources=others, spare=spare), mounted
        else:
            yield sources, None, mounted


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
        return WritableMount(state, record)
    return None


def require_running(state: MountState, record: MountRecord) -> None:
    if not (state.is_visible() and BACKENDS[record.kind].is_served(state, record)):
        where, flags = printable(state.directory), record.flags_to_recover
        raise SourceError(
            f"the mount on {where} has stopped, and its writes are kept; "
            f"run `vhs mount {short(record.snapshot)} {where} {flags}`, then save again"
            if record.writable
            else f"the mount on {where} has stopped; mount it again, or run `vhs unmount`"
        )
