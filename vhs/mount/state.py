"""One mount's folder on this host: its record, its locks, its daemon's log and whatever was written to it."""

from __future__ import annotations

import fcntl
import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Literal, get_args

from vhs.errors import DamagedError
from vhs.mount import system
from vhs.mount.places import folder_of
from vhs.runtime.messages import printable
from vhs.value import Value

# A "tree" is an overlay on a "lower", which forks share. Each of the others has a daemon of its own.
Kind = Literal["read-only", "images", "tree", "lower"]

_POLL_SECONDS = 0.002


class MountRecord(Value):
    directory: str
    kind: Kind
    repository: str
    scope: str
    snapshot: str
    pin: str | None = None
    pid: int = 0
    saved: str | None = None  # The snapshot that it was last saved as.
    recovered: bool = False  # Since the last save.
    images: list[int] | None = None  # Their node numbers.
    only_image: str | None = None  # Its path, if the snapshot is one file.
    clean: str | None = None  # The survey of a tree's upper layer when it last had nothing to save.

    @property
    def writable(self) -> bool:
        return self.kind in ("images", "tree")

    def checked(self) -> MountRecord:
        optional = [text for text in (self.pin, self.saved, self.only_image, self.clean) if text is not None]
        texts = (self.directory, self.repository, self.scope, self.snapshot, *optional)
        if not (
            self.kind in get_args(Kind)
            and all(isinstance(text, str) for text in texts)
            and all(isinstance(number, int) for number in (self.pid, *(self.images or ())))
        ):
            raise TypeError("a field has the wrong type")
        return self


class MountState:
    """Hold `locked` around any change. A tree's lock is taken before its lower's."""

    def __init__(self, directory: str, folder: str | None = None) -> None:
        self.directory = directory
        self.folder = folder or folder_of(directory)
        self.source = f"vhs:{os.path.basename(self.folder)}"  # As the mount table shows it.
        self.upper = f"{self.folder}/upper"
        self.work = f"{self.folder}/work"
        self.log = f"{self.folder}/log"
        self.record_path = f"{self.folder}/mount.json"
        self._daemon = f"{self.folder}/daemon.lock"

    def image(self, number: int) -> str:
        return f"{self.folder}/image-{number}"

    @contextmanager
    def locked(self, check: Callable[[], None]) -> Iterator[None]:
        """`check` is called while another holds the lock, so that it can raise."""
        path = f"{self.folder}.lock"
        os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        while True:
            file = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
            try:
                while not _try_lock(file, fcntl.LOCK_EX):
                    check()
                    time.sleep(_POLL_SECONDS)
                if os.fstat(file).st_nlink:  # Or the last holder has removed it.
                    try:
                        yield
                    finally:
                        os.unlink(path)
                    return
            finally:
                fcntl.flock(file, fcntl.LOCK_UN)  # A forked child may share the descriptor.
                os.close(file)

    def read(self) -> MountRecord | None:
        try:
            with open(self.record_path, "rb") as file:
                return MountRecord(**json.load(file)).checked()
        except FileNotFoundError:
            return None
        except (ValueError, TypeError, RecursionError) as error:
            raise DamagedError(
                f"{printable(self.record_path)}, the record of the mount on {printable(self.directory)}, is "
                "damaged; copy any writes out of its folder, then run `vhs unmount --discard`"
            ) from error

    def write(self, record: MountRecord) -> None:
        """Durably, since it is the way back to a pin and to unsaved writes."""
        with suppress(FileExistsError):
            os.mkdir(self.folder, 0o700)
        with open(draft := f"{self.record_path}.new", "w") as file:
            file.write(json.dumps(record.as_dict()))
            file.flush()
            os.fsync(file.fileno())
        os.rename(draft, self.record_path)
        if record.writable:
            folder = os.open(self.folder, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)

    def remove(self) -> None:
        """The record goes first, so what an interruption leaves is never taken for a mount."""
        with suppress(FileNotFoundError):
            os.unlink(self.record_path)
        if os.path.exists(self.folder):
            import subprocess

            # Unlike `shutil.rmtree`, this manages any depth.
            subprocess.run(["rm", "-rf", "--", self.folder], check=False, stderr=subprocess.DEVNULL)

    def is_mounted(self) -> bool:
        return self.source in system.sources_at(self.directory)

    def claim_for_daemon(self) -> None:
        """Held until this process ends."""
        fcntl.flock(os.open(self._daemon, os.O_RDWR | os.O_CREAT, 0o600), fcntl.LOCK_EX)

    def forget_daemon(self) -> None:
        """Let a new one start, though the last still serves whoever kept its mount open."""
        with suppress(FileNotFoundError):
            os.unlink(self._daemon)

    def has_daemon(self) -> bool:
        try:
            file = os.open(self._daemon, os.O_RDONLY)
        except FileNotFoundError:
            return False
        try:
            return not _try_lock(file, fcntl.LOCK_SH)
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)
            os.close(file)

    def await_daemon_exit(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while self.has_daemon():
            if time.monotonic() > deadline:
                return False
            time.sleep(_POLL_SECONDS)
        return True


def _try_lock(file: int, kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
