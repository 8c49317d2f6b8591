"""Opening and closing a repository, and counting the calls that use it."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Self

from vhs.arguments.checks import whole_number
from vhs.cache.folder import CacheFolder
from vhs.catalog import bootstrap
from vhs.catalog.key_file import KeyChoice, chosen_file, chosen_key
from vhs.catalog.refs import check_ref
from vhs.context import Context
from vhs.errors import UsageError
from vhs.results import Snapshot
from vhs.runtime.cancellation import cancel_scope
from vhs.runtime.job import Progress, ambient_cancel
from vhs.runtime.messages import note, printable
from vhs.runtime.spill import spilling_into
from vhs.runtime.stray_errors import explain_stray, is_our_own
from vhs.store import Store, open_store

Ref = str | Snapshot
Location = str | os.PathLike[str]
OnProgress = Callable[[Progress], object] | None

_MAX_THREADS = 256


def ref_text(ref: Ref) -> str:
    return check_ref(ref.id if isinstance(ref, Snapshot) else ref)


def _store_at(location: Location | None) -> Store:
    return open_store(bootstrap.default_location() if location is None else os.fspath(location))


class RepositoryBase:
    def __init__(
        self, store: Store, create: bool, threads: int | None, cache: CacheFolder, key: bytes | None = None
    ) -> None:
        """Not public: use `open`. This touches nothing until the first call."""
        self._store = store
        self._create = create
        self._threads = (
            None if threads is None else whole_number(threads, "the number of threads", 1, _MAX_THREADS)
        )
        self._cache = cache
        self._key = key
        self._key_file: str | None = None
        self._state = threading.Condition()  # Guards all that follows.
        self._context: Context | None = None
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
        key_file: Location | None = None,
        threads: int | None = None,
        cache_dir: Location | None = None,
        cache_size: int | str | None = None,
    ) -> Self:
        """Open a folder or `s3://bucket/prefix`; by default `VHS_REPO`, else `~/.local/share/vhs`.

        The key is `key` (32 bytes, or False for none), else in `key_file`, else in `VHS_KEY_FILE`. With
        one, a new repository is encrypted and a plain one is refused.
        """
        cache = CacheFolder.configured(cache_dir, cache_size)
        repository = cls._unopened(location, create, threads, cache, key, key_file)
        try:
            with repository._call():
                return repository
        except BaseException:
            repository.close()
            raise

    @classmethod
    def init(
        cls, location: Location | None = None, *, encrypt: bool = False, key_file: Location | None = None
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
        threads: int | None,
        cache: CacheFolder,
        key: KeyChoice = None,
        key_file: Location | None = None,
    ) -> Self:
        """For the CLI, so that a command with wrong arguments does not create a repository."""
        secret = chosen_key(key, key_file)
        repository = cls(_store_at(location), create, threads, cache, secret)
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
        (self._context or self._store).close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Repository({self.location!r})"

    @contextmanager
    def _call(self, cancel: threading.Event | None = None) -> Iterator[Context]:
        """`cancel` need only be given if the call's `Job` is not made first thing inside the block."""
        with cancel_scope(filter(None, (cancel, ambient_cancel.get()))), self._counted() as context:
            try:
                with spilling_into(context.cache.path):
                    yield context
            except OSError as error:
                if is_our_own(error):
                    raise explain_stray(error) from error
                raise

    @contextmanager
    def _counted(self) -> Iterator[Context]:
        with self._state:
            if self._closed:
                raise UsageError(f"the repository {printable(self.location)} has been closed")
            if self._context is None:
                self._context, self.created = bootstrap.open_context(
                    self._store, self._cache, self._threads, self._create, self._key
                )
                self._context.key_file = self._key_file
                if self.created:
                    kind = "an encrypted" if self.encrypted else "a"
                    note(f"created {kind} repository at {printable(self.location)}")
            self._calls += 1
        try:
            yield self._context
        finally:
            with self._state:
                self._calls -= 1
                self._state.notify_all()
