"""One mount's folder on this host: its record, its locks and whatever was written to it."""

from __future__ import annotations

import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property

from vhs.errors import DamagedError
from vhs.mount import system
from vhs.mount.state import quota
from vhs.mount.state.index import FolderIndex
from vhs.mount.state.places import SOURCE_PREFIX, folders_at, has_folders
from vhs.mount.state.record import MountRecord, read_record, remove_record, write_record
from vhs.mount.state.version import check_version
from vhs.runtime.folders import make_folders
from vhs.runtime.messages import printable

SCRATCH_POINT = "scratch"  # In a mount's folder. An image is mounted there for a moment.

_POLL_SECONDS = 0.002


class MountState:
    """The folder of the mount on a directory. Hold `locked` around a change, a tree's before its lower's."""

    def __init__(self, directory: str, folder: str) -> None:
        self.directory = directory
        self.folder = folder
        self.name = os.path.basename(folder)
        self.source = SOURCE_PREFIX + self.name
        self._server = f"{self.folder}/daemon.lock"  # As vhs 1.0 named it.
        self._is_settled = False  # This made the record's file, and has not written to it since.

    @cached_property
    def data(self) -> str:
        """The folder that has what was written. That of a quota is mounted now, if it is not yet."""
        return quota.attach(self.folder) if self._has_disk() else self.folder

    @property
    def upper(self) -> str:
        return f"{self.data}/upper"

    @property
    def work(self) -> str:
        return f"{self.data}/work"

    def image(self, number: int) -> str:
        return f"{self.data}/image-{number}"

    def _has_disk(self) -> bool:
        return system.status_of(f"{self.folder}/{quota.IMAGE}") is not None

    def has_detached_disk(self) -> bool:
        return self._has_disk() and not quota.is_attached(self.folder)

    def never_attach(self) -> None:
        """Keep `data` from mounting a disk, for a caller without the lock: an unmount may be under way."""
        self.data = f"{self.folder}/{quota.MOUNT_POINT}" if self._has_disk() else self.folder

    def locked(self, check: Callable[[], None], create: bool = False) -> AbstractContextManager[bool]:
        """Lock the folder, and give whether it exists: whoever held the lock before may have removed it."""
        return locked_folder(self.folder, check, create)

    def read(self) -> MountRecord | None:
        try:
            return read_record(self.folder)
        except (ValueError, TypeError, RecursionError) as error:
            raise DamagedError(
                f"the record of the mount on {printable(self.directory)} is damaged; copy any writes out of "
                f"{printable(self.folder)}, then run `vhs unmount --discard`"
            ) from error

    def write(self, record: MountRecord) -> None:
        if record.quota and not ((earlier := self.read()) and earlier.quota):
            quota.sync(self.folder)  # A crash must not leave a record without the files that it speaks of.
        is_settled, self._is_settled = self._is_settled, False
        self._is_settled = write_record(self.folder, record, is_settled)

    def remove(self, strict: bool = False) -> None:
        """Delete the folder, the record first, so that what a kill leaves is never taken for a mount.

        Unless `strict`, what cannot be deleted stays, such as a file that a sandbox has made immutable.
        """
        import shutil

        remove_record(self.folder)
        quota.detach(self.folder)
        system.take_off(f"{self.folder}/{SCRATCH_POINT}")
        (shutil.rmtree if strict else system.remove_tree)(self.folder)
        mounts, name = os.path.split(self.folder)
        FolderIndex(mounts).forget(name)
        drop_unused_index(mounts)

    def is_mounted(self) -> bool:
        """Say whether the mount is on its directory. Unless it is visible, this reads the mount table."""
        return self.is_visible() or self.source in system.sources_at(self.directory)

    def is_visible(self) -> bool:
        """Say whether the mount is on its directory, with nothing over it."""
        return system.source_at(self.directory) == self.source

    def claim_for_server(self) -> int:
        """Take the server's lock. The mount has a server for as long as the returned descriptor is open."""
        claim = os.open(self._server, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(claim, fcntl.LOCK_EX)
        except BaseException:
            os.close(claim)
            raise
        return claim

    def forget_server(self) -> None:
        """Let a new server start, though the last still serves whoever kept its mount open."""
        remove_record(self.folder)
        with suppress(FileNotFoundError):
            os.unlink(self._server)

    def has_server(self) -> bool:
        try:
            file = os.open(self._server, os.O_RDONLY)
        except FileNotFoundError:
            return False
        try:
            return not _try_lock(file, fcntl.LOCK_SH)
        finally:
            _unlock_and_close(file)

    def await_server_exit(self, seconds: float) -> bool:
        return system.wait_while(self.has_server, seconds, _POLL_SECONDS)


def drop_unused_index(mounts: str) -> None:
    """Delete the index of the folder `mounts`, if the last mount has gone."""

    def give_up() -> None:
        raise BlockingIOError  # Whoever has the lock is making the next.

    with suppress(OSError):
        if not has_folders(mounts):
            with locked_folder(mounts, give_up, create=False):
                if not has_folders(mounts):
                    FolderIndex(mounts).drop()


def state_at(directory: str) -> MountState | None:
    """Find the mount that a real path stands for now.

    A directory has several only if earlier ones live on elsewhere, as in a container.
    """
    check_version()
    states = [MountState(directory, folder) for folder in folders_at(directory)]
    if len(states) > 1:
        states.sort(key=lambda state: (not state.is_visible(), not _may_hold_writes(state)))
    return states[0] if states else None


def _may_hold_writes(state: MountState) -> bool:
    try:
        return bool((record := state.read()) and record.writable)
    except DamagedError:
        return True


@contextmanager
def locked_folder(folder: str, check: Callable[[], None], create: bool) -> Iterator[bool]:
    """Lock a folder itself, which takes no room on its disk. `check` may raise while another has the lock."""
    while True:
        try:
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        except FileNotFoundError:
            if not create:
                break
            make_folders(folder, 0o700)
            continue
        try:
            while not _try_lock(descriptor, fcntl.LOCK_EX):
                check()
                time.sleep(_POLL_SECONDS)
            if (now := system.status_of(folder)) and os.path.samestat(now, os.fstat(descriptor)):
                yield True
                return
        finally:
            _unlock_and_close(descriptor)
    yield False


def _try_lock(file: int, kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _unlock_and_close(file: int) -> None:
    with suppress(OSError):
        fcntl.flock(file, fcntl.LOCK_UN)  # A forked child may share the descriptor.
    os.close(file)
