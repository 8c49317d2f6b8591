"""What the saves of all writable mounts share: their lineage, their names and their record."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

from vhs.catalog import pins
from vhs.catalog.refs import Located, find_by_id, resolve
from vhs.catalog.roots import key_of_name, read_root
from vhs.catalog.syntax import short
from vhs.context import Call, Repo
from vhs.errors import DamagedError, UsageError, VhsError
from vhs.format import layout
from vhs.format.snapshots import SnapshotRecord
from vhs.mount.state import quota
from vhs.mount.state.folder import MountState
from vhs.mount.state.record import MountRecord
from vhs.results import SavedSnapshot
from vhs.runtime.messages import printable, warn
from vhs.save.attempt import Attempt
from vhs.save.options import SaveOptions
from vhs.save.producer import Content, Producer
from vhs.save.save import save
from vhs.save.sources.origins import Parts, Sources
from vhs.save.sources.scan import Scan
from vhs.snapshot.reader import Reader
from vhs.value import Value

if TYPE_CHECKING:
    from vhs.save.sources.patches import Patches

# A file with the ID of a save to the mounted name, from its commit until the record knows of it.
_PENDING = "pending"


def caught_up(repo: Repo, state: MountState, record: MountRecord) -> MountRecord:
    """Record a save that moved the mounted name and was then cut off, or it would pass for another's."""
    try:
        with open(f"{state.folder}/{_PENDING}", errors="replace") as file:
            pending = file.read()
    except FileNotFoundError:
        return record
    current = read_root(repo, key_of_name(repo, record.name)).root.snapshot if record.name else None
    if current and current.id == pending:
        record = record.with_name(record.name, pending)
        with suppress(OSError):
            state.write(record)
    return record


def refuse_parts_beside(directory: str) -> UsageError:
    where = printable(directory)
    return UsageError(
        f"{where} is a mount of a tree, and only one of images has parts to replace or join; "
        f"save it as a part too, with --part NAME={where}"
    )


class Beside(Value):
    """The parts that were given with a mount."""

    parts: Parts = Parts()
    sources: Sources | None = None  # Those of them that have paths, open.
    spare: Callable[[Call, Patches], Patches] | None = (
        None  # Leaves unread what other mounts' snapshots have.
    )


class MountSave:
    """One save of a mount, whose own history decides what the changes apply to, whatever the parent.

    `scan` is that of the path that the user gave. `frozen_device` is the one that `--freeze` holds still.
    """

    def __init__(
        self,
        call: Call,
        state: MountState,
        record: MountRecord,
        options: SaveOptions,
        scan: Scan,
        frozen_device: bytes | None,
        beside: Beside | None = None,
    ) -> None:
        self.beside = beside or Beside()
        self.call, self.state, self.record = call, state, record
        self.options, self.scan, self.frozen_device = options, scan, frozen_device

    def reader(self) -> Reader:
        """Open the mounted snapshot, outside an attempt."""
        repo, pin = self.call.repo, self.record.pin
        return Reader(self.call, (pin and pins.pinned(repo, pin)) or resolve(repo, self.record.snapshot))

    def mounted(self, attempt: Attempt) -> Located:
        return attempt.pinned or resolve(self.call.repo, self.record.snapshot)

    def last_saved(self, attempt: Attempt) -> Located | None:
        """Find the mount's last save. Nothing pins that, so it may have been forgotten."""
        wanted = self.record.saved
        for relative in attempt.relatives:
            if relative.snapshot.id == wanted:
                return relative
        with suppress(DamagedError):
            return find_by_id(self.call.repo, wanted) if wanted else None
        return None

    def run(
        self, choose: Callable[[Attempt], Producer], inspect: Callable[[Content], None] = lambda _: None
    ) -> SavedSnapshot:
        """Save with the producer that `choose` gives for each attempt, and show `inspect` what that made."""
        self._choose, self._inspect = choose, inspect
        pin = self.record.pin and layout.PINS + self.record.pin
        saved = save(self.call, self.options.replace(pin=pin, before_commit=self._before_commit), self)
        if name := self.options.publication.name:
            self._keep_name(name, saved.id, self._attempt)
        return saved

    def produce(self, attempt: Attempt) -> Content:
        self._attempt = attempt
        attempt.parent = attempt.parent or self.last_saved(attempt) or self.mounted(attempt)
        self._inspect(content := self._choose(attempt).produce(attempt))
        if self.record.quota:  # Again, for a write that was lost while this was reading.
            quota.check_nothing_lost(self.state.folder, self.state.directory, self.scan.rehash)
        return content

    def _before_commit(self, snapshot: SnapshotRecord) -> None:
        if self.options.before_commit:
            self.options.before_commit(snapshot)
        if self.record.name and self.options.publication.name == self.record.name:
            # Without it, the worst is a needless conflict.
            with suppress(OSError), open(f"{self.state.folder}/{_PENDING}", "w") as file:
                file.write(snapshot.id)

    def _keep_name(self, name: str, saved: str, attempt: Attempt) -> None:
        """Have the pin keep a name from expiring, and warn if the save took it from another writer."""
        named = None if self.options.publication.if_current else attempt.named
        if named and (replaced := named.snapshot.id) not in self.record.own_snapshots():
            warn(
                f"{name} was at {short(replaced)}, which did not come from the mount on "
                f"{printable(self.state.directory)}, and whose changes are not in this save; "
                "that snapshot is kept, and --if-current would refuse"
            )
        try:
            if attempt.pinned:
                names = self.record.with_name(name, saved).names or ()
                pins.add_name(self.call.repo, attempt.pinned.holder, list(names))
        except VhsError as error:
            warn(f"{name} may expire although it is mounted: {error}")

    def count_as_saved(
        self, saved: SavedSnapshot, afterwards: Iterable[Callable[[], None]] = (), **fields: object
    ) -> None:
        """Record, with some `fields`, that a save has covered the writes. It stands even if this fails."""
        record = self.record.with_name(self.options.publication.name, saved.id)
        conflict = None if self.options.publication.name == record.name else record.conflict
        try:
            self.state.write(record.replace(saved=saved.id, recovered=False, conflict=conflict, **fields))
            for step in afterwards:  # In this order, a crash only leaves something to be saved once more.
                step()
            if self.options.publication.name == record.name:
                with suppress(OSError):
                    os.unlink(f"{self.state.folder}/{_PENDING}")
        except OSError as error:
            warn(
                f"{printable(self.state.directory)} was saved, but may still count as unsaved, since its "
                f"state cannot be written ({error.strerror}); save it again, or unmount it with --discard"
            )
