"""`lease`."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from vhs.api.base import RepositoryBase
from vhs.arguments.durations import Duration, parse_duration
from vhs.catalog.syntax import check_name, check_token
from vhs.errors import ConflictError, VhsError
from vhs.results.names import Lease
from vhs.runtime.messages import warn

Token = str | Lease

DEFAULT_TTL = "5m"


def token_of(lease: Token) -> bytes:
    return check_token(lease.token if isinstance(lease, Lease) else lease)


class LeaseMethods(RepositoryBase):
    @contextmanager
    def lease(
        self,
        name: str,
        *,
        ttl: Duration = DEFAULT_TTL,
        wait: Duration = 0,
        cancel: threading.Event | None = None,
    ) -> Iterator[Lease]:
        """Hold a name's lease for a block, as its one writer. It renews itself, and is released at the end.

        Pass it to `pack`, `name_set` and `name_delete`. If this host dies, it runs out after `ttl`.
        """
        from vhs.catalog.leases import Renewer, check_ttl

        lease = self.lease_acquire(name, ttl=ttl, wait=wait, cancel=cancel)
        renewer = None
        try:
            renewer = Renewer(name, check_ttl(ttl), lambda: self.lease_renew(name, lease))
            yield lease.replace(_is_lost=renewer.lost.is_set)
        finally:
            if renewer:
                renewer.stop()
            try:
                self.lease_release(name, lease)
            except ConflictError:
                pass  # It is no longer ours to release.
            except VhsError as error:
                warn(f"could not release the lease on {name}, which will run out by itself: {error}")

    def lease_acquire(
        self,
        name: str,
        *,
        ttl: Duration = DEFAULT_TTL,
        wait: Duration = 0,
        cancel: threading.Event | None = None,
    ) -> Lease:
        """Take a name's lease, waiting up to `wait` for another writer's to end. The caller renews it."""
        from vhs.catalog.leases import acquire, check_ttl

        check_name(name)
        ttl_ns, wait_ns = check_ttl(ttl), parse_duration(wait, "the time to wait")
        with self._call(cancel=cancel) as call:
            return acquire(call, name, ttl_ns, wait_ns)

    def lease_renew(self, name: str, token: Token, *, ttl: Duration | None = None) -> Lease:
        """Start a lease's time again. That works even after it has run out, if nobody has taken over."""
        from vhs.catalog.leases import check_ttl, renew

        check_name(name)
        checked, ttl_ns = token_of(token), None if ttl is None else check_ttl(ttl)
        with self._call() as call:
            return renew(call.repo, name, checked, ttl_ns)

    def lease_release(self, name: str, token: Token) -> None:
        """End a lease, so that another writer can take the name."""
        from vhs.catalog.leases import release

        check_name(name)
        checked = token_of(token)
        with self._call() as call:
            release(call.repo, name, checked)

    def lease_break(self, name: str) -> bool:
        """End whoever's lease is on a name, which fences that writer. Return whether there was one."""
        from vhs.catalog.leases import break_lease

        check_name(name)
        with self._call() as call:
            return break_lease(call.repo, name)
