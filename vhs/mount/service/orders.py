"""What a caller asks the service to do. Orders hold secrets, so they only ever lie in memory files.

The keeper keeps them for the next server, which may be of a later release. So a new field needs a default.
"""

from __future__ import annotations

import json
import os
import time
from collections.abc import Sequence
from typing import Any, Literal, Self

from vhs.catalog.refs import Located
from vhs.catalog.roots import StoredRoot
from vhs.context import Host, Repo
from vhs.format.snapshots import SnapshotRecord
from vhs.mount import system
from vhs.runtime.memory_file import memory_file
from vhs.store.environment import is_store_setting
from vhs.value import Value

Role = Literal["view", "data", "history"]


class _Fields(Value):
    @classmethod
    def of(cls, fields: dict[str, Any]) -> Self:
        """Make one from JSON. A later release's fields are passed over."""
        return cls(**{name: value for name, value in fields.items() if name in cls._fields})


def _json_file(name: str, value: Value) -> int:
    file = memory_file(name)
    try:
        system.write_all(file, json.dumps(value, default=Value.as_dict).encode(), 0)
    except BaseException:
        os.close(file)
        raise
    return file


def _json_in(file: int) -> Any:
    return json.loads(os.pread(file, os.fstat(file).st_size, 0))


def _store_settings() -> dict[str, str]:
    return {name: os.environ[name] for name in os.environ if is_store_setting(name)}


class Defaults(_Fields):
    """What an HTTP call has unless it brings its own. A service that a mount starts gets no secrets."""

    location: str
    cache: str
    cache_limit: int
    threads: int
    environment: dict[str, str] | None = None
    key: str | None = None  # In hexadecimal.
    key_file: str | None = None

    @staticmethod
    def at(location: str, host: Host) -> Defaults:
        cache = host.cache
        return Defaults(
            location=location, cache=cache.location, cache_limit=cache.limit, threads=host.cpu.size
        )

    def with_secrets(self, key: bytes | None, key_file: str | None) -> Defaults:
        return self.replace(environment=_store_settings(), key=key and key.hex(), key_file=key_file)

    def to_file(self) -> int:
        """Write them to a new memory file, which the caller closes."""
        return _json_file("vhs-defaults", self)

    @staticmethod
    def from_file(file: int) -> Defaults:
        return Defaults.of(_json_in(file))


class Access(_Fields):
    """All that opens a repository as the caller has it open, without a request to its store."""

    location: str
    scope: str
    config: str  # This and the key are in hexadecimal.
    key: str | None
    environment: dict[str, str]
    cache: str
    cache_limit: int

    @staticmethod
    def to(repo: Repo, key: bytes | None) -> Access:
        return Access(
            location=repo.store.location,
            scope=repo.scope,
            config=repo.config.encode().hex(),
            key=key.hex() if key else None,
            environment=_store_settings() if repo.store.remote else {},
            cache=repo.host.cache.location,
            cache_limit=repo.host.cache.limit,
        )


class View(_Fields):
    """A FUSE mount to answer for: a snapshot's view, or a data layer. Or else only a tree's prefetch list."""

    directory: str
    folder: str
    namespace: int  # The mount namespace that has the directory.
    holder: str  # The key of a root that holds the snapshot.
    identity: str  # This and the placement are in hexadecimal.
    placement: str
    resumed_from: list[str]  # The keys of roots, for the history of reads.
    may_write_to_store: bool
    under_overlay: bool
    images: list[int]  # The nodes that can be written to.
    idmap: list[list[int]]
    outage_wait_ns: int
    role: Role = "view"
    salt: int = 0  # Of a data layer's node numbers.
    wants_base: bool = False  # The server is to make the snapshot's EROFS image meanwhile.
    backing: Sequence[tuple[int, int]] = ()  # Each node that is passed through, and the ID of its file.
    aliases: Sequence[tuple[str, str]] = ()  # Each one's alias in the data layer and its key, in hexadecimal.
    has_read_only: bool = False  # Some files of a writable mount are not among `images`.

    def located(self, repo: Repo) -> Located:
        identity, placement = map(bytes.fromhex, (self.identity, self.placement))
        snapshot = SnapshotRecord.decode(identity, placement, repo.protection, "the snapshot")
        return Located(snapshot=snapshot, holder=StoredRoot(key=self.holder))


class Drive(_Fields):
    """A mount whose lease is to be renewed, or which is to be saved now and then."""

    directory: str
    folder: str
    namespace: int  # The mount namespace that has the directory.
    name: str
    token: str | None
    save_every_ns: int | None


class Heir(_Fields):
    """A new snapshot, which is to get the prefetch list of the mount that it was saved from."""

    folder: str  # As in the view that keeps that list.
    root: str


class Orders(Value):
    """A view, a drive, an heir, or none: then they only bring the latest credentials for a repository."""

    access: Access
    given_ns: int  # On the host's monotonic clock.
    places: dict[str, list[int]]  # The device and inode of each path that the service must see too.
    files: list[str]  # What each of the descriptors that come with them is.
    view: View | None = None
    drive: Drive | None = None
    heir: Heir | None = None
    umask: int = 0o077  # The caller's, for what is written to a local repository on its behalf.
    counters: int | None = None  # For a saver: the descriptor of the service's, which it inherits.

    @staticmethod
    def now(
        access: Access, paths: Sequence[str], files: list[str], task: View | Drive | Heir | None
    ) -> Orders:
        places = {path: [(status := os.stat(path)).st_dev, status.st_ino] for path in paths}
        return Orders(
            access=access,
            given_ns=time.monotonic_ns(),
            places=places,
            files=files,
            umask=system.umask(),
            view=task if isinstance(task, View) else None,
            drive=task if isinstance(task, Drive) else None,
            heir=task if isinstance(task, Heir) else None,
        )

    def to_file(self) -> int:
        """Write them to a new memory file, which the caller closes."""
        return _json_file("vhs-orders", self)

    @staticmethod
    def from_file(file: int) -> Orders:
        fields = _json_in(file)
        return Orders(
            access=Access.of(fields["access"]),
            given_ns=fields["given_ns"],
            places=fields["places"],
            files=fields["files"],
            umask=fields.get("umask", 0o077),
            counters=fields.get("counters"),
            view=fields["view"] and View.of(fields["view"]),
            drive=fields["drive"] and Drive.of(fields["drive"]),
            heir=Heir.of(fields["heir"]) if fields.get("heir") else None,
        )
