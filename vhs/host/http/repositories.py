"""The repositories that the gateway keeps open between requests."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from vhs.cache.folder import CacheFolder
from vhs.cache.memory import Recent
from vhs.context import Host, Repo
from vhs.errors import UsageError, VhsError
from vhs.format import layout
from vhs.format.config import Config
from vhs.host.http.credentials import KEY, Credentials
from vhs.mount.service.orders import Defaults
from vhs.repository import Repository
from vhs.runtime.cancellation import held
from vhs.store.environment import environment_to_borrow, seeing
from vhs.store.local import LocalStore

_MOST_OPEN = 64
_TRUSTED_SECONDS = 5.0


class _ConfigFile(NamedTuple):
    device: int
    inode: int
    changed_ns: int


class _Kept:
    def __init__(self, credentials: Credentials, config: _ConfigFile | None) -> None:
        self.environment = environment_to_borrow(dict(credentials.environment))
        self.config = config
        self.turn = threading.Lock()  # A bucket's client is slow to make, so one thread makes it for all.
        self.repository: Repository | None = None
        self.checked_at = 0.0


class Repositories:
    """Repositories by location and credentials, for any thread. They share only their caches.

    One that is dropped is not closed, since calls may still use it. Its threads end when they are idle.
    """

    def __init__(self, defaults: Defaults) -> None:
        self._default = defaults.location
        self._host = Host(CacheFolder(defaults.cache, defaults.cache_limit), defaults.threads)
        self._lock = threading.Lock()
        self._kept: Recent[Hashable, _Kept] = Recent(_MOST_OPEN, lambda _: 1)

    @contextmanager
    def using(
        self, location: str | None, credentials: Credentials, create: bool = False
    ) -> Iterator[Repository]:
        """Give a repository that opens at its first call, in a block that sees only these credentials."""
        location = location or self._default
        # A client cannot close one, so the gateway must notice when another has been made in its place.
        name, config = (location, credentials, create), _config_file(location)
        with self._lock:
            if not ((kept := self._kept.get(name)) and kept.config == config):
                self._kept.add(name, kept := _Kept(credentials, config))
        with seeing(kept.environment):
            repository = kept.repository
            if not repository or time.monotonic() > kept.checked_at + _TRUSTED_SECONDS:
                repository = self._renewed(kept, location, credentials, create)
            yield repository

    def _renewed(self, kept: _Kept, location: str, credentials: Credentials, create: bool) -> Repository:
        with held(kept.turn):
            if not (repository := kept.repository):
                repository = kept.repository = self._unopened(location, credentials, create)
                kept.checked_at = time.monotonic()
            if is_due := time.monotonic() > kept.checked_at + _TRUSTED_SECONDS:
                kept.checked_at = time.monotonic()
        if is_due and _bucket_has_another(repository):
            repository = kept.repository = self._unopened(location, credentials, create)
        return repository

    def on_disk(self, location: str | None, credentials: Credentials) -> Repo | None:
        """Give a repository if it is open, in a folder on a block device. NFS or FUSE may never answer.

        Another may have been made in its place, whose roots it then reads alike, or not at all.
        """
        kept = self._kept.get((location or self._default, credentials, False))
        if kept and kept.config and os.major(kept.config.device) and kept.repository:
            repo = kept.repository._repo
            return repo if repo and isinstance(repo.store, LocalStore) else None
        return None

    def init(
        self, location: str | None, credentials: Credentials, encrypt: bool, key_file: str | None
    ) -> Repository:
        """Do as `Repository.init` does, with the request's key in place of VHS_KEY_FILE, and close it."""
        location = location or self._default
        with seeing(environment_to_borrow(dict(credentials.environment))):
            if key_file := key_file or credentials.key_file:
                made = Repository.init(location, encrypt=encrypt, key_file=key_file)
            elif encrypt and not credentials.key:
                raise UsageError(f"to encrypt, give the field 'key_file' or the header {KEY}")
            else:
                made = Repository.open(location, create=True, key=credentials.key)
            made.close()
        if made.created:
            self._kept.clear()
        return made

    def _unopened(self, location: str, credentials: Credentials, create: bool) -> Repository:
        return Repository._unopened(
            location, create, self._host.beside(), credentials.key, credentials.key_file
        )


def _config_file(location: str) -> _ConfigFile | None:
    """Identify a local repository's config, or a bundle."""
    for path in (f"{location}/{layout.CONFIG}", location) if location.startswith("/") else ():
        with suppress(OSError):
            return _ConfigFile((status := os.stat(path)).st_dev, status.st_ino, status.st_ctime_ns)
    return None


def _bucket_has_another(repository: Repository) -> bool:
    if (repo := repository._repo) and repo.store.remote:
        with suppress(VhsError):  # The call meets it again.
            stored = repo.store.read(layout.CONFIG)
            return not stored or Config.decode(stored.data, "the config").id != repo.config.id
    return False
