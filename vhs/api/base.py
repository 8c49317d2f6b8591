"""The base of `Repository`: it opens, closes, and counts the calls that use it."""

from __future__ import annotations

import errno
import os
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Annotated, Self, TypeAlias

from vhs.cache.folder import CacheFolder
from vhs.catalog import bootstrap
from vhs.catalog.key_file import KeyChoice, KeyPath, chosen_file, chosen_key
from vhs.catalog.refs import check_ref
from vhs.context import Call, Host, Repo
from vhs.errors import NoSpaceError, UsageError, VhsError
from vhs.results import Snapshot
from vhs.runtime.cancellation import cancel_scope, held
from vhs.runtime.job import OnProgress, ambient_cancel
from vhs.runtime.messages import note, printable
from vhs.runtime.spill import spilling_into
from vhs.store import Store, open_store

Ref = str | Snapshot
Location: TypeAlias = Annotated[str | os.PathLike[str], "An absolute path, or s3://bucket/prefix."]


def ref_text(ref: Ref) -> str:
    return check_ref(ref.id if isinstance(ref, Snapshot) else ref)


def _store_at(location: Location | None) -> Store:
    return open_store(bootstrap.default_location() if location is None else os.fspath(location))


def _as_vhs_error(error: OSError) -> VhsError:
    what = printable(error.filename) if isinstance(error.filename, str | bytes) else "an open file"
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return NoSpaceError(f"cannot use {what}: {error.strerror}; free some space, and try again")
    return VhsError(f"cannot use {what}: {error.strerror}; check this host's disks and limits, and try again")


class RepositoryBase:
    def __init__(self, store: Store, create: bool, host: Host, key: bytes | None = None) -> None:
        """Wrap a store, which is not touched until the first call. Not public: use `open`."""
        self._store = store
        self._create = create
        self._host = host
        host.join(self)
        self._key = key
        self._key_file: str | None = None
        self._state = threading.Condition()  # Guards all that follows.
        self._repo: Repo | None = None
        self._calls = 0
        self._closed = False
        self.created = False
        """Whether opening made this repository."""

    @classmethod
    def open(
        cls,
        location: Location | None = None,
        *,
        create: bool = False,
        key: KeyChoice = None,
        key_file: KeyPath | None = None,
        threads: int | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
        cache_size: int | str | None = None,
    ) -> Self:
        """Open a folder or `s3://bucket/prefix`; by default `VHS_REPO`, else `~/.local/share/vhs`.

        The key is `key` (32 bytes, or False for none), else in `key_file`, else in `VHS_KEY_FILE`. With
        one, a new repository is encrypted and a plain one is refused.
        """
        host = Host(CacheFolder.configured(cache_dir, cache_size), threads)
        repository = cls._unopened(location, create, host, key, key_file)
        try:
            with repository._call():
                return repository
        except BaseException:
            repository.close()
            raise

    @classmethod
    def init(
        cls, location: Location | None = None, *, encrypt: bool = False, key_file: KeyPath | None = None
    ) -> Self:
        """Make a repository, unless there is one already, and open it.

        `encrypt` insists on a key, and writes a new one if `key_file`, or else `VHS_KEY_FILE`, is missing.
        """
        if encrypt:
            path = chosen_file(None, key_file)
            if path is None:
                raise UsageError("to encrypt, set VHS_KEY_FILE to where the key is, or is to be written")
            with closing(_store_at(location)) as store:
                bootstrap.provide_key_file(store, path)
        return cls.open(location, create=True, key_file=key_file)

    @classmethod
    def _unopened(
        cls,
        location: Location | None,
        create: bool,
        host: Host,
        key: KeyChoice = None,
        key_file: KeyPath | None = None,
    ) -> Self:
        """Make a repository that opens at its first call, so that wrong arguments create nothing."""
        secret = chosen_key(key, key_file)
        repository = cls(_store_at(location), create, host, secret)
        if path := chosen_file(key, key_file):
            repository._key_file = os.path.abspath(path)
        return repository

    @property
    def location(self) -> str:
        return self._store.location

    @property
    def encrypted(self) -> bool:
        return self._key is not None

    def close(self) -> None:
        """Wait for running calls, then release threads and connections."""
        with self._state:
            self._closed = True
            self._state.wait_for(lambda: not self._calls)
        self._host.leave(self)
        (self._repo or self._store).close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Repository({self.location!r})"

    @contextmanager
    def _call(self, progress: OnProgress = None, cancel: threading.Event | None = None) -> Iterator[Call]:
        """Run a block as one call, in which a system call that fails unforeseen still raises `VhsError`."""
        with cancel_scope(filter(None, (cancel, ambient_cancel.get()))), self._counted() as repo:
            call = Call(repo, progress, cancel)
            try:
                with spilling_into(self._host.cache.path):
                    yield call
            except OSError as error:
                # A timeout is how a caller's signal handler stops a call.
                if error is call.caller.error or error.errno in (None, errno.EPIPE, errno.ETIMEDOUT):
                    raise
                raise _as_vhs_error(error) from error

    @contextmanager
    def _counted(self) -> Iterator[Repo]:
        with self._state if self._repo else held(self._state):
            if self._closed:
                raise UsageError(f"the repository {printable(self.location)} has been closed")
            if self._repo is None:
                self._repo, self.created = bootstrap.open_repo(
                    self._host, self._store, self._create, self._key
                )
                self._repo.own.key_file = self._key_file
                if self.created:
                    kind = "an encrypted" if self.encrypted else "a"
                    note(f"created {kind} repository at {printable(self.location)}")
            self._calls += 1
        try:
            yield self._repo
        finally:
            with self._state:
                self._calls -= 1
                self._state.notify_all()
