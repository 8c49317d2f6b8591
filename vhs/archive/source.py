"""The input of an import: a file, a folder, or a stream that can be read only once."""

from __future__ import annotations

import io
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import BinaryIO

from vhs.archive.streams import BLOCK_SIZE, RangeReader, Reader
from vhs.arguments.host_paths import AnyPath, explaining_input, host_path
from vhs.errors import SourceError, UsageError
from vhs.runtime.messages import printable


class Source:
    """An archive: a `folder`, the `size` bytes of a `file` from `start`, or else a stream."""

    def __init__(self, name: str, stream: BinaryIO | None = None, folder: bytes | None = None) -> None:
        self.name = name  # For messages.
        self.path: str | None = None  # Absolute, if it may be opened again.
        self.folder = folder
        self.file: int | None = None
        self.start = 0
        self.size: int | None = None
        self.bytes_read = 0
        self._stream = Reader(self.counted(_blocks_of(stream)) if stream else ())
        # Other kinds of object, such as `GzipFile`, have a descriptor whose bytes are not theirs.
        raw = stream.raw if isinstance(stream, io.BufferedReader | io.BufferedRandom) else stream
        if stream and isinstance(raw, io.FileIO) and stat.S_ISREG(os.fstat(raw.fileno()).st_mode):
            stream.flush()
            self.file, self.start = raw.fileno(), stream.tell()
            self.size = max(0, os.fstat(self.file).st_size - self.start)
        elif folder is not None:
            self.size = 0  # Grows with the layers that are chosen.

    @property
    def is_stream(self) -> bool:
        return self.size is None

    def reader(self) -> Reader:
        """Return a reader of a file from its start, or of a stream from where it is."""
        if self.file is None:
            return self._stream
        return Reader(self.counted(RangeReader(self.file, self.start, self.size or 0).rest()))

    def peek(self, count: int) -> bytes:
        return self._stream.peek(count) if self.file is None else os.pread(self.file, count, self.start)

    def counted(self, blocks: Iterable[bytes]) -> Iterator[bytes]:
        for block in blocks:
            self.bytes_read += len(block)
            yield block


def _blocks_of(stream: BinaryIO) -> Iterator[bytes]:
    while block := stream.read(BLOCK_SIZE):
        yield block


@contextmanager
def open_source(given: AnyPath | BinaryIO) -> Iterator[Source]:
    if not isinstance(given, str | bytes | os.PathLike):
        if isinstance(given, io.TextIOBase) or not hasattr(given, "read"):
            raise UsageError(f"an archive is a path or a file that is open for binary reading, not {given!r}")
        yield Source("the input", given)
        return
    path = os.fsencode(host_path(given))
    with explaining_input("import", path):
        file = None if stat.S_ISDIR(os.stat(path).st_mode) else open(path, "rb")  # noqa: SIM115
    if file is None:
        source = Source(printable(path), folder=path)
        source.path = os.fsdecode(os.path.realpath(path))
        yield source
        return
    with file:
        try:
            source = Source(printable(path), file)
        except OSError as error:
            raise SourceError(f"cannot read {printable(path)}: {error.strerror}") from error
        source.path = None if source.is_stream else os.fsdecode(os.path.realpath(path))
        yield source
