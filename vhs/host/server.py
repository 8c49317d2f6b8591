"""The server: it acts on the orders that the keeper holds. Nothing in it need outlive a kill."""

from __future__ import annotations

import gc
import os
import socket
import sys
import threading
import time
import traceback
from contextlib import suppress
from functools import partial
from typing import Protocol
from weakref import WeakValueDictionary

import vhs
from vhs import errors
from vhs.errors import TargetError, VhsError
from vhs.host.drives import RunningDrive
from vhs.host.keeper_link import join_keeper
from vhs.host.repositories import Offer, Repositories
from vhs.host.served_data import ServedData
from vhs.host.served_history import Bequest, ServedHistory
from vhs.host.served_view import ServedView
from vhs.mount import system
from vhs.mount.fuse.connection import await_quiet
from vhs.mount.service import wire
from vhs.mount.service.orders import Orders
from vhs.mount.service.wire import Message
from vhs.mount.views.prefetch import Reads
from vhs.runtime import counters
from vhs.runtime.messages import printable, warn
from vhs.runtime.threads import start_thread

_SWITCH_SECONDS = 0.001  # So that a busy mount's threads soon give way to another's.
_RESUME_ATTEMPTS = 10
_QUIET_SECONDS = 1.0


class Task(Protocol):
    """What one set of orders became. Making it starts it."""

    def run(self, dropped: threading.Event) -> None:
        """Return once there is nothing left to do, which may be because a caller has `dropped` it."""

    def release(self) -> None:
        """Do what must wait until its descriptors have been closed everywhere."""


def main(folder: str) -> None:
    gc.set_threshold(100_000)
    sys.setswitchinterval(_SWITCH_SECONDS)
    _Server(join_keeper(folder)).run()
    os._exit(0)


class _Server:
    """Each set of orders has a thread, so one that waits for its store holds up no other."""

    def __init__(self, keeper: socket.socket) -> None:
        self._keeper = keeper
        self._repositories = Repositories()
        self._reads: WeakValueDictionary[str, Reads] = WeakValueDictionary()  # Of data layers, by scope.
        # What keeps the prefetch list of each mount, by its folder.
        self._listers: WeakValueDictionary[str, ServedView | ServedHistory] = WeakValueDictionary()
        self._running: dict[str, threading.Event] = {}  # Set when a caller drops it.

    def run(self) -> None:
        self._tell({"do": "ready", "version": vhs.__version__})
        with suppress(EOFError):
            while self._take_next() != "exit":
                pass
            await_quiet(_QUIET_SECONDS)
            return
        # With its keeper killed, it serves the mounts that it has. The next mount starts a new service.
        self._repositories.forget_offers()
        while self._running:
            time.sleep(_QUIET_SECONDS)

    def _take_next(self) -> str | None:
        try:
            request, files = wire.receive(self._keeper)
        except wire.TooManyFilesError as error:
            self._refuse(error.message["key"], TargetError(f"the host service cannot take a mount: {error}"))
            return None
        if request.get("do") == "share":
            counters.share(files[0])
        key = request.get("key", "")
        if dropped := self._running.get(key):
            dropped.set()
        if request.get("do") == "hold":
            self._running[key] = dropped = threading.Event()
            try:
                start_thread(
                    partial(self._carry_out, key, files, request.get("resumed", False), dropped), "vhs-mount"
                )
            except VhsError as error:
                self._refuse(key, error)
                self._forget(key, files, dropped)
        return request.get("do")

    def _carry_out(self, key: str, files: list[int], resumed: bool, dropped: threading.Event) -> None:
        try:
            task = self._start(files, resumed)
        except Exception as error:
            self._refuse(key, error)
            self._forget(key, files, dropped)
            return
        self._tell({"do": "held", "key": key})
        try:
            task.run(dropped)
        except Exception:
            warn(traceback.format_exc())
        if not dropped.is_set():
            self._tell({"do": "drop", "key": key})
        self._forget(key, files, dropped, task)

    def _start(self, files: list[int], resumed: bool) -> Task:
        # To give up on a mount that is in use would end it, so a passing shortage is waited out.
        for _ in range(_RESUME_ATTEMPTS - 1 if resumed else 0):
            try:
                return self._task(files, resumed)
            except (VhsError, OSError) as error:
                warn(f"cannot resume a mount yet: {error}")
                time.sleep(1)
        return self._task(files, resumed)

    def _task(self, files: list[int], resumed: bool) -> Task:
        orders = Orders.from_file(files[0])
        system.set_thread_umask(orders.umask)
        named = dict(zip(orders.files, files[1:], strict=True))
        if not resumed:
            _check_places(orders)
        if view := orders.view:
            repo = self._repositories.open(orders.access)
            reads = self._reads.setdefault(repo.scope, Reads(shared=True))
            if view.role == "data":
                return ServedData(repo, view, named["device"], reads)
            self._listers[view.folder] = task = (
                ServedView(repo, view, named, resumed, reads)
                if view.role == "view"
                else ServedHistory(repo, view, reads, resumed)
            )
            return task
        if heir := orders.heir:
            lister = self._listers.get(heir.folder)
            return Bequest(lister.hand_down if lister else None, heir.root)
        if orders.drive:
            return RunningDrive(self._repositories, orders, orders.drive)
        return Offer(self._repositories, orders, resumed)

    def _refuse(self, key: str, error: Exception) -> None:
        if not isinstance(error, VhsError | OSError):
            warn("".join(traceback.format_exception(error)))
        if not isinstance(error, VhsError):
            error = TargetError(f"the host service cannot serve the mount: {error}")
        warn(str(error))
        kind = next(kind.__name__ for kind in type(error).__mro__ if hasattr(errors, kind.__name__))
        self._tell({"do": "held", "key": key, "error": str(error)[:4000], "error_type": kind})

    def _forget(self, key: str, files: list[int], dropped: threading.Event, task: Task | None = None) -> None:
        wire.close_all(files)
        try:
            if task:
                task.release()
        finally:
            if self._running.get(key) is dropped:
                del self._running[key]

    def _tell(self, message: Message) -> None:
        with suppress(OSError):  # The keeper was killed.
            wire.send(self._keeper, message)


def _check_places(orders: Orders) -> None:
    for path, wanted in orders.places.items():
        with suppress(FileNotFoundError, NotADirectoryError):
            if [(status := os.stat(path)).st_dev, status.st_ino] == wanted:
                continue
        raise TargetError(
            f"the host service does not see {printable(path)} as this process does, since they are in "
            "different mount namespaces; give both the same paths, or set VHS_STATE_DIR to a folder of this "
            "namespace's own"
        )
