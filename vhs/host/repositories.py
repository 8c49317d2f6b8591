"""The repositories that the server has open, each with the credentials of the caller that asked for it."""

from __future__ import annotations

import json
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, cast
from weakref import WeakValueDictionary

from vhs.cache.folder import CacheFolder
from vhs.context import Host, Repo
from vhs.errors import AccessDeniedError, TargetError, VhsError
from vhs.format.config import Config
from vhs.mount.service.orders import Access, Orders
from vhs.runtime.messages import note, printable
from vhs.store import Store
from vhs.store.environment import open_store_as
from vhs.store.local import LocalStore  # noqa: F401  # Now, since an upgrade may change the files later.

_FRAME_BYTES = 96 << 20
_REOPEN_SECONDS = 2.0
_RESUME_SECONDS = 2.0  # For a new server to have been given the offers, which may come after their mounts.
_OFFER_SECONDS = 30.0
_KEPT_OFFERS = 4  # For each repository, since the very latest may only be good for reading.
_REQUESTS = ("read", "read_range", "put", "swap", "remove")


class Repositories:
    """Open repositories, for any thread. Each is let go with the last mount that uses it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._hosts: dict[tuple[str, int], Host] = {}
        self._open: WeakValueDictionary[str, Repo] = WeakValueDictionary()
        self._opening: WeakValueDictionary[str, threading.Semaphore] = WeakValueDictionary()
        self._offers: dict[str, list[Offer]] = {}  # By scope, the latest first.
        self._is_ending = False
        self._resumed_at = time.monotonic() + _RESUME_SECONDS

    def open(self, access: Access) -> Repo:
        """Give the repository for exactly this access. Nothing is asked of its store, which may be down."""
        name = json.dumps(access.as_dict(), sort_keys=True)
        with self._lock:
            turn = self._opening.setdefault(name, threading.Semaphore())
        with turn:  # A new server resumes all mounts at once, and a bucket's client is slow to make.
            repo = self._open.get(name) or self._open_anew(access)
            with self._lock:
                self._open[name] = repo
            return repo

    def _open_anew(self, access: Access) -> Repo:
        where, config = printable(access.location), bytes.fromhex(access.config)
        settings = Config.decode(config, f"the config of {where}")
        protection = settings.unlock(bytes.fromhex(access.key) if access.key else None, where)
        with self._lock:
            if not (host := self._hosts.get((access.cache, access.cache_limit))):
                host = self._hosts[access.cache, access.cache_limit] = Host(
                    CacheFolder(access.cache, access.cache_limit)
                )
                host.frames.limit = _FRAME_BYTES
        store = _store_for(access, host)
        if store.remote:
            store = cast(Store, _RenewedStore(store, partial(self.accesses, access), host, self._resumed_at))
        if (repo := Repo(host, store, settings, protection)).scope != access.scope:
            raise TargetError(f"the host service reaches {where} by another address than this process does")
        return repo

    def accesses(self, own: Access) -> list[Access]:
        """List the credentials that a mount may use: its own, and then the latest that others brought."""
        offered = (offer.orders.access.environment for offer in self._offers.get(own.scope, ()))
        return [own, *(own.replace(environment=other) for other in offered if other != own.environment)]

    def is_in_use(self, scope: str) -> bool:
        with self._lock:
            return any(repo.scope == scope for repo in self._open.values())

    def add_offer(self, new: Offer) -> None:
        scope, kept = new.orders.access.scope, list[Offer]()
        with self._lock:
            for offer in sorted([new, *self._offers.get(scope, ())], key=lambda each: -each.orders.given_ns):
                known = [each.orders.access.environment for each in kept]
                if len(kept) < _KEPT_OFFERS and offer.orders.access.environment not in known:
                    kept.append(offer)
                else:
                    offer.outdated.set()
            self._offers[scope] = kept

    def remove_offer(self, old: Offer) -> None:
        scope = old.orders.access.scope
        with self._lock:
            if not self._is_ending:
                if rest := [offer for offer in self._offers.get(scope, ()) if offer is not old]:
                    self._offers[scope] = rest
                else:
                    self._offers.pop(scope, None)

    def forget_offers(self) -> None:
        """End the offers as tasks, so that they keep no server running. Its mounts may still use them."""
        with self._lock:
            self._is_ending = True
            for offers in self._offers.values():
                for offer in offers:
                    offer.outdated.set()


class Offer:
    """A caller's credentials for a repository, kept while any mount of that may need them."""

    def __init__(self, repositories: Repositories, orders: Orders, resumed: bool) -> None:
        self._repositories, self.orders = repositories, orders
        self.outdated = threading.Event()
        self._scope = orders.access.scope
        # For the mount that follows. A forked tree has no other orders, so this is also where it is refused.
        self._repo = None if resumed else repositories.open(orders.access)
        repositories.add_offer(self)

    def run(self, dropped: threading.Event) -> None:
        while not self.outdated.wait(_OFFER_SECONDS):
            self._repo = None
            if dropped.is_set() or not self._repositories.is_in_use(self._scope):
                break

    def release(self) -> None:
        self._repositories.remove_offer(self)


class _RenewedStore:
    """A store that, when it is denied access, goes over to the first replacement that is not."""

    def __init__(
        self, store: Store, accesses: Callable[[], list[Access]], host: Host, resumed_at: float
    ) -> None:
        self._store, self._accesses, self._host, self._resumed_at = store, accesses, host, resumed_at
        self._lock = threading.Lock()
        self._denied: list[Access] = []
        self._denied_until = 0.0

    def __getattr__(self, name: str) -> Any:
        return partial(self._request, name) if name in _REQUESTS else getattr(self._store, name)

    def _request(self, name: str, *arguments: object) -> object:
        try:
            return getattr(store := self._store, name)(*arguments)
        except AccessDeniedError:
            with self._lock:
                for replacement in self._replacements() if self._store is store else ():
                    with suppress(AccessDeniedError):
                        result = getattr(replacement, name)(*arguments)
                        self._store = replacement  # The old one is not closed under its other requests.
                        note(f"{printable(store.location)} is now reached with newer credentials")
                        return result
                    replacement.close()
                if self._store is store:
                    raise
        return self._request(name, *arguments)

    def _replacements(self) -> Iterator[Store]:
        """Open the store with each of the credentials that were not denied a moment ago."""
        if time.monotonic() > self._denied_until:
            self._denied.clear()
        while True:
            # Its own come last, and anew, since a profile's files may have changed.
            own, *offered = self._accesses()
            if access := next((each for each in (*offered, own) if each not in self._denied), None):
                with suppress(VhsError):
                    if (store := _store_for(access, self._host)).identity == self._store.identity:
                        yield store
                self._denied.append(access)
                self._denied_until = time.monotonic() + _REOPEN_SECONDS
            elif time.monotonic() < self._resumed_at:
                time.sleep(_RESUME_SECONDS / 20)
            else:
                return


def _store_for(access: Access, host: Host) -> Store:
    store = open_store_as(access.location, access.environment)
    store.use_cache(host.cache)
    return store
