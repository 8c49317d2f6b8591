"""The start of a mount, or the recovery of what an earlier one of the same directory left unsaved."""

from __future__ import annotations

import os
from contextlib import ExitStack, suppress
from functools import partial

from vhs.arguments.durations import SECOND
from vhs.arguments.host_paths import real_path, state_folder
from vhs.catalog import pins
from vhs.catalog.refs import Located, resolve
from vhs.catalog.roots import recent_control
from vhs.catalog.syntax import short
from vhs.context import Call
from vhs.errors import ConflictError, NotFoundError, TargetError, UsageError, VhsError
from vhs.format.roots import TOKEN_SIZE
from vhs.format.snapshots import SnapshotRecord
from vhs.mount import drive, system
from vhs.mount.backends import BACKENDS
from vhs.mount.blocks.images import name_of
from vhs.mount.options import MountOptions
from vhs.mount.repositories import Reopen, is_mount_of
from vhs.mount.service import client
from vhs.mount.service.handover import Handover, drive_key
from vhs.mount.state import quota, reserve
from vhs.mount.state.folder import MountState, locked_folder
from vhs.mount.state.places import folders_at, mounts_folder, new_folder
from vhs.mount.state.record import Kind, MountRecord
from vhs.mount.state.version import VERSION, check_version
from vhs.mount.unmount import describe, release, warn_of_excluded
from vhs.results.mounts import Mount
from vhs.runtime.messages import note, printable, some_of
from vhs.snapshot.images import images_in
from vhs.snapshot.reader import Reader

_EXIT_SECONDS = 2.0
_SHARING_FIELDS = ("version", "namespace", "outage_wait_ns")  # Mounts that differ in one share nothing.
_IMAGES_OUTAGE_WAIT_NS = 600 * SECOND  # An EIO would kill a guest.


