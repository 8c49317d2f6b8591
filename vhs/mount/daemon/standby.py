"""The idle daemon for a repository's next mount, whose time would mostly go to starting Python and boto3."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from vhs.errors import VhsError
from vhs.mount.daemon import launch
from vhs.mount.daemon.launch import Access, Launch
from vhs.mount.state.places import folders_at


def _inherited_state() -> object:
    """Collect what a daemon inherits that decides where it mounts, with whose rights, and in which cgroup."""
    try:
        places = [os.stat(f"/proc/thread-self/{name}") for name in ("root", "ns/mnt", "ns/net", "ns/user")]
        with open("/proc/thread-self/cgroup", "rb", buffering=0) as file:
            groups = file.read()
    except OSError:
        return object()  # Equal to nothing, so no daemon is kept for later.
    user = os.getresuid(), os.getresgid(), os.getgroups()
    return os.getpid(), user, dict(os.environ), groups, [(place.st_dev, place.st_ino) for place in places]


def _cwd_is_in_a_mount() -> bool:
    # A daemon starts in the caller's folder, and would keep that mount busy after the caller has left it.
    try:
        folder = os.getcwd()
        while folder != "/" and not folders_at(folder):
            folder = os.path.dirname(folder)
    except OSError:
        return True  # There is no telling, as when it was deleted.
    return folder != "/"


class Standby:
    """At most one idle daemon, which ends with `close` or with this process. Threads may share one."""

    def __init__(self, access: Access) -> None:
        self._access = access
        self._lock = threading.Lock()
        self._waiting: tuple[Launch, object] | None = None
        self._closed = False

    @contextmanager
    def lend(self) -> Iterator[Launch]:
        now = _inherited_state()
        lent = self._take(now) or Launch(self._access)
        try:
            yield lent
        except BaseException:
            lent.close()
            raise
        if launch.is_last or _cwd_is_in_a_mount():
            lent.close()
        elif lent.is_idle():  # The mount shares another's daemon.
            self._keep(lent, now)
        else:
            lent.close()
            with suppress(VhsError):  # The next mount will try again, and report it.
                self._keep(Launch(self._access), now)

    def close(self) -> None:
        with self._lock:
            self._closed = True
        self._take(object())

    __del__ = close

    def _take(self, now: object) -> Launch | None:
        with self._lock:
            waiting, self._waiting = self._waiting, None
        if waiting and waiting[1] == now and waiting[0].is_idle():
            return waiting[0]
        if waiting:
            waiting[0].close()
        return None

    def _keep(self, idle: Launch, now: object) -> None:
        with self._lock:
            if not self._waiting and not self._closed:
                self._waiting = idle, now
                return
        idle.close()
