"""The `Store` protocol: all that vhs needs from a place that keeps objects.

A new store subclasses `Store`, joins `location.URL_STORES`, and passes tests/store/test_conformance.py.
"""

# Annotations are not postponed here: `NamedTuple` would compile each, at a cost to every command.
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol


class Versioned(NamedTuple):
    """An object's bytes, and the opaque token that `swap` compares."""

    data: bytes
    version: str


class ObjectInfo(NamedTuple):
    key: str
    size: int
    modified: float  # Seconds since 1970 on the store's clock; only ever a hint.


class Cache(Protocol):
    """Small files that the processes of one host share, and may lose at any time."""

    def read(self, name: str) -> memoryview | None: ...

    def write(self, name: str, parts: Sequence[bytes]) -> None: ...


class Store(Protocol):
    """Objects by key. Any number of threads, processes and hosts may call any method at once.

    Keys are ASCII paths such as `packs/ab/ab12...`, and no key is also a folder of another. A store applies
    the limits in `keys.py`. That leaves it the names that start with a dot, which `list` must hide.

    A change is atomic. Once it returns it is durable, and every later read and listing shows it.

    A store retries what is worth retrying, and raises only `VhsError`: mostly `StoreUnavailableError`,
    `AccessDeniedError` or `NoSpaceError`; `NotFoundError` for a missing bucket or folder; `DamagedError` if
    what is at a key is no object, or too large. A change that fails may still take effect, even later.
    A place that turns out to ignore conditions can be read, but every change is an `UnsupportedError`.
    A request that may hang runs under `cancellation.abandonable`, so that Ctrl-C does not wait for it.
    """

    location: str  # The absolute path or URL, which `open_store` takes. Messages show it: it holds no secret.
    # Whether requests are slow enough to be worth merging, overlapping and caching. If not, callers take
    # `location` for a path on this host.
    remote: bool

    @property
    def identity(self) -> str:
        """What tells this place from any other, however it is reached. It keys the host's caches."""
        return self.location

    def read(self, key: str) -> Versioned | None:
        """Return a whole object and the version that it has, or None if there is none."""

    def read_range(self, key: str, start: int, length: int) -> bytes | None:
        """Return `length` (> 0) bytes from `start`, fewer only where the object ends; None if missing.

        A negative `start` counts from the end, and is clamped to the object's first byte.
        """

    def put(self, key: str, parts: Sequence[bytes]) -> None:
        """Write the joined parts. The caller may repeat this, but never gives one key two contents."""

    def swap(self, key: str, data: bytes, expected: str | None) -> str | None:
        """Write only if the object is at version `expected`, or is absent when that is None.

        Return the new version, or None if the condition failed. `data` always holds a fresh nonce,
        so a store that lost a reply can read the object back to learn that it won. If another
        writer has replaced it by then the answer is None, so callers that get None look for their
        own effect in what they read next. A store that keeps refusing a condition that holds raises
        `StoreUnavailableError`, so callers may try again for as long as they get None.
        """

    def remove(self, key: str, expected: str) -> bool | None:
        """Delete only if the object is at version `expected`. Return whether it is now gone.

        Return None, having done nothing, unless this store can do so atomically, and a stale swap cannot
        bring the object back. Callers then swap in a tombstone, so it is safe always to return None.
        """

    def delete(self, keys: Iterable[str]) -> None:
        """Delete unconditionally, in any order. A missing key is no error.

        The caller never deletes a key that somebody may `swap`: on some stores a stale swap would revive it.
        """

    def list(self, prefix: str, after: str = "") -> Iterator[ObjectInfo]:
        """Lazily yield the objects whose keys start with `prefix` and sort after `after`, in byte order.

        Raise rather than end early, since gc deletes whatever no listed root needs. A `remote` store must
        not miss an object that is being replaced. File systems can, so gc lists the others twice.
        """

    def is_empty(self, but_for: str) -> bool:
        """Say whether the place holds nothing, vhs's or not, but the store's own files and one key."""
        return all(item.key == but_for for item in self.list(""))

    def prepare(self) -> None:
        """Make the place ready for a new repository, or raise `UnsupportedError` if it cannot be safe.

        It may be called again, by several creators at once, and leaves any objects as they are.
        """

    def sweep(self, older_than: float) -> int:
        """Delete what interrupted writes left, if over `older_than` seconds old. Return the bytes freed."""

    def use_cache(self, cache: Cache) -> None:
        """Keep in `cache` what is costly to find out about the place. Optional."""
        return

    def expect_writes(self) -> None:
        """Begin in the background whatever the first write would have to wait for. Optional."""
        return

    def close(self) -> None:
        """Release connections and threads. It may be called again. Optional."""
        return
