"""The files and streams whose bytes an edit puts into a snapshot."""

from __future__ import annotations

import io
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import BinaryIO

from vhs.arguments.host_paths import AnyPath, explaining_input, host_path
from vhs.errors import SourceChangedError, SourceError, StoreUnavailableError, UsageError
from vhs.runtime.messages import printable

_FILE_MODE = 0o644
_READ_AT_ONCE = 64 << 10


class NewFile:
    """The bytes for one path: all that is left in a stream, which an attempt reads from one thread.

    A stream that can seek may serve several, since each finds its own place in it.
    """

    def __init__(self, stream: BinaryIO, name: str, mode: int = _FILE_MODE) -> None:
        self.stream, self._name, self.mode = stream, name, mode
        self.bytes_read = 0
        self.size: int | None = None  # Known only if it can be read again.
        with self._explaining():
            self._version = self._version_now()
            if stream.seekable():
                self._start = stream.tell()
                self.size = max(0, stream.seek(0, os.SEEK_END) - self._start)
                stream.seek(self._start)

    def rewind(self) -> None:
        if self.size is None and self.bytes_read:
            raise StoreUnavailableError(
                "gc deleted data that this edit needed before it could commit, and a stream cannot be "
                "read twice; nothing was saved, so send it again"
            )
        self.bytes_read = 0

    def read(self, count: int) -> bytes:
        """Read `count` bytes, or fewer at the end."""
        blocks = []
        with self._explaining():
            if self.size is not None and not self.bytes_read:
                if self._version_now() != self._version:
                    raise SourceChangedError(f"{self._name} has changed since it was put; nothing was saved")
                self.stream.seek(self._start)
            while count and (block := self.stream.read(count)):
                blocks.append(block)
                count -= len(block)
                self.bytes_read += len(block)
        return b"".join(blocks)

    def _version_now(self) -> tuple[int, int] | None:
        if not isinstance(self.stream, io.BufferedReader) or not isinstance(self.stream.raw, io.FileIO):
            return None
        status = os.fstat(self.stream.fileno())
        return (status.st_size, status.st_mtime_ns) if stat.S_ISREG(status.st_mode) else None

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise SourceError(f"cannot read {self._name}: {error.strerror or error}") from error
        except ValueError as error:
            if self.stream.closed:
                raise UsageError("a file that is put must stay open until the edit is saved") from error
            raise


def open_new_file(source: AnyPath | BinaryIO, stack: ExitStack) -> NewFile:
    """Open a path until `stack` closes, or borrow a stream."""
    if not isinstance(source, str | bytes | os.PathLike):
        if isinstance(source, io.TextIOBase) or not hasattr(source, "read"):
            raise UsageError(
                f"put takes paths, and files that are open for binary reading, not {type(source).__name__}"
            )
        return NewFile(source, "the input")
    with explaining_input("put", path := host_path(source)):
        file = stack.enter_context(open(path, "rb"))  # noqa: SIM115
        if not stat.S_ISREG(mode := os.fstat(file.fileno()).st_mode):
            return NewFile(file, printable(path))
        # This spares a descriptor, and suits the files of /proc, which do not know their size.
        if os.fstat(file.fileno()).st_size <= _READ_AT_ONCE:
            with file:
                return NewFile(io.BytesIO(file.read()), printable(path), mode & 0o777)
    return NewFile(file, printable(path), mode & 0o777)
