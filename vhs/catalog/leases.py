"""Leases, which give a name one writer at a time. `vhs.catalog.fence` enforces them."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable

from vhs.arguments.durations import SECOND, Duration, parse_duration
from vhs.catalog.fence import admit
from vhs.catalog.refs import no_such
from vhs.catalog.roots import key_of_name, read_root, update_root
from vhs.context import Call, Repo
from vhs.errors import ConflictError, UsageError, VhsError, wrong_value
from vhs.format.roots import TOKEN_SIZE, Grant, Root
from vhs.results.names import Lease
from vhs.runtime.job import Job
from vhs.runtime.messages import note, warn
from vhs.runtime.threads import start_thread

_FIRST_POLL_SECONDS = 0.05
_LONGEST_POLL_SECONDS = 1.0
_RENEWALS_PER_TTL = 3


def check_ttl(ttl: Duration) -> int:
    if ttl_ns := parse_duration(ttl, "a lease's time to live"):
        return ttl_ns
    raise wrong_value(ttl, "a lease's time to live cannot be zero; give one such as 5m")


def _update(repo: Repo, name: str, change: Callable[[Root], Root]) -> Root:
    return update_root(repo, read_root(repo, key_of_name(repo, name)), change).root


def _describe(root: Root) -> Lease:
    assert root.lease
    return Lease(name=root.name, token=root.lease.token.hex(), expires_ns=root.lease.expires_ns)


def _without_lease(root: Root) -> Root:
    return root.replace(lease=None) if root.snapshot else Root(intents=root.intents)


def acquire(
    call: Call, name: str, ttl_ns: int, wait_ns: int, quiet: bool = False, chosen: bytes | None = None
) -> Lease:
    token = chosen or os.urandom(TOKEN_SIZE)

    def take(root: Root) -> Root:
        if root.lease and root.lease.token == token:
            return root  # Our own write, whose reply was lost.
        grant = Grant(token=token, renewed_ns=time.time_ns(), ttl_ns=ttl_ns)
        return admit(root, name, None).replace(name=name, lease=grant)

    deadline = time.monotonic() + wait_ns / SECOND
    pause = _FIRST_POLL_SECONDS
    while True:
        call.check()
        try:
            root = _update(call.repo, name, take)
        except ConflictError:
            if time.monotonic() >= deadline:
                raise
            _sleep_until(call, min(deadline, time.monotonic() + pause))
            pause = min(2 * pause, _LONGEST_POLL_SECONDS)
            continue
        if root.snapshot is None and not quiet:
            note(f"the name {name} has no snapshot yet; the lease reserves it")
        return _describe(root)


def _sleep_until(job: Job, moment: float) -> None:
    while (left := moment - time.monotonic()) > 0:
        time.sleep(min(left, _FIRST_POLL_SECONDS))
        job.check()


def renew(repo: Repo, name: str, token: bytes, ttl_ns: int | None) -> Lease:
    now_ns = time.time_ns()

    def extend(root: Root) -> Root:
        held = admit(root, name, token).lease
        assert held
        renewed = held.replace(renewed_ns=now_ns, ttl_ns=ttl_ns or held.ttl_ns)
        return root if renewed == held else root.replace(lease=renewed)

    return _describe(_update(repo, name, extend))


def release(repo: Repo, name: str, token: bytes) -> None:
    seen = read_root(repo, key_of_name(repo, name))
    admit(seen.root, name, token)
    update_root(repo, seen, _dropping(token))


def break_lease(repo: Repo, name: str) -> bool:
    """End a name's lease, and say whether there was one. A lease that somebody acquires meanwhile stands."""
    seen = read_root(repo, key_of_name(repo, name))
    if seen.root.lease:
        update_root(repo, seen, _dropping(seen.root.lease.token))
    elif not seen.root.snapshot:
        raise no_such(repo.store, name)
    return seen.root.lease is not None


def _dropping(token: bytes) -> Callable[[Root], Root]:
    return lambda root: _without_lease(root) if root.lease and root.lease.token == token else root


class Renewer:
    """A thread that calls `renew` a few times in each time to live, until it is stopped."""

    def __init__(self, name: str, ttl_ns: int, renew: Callable[[], object]) -> None:
        self.lost = threading.Event()
        self._name = name
        self._interval = ttl_ns / SECOND / _RENEWALS_PER_TTL
        self._renew = renew
        self._stopped = threading.Event()
        self._thread = start_thread(self._run, "vhs-lease")

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()

    def _run(self) -> None:
        pause = self._interval
        while not self._stopped.wait(pause):
            try:
                self._renew()
                pause = self._interval
            except (ConflictError, UsageError) as error:  # The second means a closed repository.
                warn(f"the lease on {self._name} is no longer renewed: {error}")
                self.lost.set()
                return
            except VhsError as error:
                warn(f"could not renew the lease on {self._name}, and will try again: {error}")
                pause = self._interval / _RENEWALS_PER_TTL
