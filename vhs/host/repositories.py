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
_OFFER_SECONDS = 30.0
_REQUESTS = ("read", "read_range", "put", "swap", "remove")


class Repositories:
    """Open repositories, for any thread. Each is let go with the last mount that uses it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._hosts: dict[tuple[str, int], Host] = {}
        self._open: WeakValueDictionary[str, Repo] = WeakValueDictionary()
        self.offers: dict[str, Offer] = {}  # The latest, by scope.

    def open(self, access: Access) -> Repo:
        """Give the repository for exactly this access. Nothing is asked of its store, which may be down."""
        name = json.dumps(access.as_dict(), sort_keys=True)
        if repo := self._open.get(name):
            return repo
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
            store = cast(Store, _RenewedStore(store, partial(self._replacements, access, host)))
        if (repo := Repo(host, store, settings, protection)).scope != access.scope:
            raise TargetError(f"the host service reaches {where} by another address than this process does")
        with self._lock:
            return self._open.setdefault(name, repo)

    def accesses(self, own: Access) -> list[Access]:
        """List the credentials that a mount may use: its own, and then the latest that any caller brought."""
        offer = self.offers.get(own.scope)
        if offer and offer.orders.access.environment != own.environment:
            return [own, own.replace(environment=offer.orders.access.environment)]
        return [own]

    def is_in_use(self, scope: str) -> bool:
        with self._lock:
            return any(repo.scope == scope for repo in self._open.values())

    def forget_offers(self) -> None:
        for offer in list(self.offers.values()):
            offer.outdated.set()

    def _replacements(self, own: Access, host: Host) -> Iterator[Store]:
        # Its own come last, and anew, since a profile's files may have changed.
        for access in reversed(self.accesses(own)):
            with suppress(VhsError):
                yield _store_for(access, host)


class Offer:
    """The latest credentials for a repository, kept while any mount of that may need them."""

    def __init__(self, repositories: Repositories, orders: Orders, resumed: bool) -> None:
        self._repositories, self.orders = repositories, orders
        self.outdated = threading.Event()
        self._scope = orders.access.scope
        # For the mount that follows. A forked tree has no other orders, so this is also where it is refused.
        self._repo = None if resumed else repositories.open(orders.access)
        with repositories._lock:
            rivals = [self, *filter(None, [repositories.offers.get(self._scope)])]
            *older, repositories.offers[self._scope] = sorted(rivals, key=lambda offer: offer.orders.given_ns)
        for offer in older:
            offer.outdated.set()

    def run(self, dropped: threading.Event) -> None:
        while not self.outdated.wait(_OFFER_SECONDS):
            self._repo = None
            if dropped.is_set() or not self._repositories.is_in_use(self._scope):
                break

    def release(self) -> None:
        with self._repositories._lock:
            if self._repositories.offers.get(self._scope) is self:
                del self._repositories.offers[self._scope]


class _RenewedStore:
    """A store that, when it is denied access, goes over to the first replacement that is not."""

    def __init__(self, store: Store, replacements: Callable[[], Iterator[Store]]) -> None:
        self._store = store
        self._replacements = replacements
        self._lock = threading.Lock()
        self._failed_at = -_REOPEN_SECONDS

    def __getattr__(self, name: str) -> Any:
        return partial(self._request, name) if name in _REQUESTS else getattr(self._store, name)

    def _request(self, name: str, *arguments: object) -> object:
        try:
            return getattr(store := self._store, name)(*arguments)
        except AccessDeniedError:
            with self._lock:
                if self._store is store and time.monotonic() > self._failed_at + _REOPEN_SECONDS:
                    for replacement in self._replacements():
                        with suppress(AccessDeniedError):
                            result = getattr(replacement, name)(*arguments)
                            self._store = replacement  # The old one is not closed under its other requests.
                            note(f"{printable(store.location)} is now reached with newer credentials")
                            return result
                    self._failed_at = time.monotonic()
                if self._store is store:
                    raise
        return getattr(self._store, name)(*arguments)


def _store_for(access: Access, host: Host) -> Store:
    store = open_store_as(access.location, access.environment)
    store.use_cache(host.cache)
    return store
