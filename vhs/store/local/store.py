"""A store in a folder. Every CLI call loads this package, so it imports nothing slow."""

from __future__ import annotations

import errno
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

from xxhash import xxh3_128_hexdigest

from vhs.errors import (
    AccessDeniedError,
    DamagedError,
    NoSpaceError,
    NotFoundError,
    StoreUnavailableError,
    UnsupportedError,
    UsageError,
    VhsError,
)
from vhs.runtime import counters
from vhs.runtime.messages import printable
from vhs.store.keys import check_key, check_length, is_component
from vhs.store.local.files import open_object, read_bytes
from vhs.store.local.folders import (
    closing_fd,
    is_bookkeeping,
    list_folder,
    make_root,
    open_folder,
    sweep_folder,
    sync_folder,
)
from vhs.store.local.owner import advice_on_owner, other_owner
from vhs.store.local.reserve import NO_SPACE, Reserve
from vhs.store.local.swaps import NOT_A_FILE, publish, unlink, unlink_if_unchanged
from vhs.store.protocol import ObjectInfo, Store, Versioned

_WRITE_ATTEMPTS = 4


class LocalStore(Store):
    """Objects as one file each. It keeps no descriptor and no state between calls, so threads share nothing.

    A version is a hash of the content, which the nonce in every swap makes unique. Something other than
    a regular file in an object's place is a `DamagedError`.
    """

    remote = False

    def __init__(self, path: str | os.PathLike[str]) -> None:
        path = os.fspath(path)
        if not path or "\0" in path:
            raise UsageError(f"{path!r} is not a path for a repository")
        self.location = os.path.abspath(path)
        self._reserve = Reserve(self.location)

    @property
    def identity(self) -> str:
        return os.path.realpath(self.location)

    def read(self, key: str) -> Versioned | None:
        data = self._read(key, 0, None)
        return None if data is None else Versioned(data, xxh3_128_hexdigest(data))

    def read_range(self, key: str, start: int, length: int) -> bytes | None:
        check_length(length)
        return self._read(key, start, length)

    def put(self, key: str, parts: Sequence[bytes]) -> None:
        folders, name = _split(key)
        try:
            self._reserve.build()  # Space that a swap released is not for new data.
            self._write(folders, name, parts, conditional=False, expected=None)
        except OSError as error:
            raise self._explain(error, "write", key) from error

    def swap(self, key: str, data: bytes, expected: str | None) -> str | None:
        folders, name = _split(key)
        try:
            written = self._write(folders, name, [data], conditional=True, expected=expected)
        except OSError as error:
            raise self._explain(error, "write", key) from error
        return xxh3_128_hexdigest(data) if written else None

    def remove(self, key: str, expected: str) -> bool | None:
        folders, name = _split(key)
        try:
            with closing_fd(open_folder(self.location, folders)) as folder:
                if not unlink_if_unchanged(folder, name, expected):
                    return False
                os.fsync(folder)
        except FileNotFoundError:
            pass
        except OSError as error:
            raise self._explain(error, "delete", key) from error
        return True

    def delete(self, keys: Iterable[str]) -> None:
        names_by_folder: dict[tuple[str, ...], set[str]] = {}
        for key in keys:
            folders, name = _split(key)
            names_by_folder.setdefault(folders, set()).add(name)
        for folders, names in names_by_folder.items():
            self._delete_in(folders, names)
        if names_by_folder:
            self._reserve.build_if_room()

    def list(self, prefix: str, after: str = "") -> Iterator[ObjectInfo]:
        *folders, last = prefix.split("/")
        if not all(map(is_component, folders)):
            return
        try:
            try:
                folder = open_folder(self.location, folders)
            except FileNotFoundError:
                return
            with closing_fd(folder):
                yield from list_folder(folder, prefix.removesuffix(last), prefix, after)
        except OSError as error:
            raise self._explain(error, "list", prefix) from error

    def is_empty(self, but_for: str) -> bool:
        if not os.path.isdir(self.location):
            return super().is_empty(but_for)
        try:  # `list` would pass over empty folders and names that are not keys.
            return all(name == but_for or is_bookkeeping(name) for name in os.listdir(self.location))
        except OSError as error:
            raise AccessDeniedError(f"cannot list {printable(self.location)}: {error.strerror}") from error

    def prepare(self) -> None:
        try:
            make_root(self.location)
            self._reserve.build()
        except OSError as error:
            raise self._explain(error, "create", "") from error

    def sweep(self, older_than: float) -> int:
        try:
            with closing_fd(open_folder(self.location, ())) as root:
                freed = sweep_folder(root, time.time() - older_than)
        except FileNotFoundError:
            return 0
        except OSError as error:
            raise self._explain(error, "sweep", "") from error
        self._reserve.build_if_room()
        return freed

    def _read(self, key: str, start: int, length: int | None) -> bytes | None:
        folders, name = _split(key)
        try:
            with closing_fd(open_folder(self.location, folders)) as folder:
                file, status = open_object(folder, name)
            with closing_fd(file):
                if start < 0:
                    start = max(0, status.st_size + start)
                available = status.st_size - start
                return read_bytes(file, start, available if length is None else min(length, available))
        except FileNotFoundError:
            return None
        except OSError as error:
            raise self._explain(error, "read", key) from error

    def _write(
        self,
        folders: Sequence[str],
        name: str,
        parts: Sequence[bytes],
        *,
        conditional: bool,
        expected: str | None,
    ) -> bool:
        """Publish a file durably. Return False if the condition failed."""
        owner = other_owner(self.location)
        attempts_left = _WRITE_ATTEMPTS
        while True:
            attempts_left -= 1
            folder = None
            try:
                folder = open_folder(self.location, folders, create=expected is None, owner=owner)
                if not publish(folder, name, parts, conditional, expected, owner):
                    return False
            except OSError as error:
                if error.errno == errno.ENOENT and folder is None and expected is not None:
                    return False
                # ENOENT is a sweep that took the empty folder, or the temporary file of a paused writer.
                if attempts_left and conditional and error.errno in NO_SPACE:
                    self._reserve.release()
                elif not attempts_left or error.errno != errno.ENOENT:
                    raise
            else:
                # Outside the retry: the write is visible by now, and a second try would report a conflict.
                sync_folder(folder, len(folders), owner)
                return True
            finally:
                if folder is not None:
                    os.close(folder)

    def _delete_in(self, folders: Sequence[str], names: Iterable[str]) -> None:
        name = ""
        try:
            with closing_fd(open_folder(self.location, folders)) as folder:
                for name in names:
                    unlink(folder, name)
                os.fsync(folder)
        except FileNotFoundError:
            pass
        except OSError as error:
            raise self._explain(error, "delete", "/".join((*folders, name))) from error

    def _explain(self, error: OSError, action: str, key: str) -> VhsError:
        counters.count(counters.STORE_ERRORS)
        what = f"cannot {action} {os.path.join(self.location, key) if key else self.location}"
        code = error.errno
        if code in NO_SPACE:
            return NoSpaceError(f"{what}: {error.strerror}; free some space, or forget snapshots and run gc")
        if code in (errno.EACCES, errno.EPERM, errno.EROFS):
            advice = advice_on_owner(self.location, key) if code == errno.EACCES else ""
            return AccessDeniedError(f"{what}: {error.strerror}{advice}")
        if code == errno.ENOENT:
            return NotFoundError(f"{what}: the repository's folder does not exist")
        if code in (errno.ENOTDIR, errno.EEXIST):
            if not os.path.isdir(self.location):
                return UsageError(f"{self.location} is not a folder, so it cannot hold a repository")
            return DamagedError(f"{what}: a file or a link stands where a folder belongs")
        if code in NOT_A_FILE:
            return DamagedError(f"{what}: it is not a regular file")
        if code == errno.EOVERFLOW:
            return DamagedError(f"{what}: it is far larger than any object that vhs writes")
        if code in (errno.EOPNOTSUPP, errno.ENOLCK):
            return UnsupportedError(f"{what}: a repository needs a file system with hard links and flock")
        return StoreUnavailableError(f"{what}: {error.strerror}")


@lru_cache(256)  # A mount reads the same packs over and over.
def _split(key: str) -> tuple[tuple[str, ...], str]:
    check_key(key)
    *folders, name = key.split("/")
    return tuple(folders), name
