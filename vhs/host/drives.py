"""The work that a drive needs while nobody calls: renewing its lease, and starting its periodic saves."""

from __future__ import annotations

import os
import subprocess
import threading
import time
from collections import defaultdict
from contextlib import ExitStack, suppress

from vhs.arguments.durations import SECOND
from vhs.catalog.leases import renew
from vhs.errors import ConflictError, VhsError
from vhs.host.repositories import Repositories
from vhs.mount.drive import LEASE_NS
from vhs.mount.service import launch
from vhs.mount.service.orders import Drive, Orders
from vhs.mount.state.folder import MountState
from vhs.mount.state.record import MountRecord
from vhs.runtime import counters
from vhs.runtime.messages import printable, warn
from vhs.runtime.threads import start_thread

DENIED_STATUS = 77  # Of a save whose credentials were refused.
BUSY_STATUS = 75  # Of a save that found the mount locked.
_BUSY_SECONDS = 1.0
_RENEW_SECONDS = LEASE_NS / SECOND / 4
_SAVES_AT_ONCE = 2

# By scope, so that the saves to a stalled store keep no others waiting.
_turns: defaultdict[str, threading.Semaphore] = defaultdict(lambda: threading.Semaphore(_SAVES_AT_ONCE))


class RunningDrive:
    """One drive. It ends when it is dropped, or when its folder is gone."""

    def __init__(self, repositories: Repositories, orders: Orders, drive: Drive) -> None:
        self._repositories, self._orders, self._drive = repositories, orders, drive
        self._repo = repositories.open(orders.access)
        self._where = printable(drive.directory)

    def run(self, dropped: threading.Event) -> None:
        ended, token, lost = threading.Event(), self._drive.token, None
        saves = self._drive.save_every_ns and start_thread(lambda: self._keep_saving(ended), "vhs-saves")
        try:
            # The first renewal comes at once, or servers that keep being killed would never get to one.
            while os.path.isdir(self._drive.folder):
                if token and (record := self._record()):
                    token = record.lease or token  # A save that ends a conflict takes a new one.
                if token and token != lost and not self._renew(bytes.fromhex(token), dropped):
                    lost = token
                if dropped.wait(_RENEW_SECONDS):
                    break
        finally:
            ended.set()
            if saves:
                saves.join()

    def release(self) -> None:
        pass

    def _record(self) -> MountRecord | None:
        with suppress(VhsError, OSError):
            return MountState(self._drive.directory, self._drive.folder).read()
        return None

    def _renew(self, token: bytes, dropped: threading.Event) -> bool:
        """Renew the lease, and say whether it may still be ours."""
        try:
            renew(self._repo, self._drive.name, token, None)
        except ConflictError:
            if not dropped.is_set():
                warn(
                    f"{self._where}: the lease on {self._drive.name} is lost, so its next save is a conflict"
                )
            return False
        except (VhsError, OSError) as error:
            warn(
                f"{self._where}: could not renew the lease on {self._drive.name}, and will try again: {error}"
            )
        return True

    def _keep_saving(self, ended: threading.Event) -> None:
        period, status = self._drive.save_every_ns or 0, 0
        while True:
            # Counted from the mount, so that a new server keeps the old one's times.
            seconds = (period - (time.monotonic_ns() - self._orders.given_ns) % period) / SECOND
            if ended.wait(min(seconds, _BUSY_SECONDS if status == BUSY_STATUS else threading.TIMEOUT_MAX)):
                return
            status = 0
            if (record := self._record()) and record.conflict:
                continue
            with _turns[self._repo.scope]:
                try:
                    for access in self._repositories.accesses(self._orders.access):
                        status = 0 if ended.is_set() else self._save(self._orders.replace(access=access))
                        if status != DENIED_STATUS:
                            break
                except OSError as error:
                    warn(f"{self._where}: could not start a save: {error.strerror}")

    def _save(self, orders: Orders) -> int:
        """Save in a process of its own, which delays no read and can enter the mount's namespace."""
        with ExitStack() as stack:
            stack.callback(os.close, file := orders.replace(counters=counters.shared_file).to_file())
            command = launch.command("saver", self._drive.directory)
            inherited = [] if counters.shared_file is None else [counters.shared_file]
            return subprocess.call(command, stdin=file, env=launch.environment(), pass_fds=inherited)