class MountSession:
    """One call of `mount`."""

    def __init__(self, call: Call, options: MountOptions, handover: Handover, reopen: Reopen) -> None:
        self._call = call
        self._options = options
        self._handover = handover
        self._reopen = reopen
        self._where = printable(options.directory)
        self._name = options.name

    def run(self) -> Mount:
        self._refuse_own_folders()
        try:
            check_version(upgrade=True)
            mounted = self._run()
        except OSError as error:
            named = error.filename not in (None, self._options.directory)
            about = f" ({printable(error.filename)})" if named else ""
            raise TargetError(f"cannot mount on {self._where}: {error.strerror or error}{about}") from error
        if mounted.writable:
            reserve.build()
        return mounted

    def _run(self) -> Mount:
        """Deal with each earlier mount of the directory, and make a new one when none is left."""
        directory, check = self._options.directory, self._call.check
        passed: set[str] = set()
        while True:
            with ExitStack() as stack:
                # Of two calls for one directory, the second finds the first's folder, and waits for its lock.
                with locked_folder(mounts_folder(), check, create=True):
                    folder = next((known for known in folders_at(directory) if known not in passed), None)
                    state = MountState(directory, folder or new_folder(directory))
                    if not folder:
                        os.mkdir(state.folder, 0o700)
                        if not stack.enter_context(state.locked(check)):
                            continue  # An unmount took it for a leftover, and took its name out of the index.
                if not folder:
                    return self._mount_anew(state)
                passed.add(folder)
                if stack.enter_context(state.locked(check)) and (earlier := self._take_down_stale(state)):
                    return self._recover(state, earlier)

    def _refuse_own_folders(self) -> None:
        inside = os.path.join(self._options.directory, "")
        for folder in dict.fromkeys((state_folder(), *self._call.repo.own.folders())):
            if f"{real_path(folder)}/".startswith(inside):
                raise UsageError(f"a mount on {self._where} would hide {printable(folder)}, which vhs needs")

    def _take_down_stale(self, state: MountState) -> MountRecord | None:
        """Take down a mount that has lost its server or its place. Return its record, to recover it."""
        earlier = state.read()
        if earlier is None:
            state.remove()
            return None
        backend = BACKENDS[earlier.kind]
        if state.is_mounted():
            if backend.is_served(state, earlier):
                self._finish_drive(state, earlier)
                raise TargetError(f"{self._where} is a vhs mount already; run `vhs unmount` on it first")
            if not state.is_visible():
                raise TargetError(f"something else is mounted over {self._where}; unmount that first")
            # A dead FUSE mount is of no use to anyone, but an overlay still takes writes.
            system.unmount(state.directory, even_if_busy=not backend.outlives_server)
        if not backend.await_end(state, _EXIT_SECONDS if earlier.writable or not earlier.pid else 0):
            if earlier.writable:
                raise TargetError(f"the last mount on {self._where} is still in use; stop what uses it")
            return None  # It lives on elsewhere, with its pin, and its server will release it.
        if backend.has_unsaved(state, earlier):
            return earlier
        if earlier.excluded and self._asks_for(earlier, earlier.saved):
            return earlier
        release(state, earlier, self._reopen)
        warn_of_excluded(earlier)
        return None

    def _finish_drive(self, state: MountState, record: MountRecord) -> None:
        """Start a running mount's drive, in case the call that this one repeats was killed just before."""
        is_repeat = self._name in (None, record.name) and state.is_visible()
        if is_repeat and self._asks_for_drive() and is_mount_of(self._call.repo, record):
            self._handover.start_drive(state, record)

    def _asks_for_drive(self) -> bool:
        return bool(self._options.exclusive or self._options.save_every_ns)

    def _mount_anew(self, state: MountState) -> Mount:
        repo, options = self._call.repo, self._options
        record, made = None, False
        try:
            self._refuse_full_directory()
            if self._name and options.exclusive:  # Before the name is read, so that it cannot move after.
                # Until there is a snapshot, this is how the next mount or unmount finds the lease.
                record = self._new_record(None, "tree").replace(unused=True, lease=_new_token())
                record = self._take_lease(state, record)
            lease = record.lease if record else None
            if self._name and options.create:
                drive.create_if_missing(self._call, self._name, lease, bool(options.idmap))
            stamp = recent_control(repo).epoch if options.pin else None
            reader = Reader(self._call, resolve(repo, options.ref))
            backend = next(each for each in BACKENDS.values() if each.suits(reader, options.writable))
            new = self._with_options(self._new_record(reader.snapshot, backend.kind), reader)
            new = new.replace(read_only=self._read_only_parts(reader))
            made = self._make_directory()
            if options.quota:
                quota.create(state.folder, options.quota)
            pin = pins.new_pin_id() if options.pin else None
            new = backend.create(state, new.replace(pin=pin, lease=lease), reader)
            # As late as can be, so that a service that is starting does so while images are written.
            record = new.replace(pid=self._handover.offer())
            state.write(record)  # Before the pin, so that a crash never leaves one that nobody knows of.
            return describe(state, self._attach(state, record, reader.located, stamp))
        except BaseException:
            with suppress(VhsError, OSError):
                _take_off(state)
                if record:
                    release(state, record, self._reopen)
                else:
                    state.remove()
                if made:
                    os.rmdir(state.directory)
            raise

    def _read_only_parts(self, reader: Reader) -> list[str] | None:
        if not (wanted := self._options.read_only):
            return None
        if not (names := [name_of(file) for file in reader.read(images_in).values()]):
            raise UsageError(
                f"--read-only is for a part of a snapshot of images, and {self._options.ref} is a tree"
            )
        for name in wanted:
            if name not in names:
                raise NotFoundError(
                    f"{self._options.ref} has no part '{printable(name)}'; it has {some_of(names)}"
                )
        return wanted

    def _take_lease(self, state: MountState, record: MountRecord) -> MountRecord:
        """Take the lease whose token a record has. That is written first, so a crash never hides a lease."""
        assert record.name and record.lease
        state.write(record)
        drive.take_lease(self._call, record.name, self._options.wait_ns, record.lease, reuse=True)
        return record

    def _new_record(self, snapshot: SnapshotRecord | None, kind: Kind) -> MountRecord:
        repo, options = self._call.repo, self._options
        file_name = os.fsdecode(snapshot.file_name) if snapshot else ""
        return MountRecord(
            directory=options.directory,
            kind=kind,
            repository=repo.store.location,
            scope=repo.scope,
            snapshot=snapshot.id if snapshot else "",
            version=VERSION,
            name=self._name,
            quota=options.quota if snapshot else None,
            idmap=list(map(list, options.idmap)) or None,
            names={self._name: snapshot.id} if self._name and snapshot else None,
            only_image=os.path.join(options.directory, file_name) if file_name else None,
        )

    def _with_options(self, record: MountRecord, reader: Reader) -> MountRecord:
        """Give a record the options that may differ each time that it is mounted."""
        options, outage_wait_ns = self._options, self._options.outage_wait_ns
        if not record.name and self._asks_for_drive():
            flag = "--exclusive" if options.exclusive else "--save-every"
            raise UsageError(f"{flag} needs a name to mount, and {options.ref} is a snapshot ID")
        if outage_wait_ns is None:
            outage_wait_ns = (
                _IMAGES_OUTAGE_WAIT_NS if self._call.repo.store.remote and reader.read(images_in) else 0
            )
        return record.replace(
            version=VERSION,
            namespace=system.mount_namespace(),
            save_every_ns=options.save_every_ns,
            save_error=None,
            suid=options.suid,
            outage_wait_ns=outage_wait_ns,
        )

    def _recover(self, state: MountState, record: MountRecord) -> Mount:
        from vhs.mount.save import caught_up

        repo, options = self._call.repo, self._options
        if record.name and is_mount_of(repo, record):
            record = caught_up(repo, state, record)
        left_at = (record.names or {}).get(record.name or "")
        saves = () if record.overridden else (record.saved, left_at)  # Or they differ from what it showed.
        if not self._asks_for(record, record.snapshot, *saves):
            flags = record.flags_to_recover
            raise ConflictError(
                f"{self._where} has unsaved writes from an earlier mount; get them back with `vhs mount "
                f"{short(record.snapshot)} {self._where} {flags} --repo {printable(record.repository)}`, "
                "or drop them with `vhs unmount --discard`"
            )
        self._refuse_other_options(record)
        self._refuse_full_directory()
        earlier = record
        stamp = recent_control(repo).epoch if options.pin else None
        located = pins.pinned(repo, record.pin) if record.pin else None
        if located:
            stamp = None
        else:
            located = resolve(repo, record.snapshot)
            record = record.replace(pin=pins.new_pin_id() if options.pin else None)
        record = record.replace(name=self._name or record.name, recovered=True)
        record = self._with_options(record, Reader(self._call, located))
        record = record.replace(pid=self._handover.offer())
        if record.name != earlier.name:
            record = record.replace(conflict=None)
        if self._name and self._name not in (record.names or ()):
            record = record.with_name(self._name, resolve(repo, self._name).snapshot.id)
        record = self._give_up_unwanted(state, earlier, record)
        reserve.release()
        try:
            if record.quota:
                quota.make_room_to_recover(state.folder)
            if options.exclusive:
                record = self._take_lease(state, record.replace(lease=record.lease or _new_token()))
            else:
                state.write(record)
            self._make_directory()
            mounted = describe(state, self._attach(state, record, located, stamp))
        except BaseException:
            with suppress(VhsError, OSError):
                _take_off(state)  # It would take writes with nobody to renew its lease, or to save them.
            reserve.build()
            raise
        finally:
            if record.quota:
                quota.take_room_back(state.folder)
        note(f"found the unsaved writes of an earlier mount on {self._where}")
        return mounted.replace(recovered=True)

    def _give_up_unwanted(self, state: MountState, earlier: MountRecord, record: MountRecord) -> MountRecord:
        """Release what a stopped mount held that its new record will no longer lead to."""
        if any(getattr(record, field) != getattr(earlier, field) for field in _SHARING_FIELDS):
            BACKENDS[record.kind].release(state, earlier)
        if earlier.lease or earlier.save_every_ns:
            client.drop(drive_key(state))
        if earlier.name and earlier.lease and not (self._options.exclusive and record.name == earlier.name):
            drive.release_lease(self._call.repo, earlier.name, earlier.lease)
            note(f"released the lease on {earlier.name} that the earlier mount on {self._where} held")
            return record.replace(lease=None)
        return record

    def _refuse_other_options(self, record: MountRecord) -> None:
        """Refuse to recover writes under other options than those that they were made under."""
        idmap = list(map(list, self._options.idmap))
        for flag, wanted, had in (
            ("--quota", self._options.quota, record.quota),
            ("--idmap", idmap, record.idmap),
            ("--read-only", self._options.read_only, record.read_only),
        ):
            if wanted and wanted != had:
                raise ConflictError(
                    f"{self._where} has unsaved writes from a mount with another {flag}; leave that out to "
                    "get them back, or drop them with `vhs unmount --discard`"
                )

    def _asks_for(self, record: MountRecord, *snapshots: str | None) -> bool:
        """Say whether the call is for a writable mount of one of a record's snapshots."""
        if not (self._options.writable and is_mount_of(self._call.repo, record)):
            return False
        wanted = self._options.ref
        if self._name:
            try:
                wanted = resolve(self._call.repo, wanted).snapshot.id
            except NotFoundError:
                return False
        return any(known and known.startswith(wanted) for known in snapshots)

    def _refuse_full_directory(self) -> None:
        with suppress(FileNotFoundError), os.scandir(self._options.directory) as entries:
            if next(entries, None):
                raise TargetError(f"{self._where} is not empty; mount on an empty or a new directory")

    def _make_directory(self) -> bool:
        """Make the directory if it is missing, and say whether it was."""
        if system.status_of(self._options.directory):
            return False
        os.makedirs(self._options.directory)
        return True

    def _attach(
        self, state: MountState, record: MountRecord, located: Located, stamp: int | None
    ) -> MountRecord:
        """Pin, serve and mount. With a `stamp`, the pin has yet to be made."""
        call = self._call
        if record.pin and stamp is not None:
            located = pins.pin(call, record.pin, located, stamp, record.directory, list(record.names or ()))
        self._handover.start_history(state, record, located)
        serve = partial(self._handover.serve, record, located)
        record = BACKENDS[record.kind].attach(state, record, Reader(call, located), serve)
        self._handover.start_drive(state, record)
        return record


def _new_token() -> str:
    return os.urandom(TOKEN_SIZE).hex()


def _take_off(state: MountState) -> None:
    if state.is_visible():
        system.unmount(state.directory, even_if_busy=True)
