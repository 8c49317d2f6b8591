"""The cache's folder: private to its user, bounded in bytes, and shared by any number of processes."""

from __future__ import annotations

import fcntl
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from xxhash import xxh3_64, xxh3_64_intdigest

from vhs.arguments.checks import parse_size
from vhs.arguments.host_paths import configured_folder, host_path
from vhs.runtime.folders import make_folders
from vhs.runtime.messages import printable, warn

DEFAULT_LIMIT = 10 << 30

_OWN_FOLDER = "v1"  # Nothing else in the folder that the user named is ever read, counted or deleted.
_LEDGER = "ledger"
_LOCK_SUFFIX = ".lock"
_LOCK_WAIT_SECONDS = 2.0
_CHECKSUM_SIZE = 8
_BLOCK = 4096


def footprint(size: int) -> int:
    return -(-size // _BLOCK) * _BLOCK


def footprint_of(status: os.stat_result) -> int:
    """The disk space that a file takes, which leaves out an image's holes."""
    return footprint(min(status.st_size, status.st_blocks * 512))


class CacheFolder:
    """The cache's files, by relative path. No method raises for a cache that is missing, full or broken.

    The ledger holds the bytes in use, so that the folder is only scanned when something must go. Files are
    counted after they are written and deleted under its lock, so a scan beside either can only make it too
    high. A file's mtime is when it was last used.
    """

    def __init__(self, location: str, limit: int = DEFAULT_LIMIT) -> None:
        self.location = os.path.abspath(location)
        self.path = os.path.join(self.location, _OWN_FOLDER)
        self.limit = limit
        self._private: bool | None = None

    @staticmethod
    def configured(
        location: str | os.PathLike[str] | None = None, size: int | str | None = None
    ) -> CacheFolder:
        """The cache as the arguments say, else the environment, else the defaults."""
        if location:
            folder = host_path(location)
        else:
            folder = configured_folder("VHS_CACHE_DIR", "XDG_CACHE_HOME", "~/.cache")
        if size is not None:
            return CacheFolder(folder, parse_size(size, "the cache's size"))
        size = os.environ.get("VHS_CACHE_SIZE") or DEFAULT_LIMIT
        return CacheFolder(folder, parse_size(size, "VHS_CACHE_SIZE"))

    def ensure(self) -> bool:
        """Make the folder if need be, and say whether it can be used."""
        try:
            try:
                status = os.stat(self.path)
            except FileNotFoundError:
                make_folders(self.location, 0o700)
                make_folders(self.path, 0o700)
                status = os.stat(self.path)
            # Whoever can write here can make a save skip a changed file.
            problem = "it belongs to another user" if status.st_uid != os.geteuid() else None
            if not problem and status.st_mode & 0o077:
                os.chmod(self.path, 0o700)
        except OSError as error:
            problem = error.strerror
        if problem and self._private is not False:
            warn(f"cannot use the cache in {printable(self.location)} ({problem}); set VHS_CACHE_DIR")
        self._private = not problem
        return self._private

    def open(self, name: str, flags: int = os.O_RDONLY) -> int:
        """Open a file as `os.open` does, making folders for a new one. This method does raise `OSError`."""
        if not (self._private or self.ensure()):
            raise PermissionError(self.path)
        path = f"{self.path}/{name}"
        flags |= os.O_NOFOLLOW | os.O_NONBLOCK
        try:
            return os.open(path, flags, 0o600)
        except FileNotFoundError:
            if not (flags & os.O_CREAT and self.ensure()):
                raise
        make_folders(os.path.dirname(path), 0o700)
        return os.open(path, flags, 0o600)

    def read(self, name: str) -> memoryview | None:
        """What `write` stored under this name, if it is still whole."""
        with suppress(OSError):
            return self.load(name)
        return None

    def load(self, name: str) -> memoryview | None:
        """Do as `read` does, but raise `OSError` if the file cannot be read. None means damage."""
        file = self.open(name)
        try:
            data = memoryview(os.pread(file, os.fstat(file).st_size, 0))
            os.utime(file)
        finally:
            os.close(file)
        body = data[:-_CHECKSUM_SIZE]
        if xxh3_64(body, xxh3_64_intdigest(name.encode())).digest() == data[-_CHECKSUM_SIZE:]:
            return body
        return None

    def write(self, name: str, parts: Sequence[bytes | memoryview]) -> None:
        self.write_many([(name, parts)])

    def write_many(self, files: Sequence[tuple[str, Sequence[bytes | memoryview]]]) -> None:
        size = sum(footprint(sum(map(len, parts)) + _CHECKSUM_SIZE) for _, parts in files)
        if not files or size > self.limit:
            return
        # No temporary name: a reader that meets half a file sees a wrong checksum, which is a miss.
        names = [name for name, _ in files]
        self.delete(*names)
        if not self.account(sum(self._create(name, parts) for name, parts in files)):
            for name in names:
                self._unlink(name)

    def _create(self, name: str, parts: Sequence[bytes | memoryview]) -> int:
        checksum = xxh3_64(seed=xxh3_64_intdigest(name.encode()))
        for part in parts:
            checksum.update(part)
        try:
            file = self.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL)
        except OSError:
            return 0
        with suppress(OSError):
            os.writev(file, [*parts, checksum.digest()])
        os.close(file)
        return footprint(sum(map(len, parts)) + _CHECKSUM_SIZE)

    def delete(self, *names: str) -> None:
        if present := [name for name in names if os.path.lexists(f"{self.path}/{name}")]:
            with self.locked(_LEDGER) as ledger:
                self._record(ledger, -sum(map(self._unlink, present)))

    def _unlink(self, name: str) -> int:
        path = f"{self.path}/{name}"
        try:
            size = footprint_of(os.lstat(path))
            os.unlink(path)
        except OSError:
            return 0
        return size

    @contextmanager
    def locked(self, name: str) -> Iterator[int | None]:
        """Hold a lock file, yielding its descriptor; or None, rather than wait long for a stopped process."""
        file = None
        with suppress(OSError):
            file = self.open(name + _LOCK_SUFFIX, os.O_RDWR | os.O_CREAT)
        try:
            yield file if file is not None and _lock(file) else None
        finally:
            if file is not None:
                with suppress(OSError):
                    fcntl.flock(file, fcntl.LOCK_UN)  # A forked child may share the descriptor.
                os.close(file)

    def account(self, added: int) -> bool:
        """Record bytes that have been written, and evict if need be. False means: delete them again."""
        if added > self.limit:
            return False
        with self.locked(_LEDGER) as ledger:
            return self._record(ledger, added)

    def _record(self, ledger: int | None, change: int) -> bool:
        if ledger is None:
            return False
        try:
            record = os.pread(ledger, 16, 0)
            used = int.from_bytes(record[:8], "little") + change
            if xxh3_64(record[:8]).digest() != record[8:] or (change > 0 and used > self.limit):
                used = self._evict()
            number = max(0, used).to_bytes(8, "little")
            os.pwrite(ledger, number + xxh3_64(number).digest(), 0)
        except OSError:
            return False
        return True

    def files(self) -> Iterator[tuple[int, int, str]]:
        """Yield the time of last use, the disk footprint and the name of each file."""
        for folder, _, names in os.walk(self.path):
            for name in names:
                with suppress(OSError):
                    if not name.endswith(_LOCK_SUFFIX):
                        status = os.lstat(path := f"{folder}/{name}")
                        yield status.st_mtime_ns, footprint_of(status), path[len(self.path) + 1 :]

    def clear(self) -> int:
        """Delete everything, and return the bytes that it took."""
        freed = sum(self._unlink(name) for _, _, name in self.files())
        self._unlink(_LEDGER + _LOCK_SUFFIX)
        return freed

    def _evict(self) -> int:
        files = sorted(self.files(), reverse=True)
        used = sum(size for _, size, _ in files)
        if used > self.limit:
            while files and used > self.limit * 9 // 10:  # More than is needed goes, so that scans are rare.
                _, size, name = files.pop()
                self._unlink(name)
                used -= size
        return used


def _lock(file: int) -> bool:
    deadline = time.monotonic() + _LOCK_WAIT_SECONDS
    pause = 0.0001
    while time.monotonic() < deadline:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(pause := min(pause * 2, 0.02))
        except OSError:
            break
        else:
            return True
    return False
