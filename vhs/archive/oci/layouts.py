"""Layouts: an image's files in a folder, in a tar file or in a stream."""

from __future__ import annotations

import os
import re
import stat
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Protocol

from vhs.archive.limits import Limits
from vhs.archive.member import Member, shown
from vhs.archive.oci.layer import Layer, Wanted, read_layer
from vhs.archive.source import Source
from vhs.archive.streams import BadArchiveError, RangeReader, Reader
from vhs.archive.tar.header import BLOCK, is_header
from vhs.archive.tar.macos import is_finder_file
from vhs.archive.tar.reader import TarReader
from vhs.save.intake import Intake

MAX_DOCUMENT = 4 << 20

_MAX_HELD_DOCUMENTS = 64 << 20
_LOOK_AHEAD = MAX_DOCUMENT + (1 << 20)
_BLOB = re.compile(
    rb"blobs/sha(256|512)/[0-9a-f]{64,128}|sha256:[0-9a-f]{64}"
    rb"|[0-9a-f]{64}(\.json|\.tar|\.tar\.gz|/VERSION|/json|/layer\.tar)"
)
_INDEXES = (b"oci-layout", b"index.json", b"manifest.json", b"repositories")


def starts_like_image(reader: Reader, limits: Limits) -> bool:
    """Tell whether a tar stream has a blob before any file that an image would not have. Consume nothing."""
    head = Reader([reader.peek(_LOOK_AHEAD)])
    try:
        files = (member.path for member in TarReader(head, limits) if member.has_data)
        first = next((path for path in files if path not in _INDEXES and not is_finder_file(path)), None)
    except BadArchiveError:
        return False
    return bool(first and _BLOB.fullmatch(first))


class Layout(Protocol):
    def size_of(self, path: bytes) -> int | None:
        """Return a file's size, or None if there is no such file."""

    def document(self, path: bytes) -> bytes:
        """Read a file that is there and is no larger than `MAX_DOCUMENT`."""

    def layer(self, path: bytes, algorithms: tuple[str, str], wanted: Wanted) -> Layer:
        """Read a file that is there as a layer. More of its data may be stored than is wanted."""


class _Seekable(ABC):
    def __init__(self, source: Source, intake: Intake | None, limits: Limits) -> None:
        self._source = source
        self._intake = intake
        self._limits = limits

    @abstractmethod
    def blocks(self, path: bytes) -> Iterator[bytes]: ...

    def document(self, path: bytes) -> bytes:
        return Reader(self._source.counted(self.blocks(path))).peek(MAX_DOCUMENT)

    def layer(self, path: bytes, algorithms: tuple[str, str], wanted: Wanted) -> Layer:
        assert self._intake, "it was opened only for its blobs"
        blocks = self._source.counted(self.blocks(path))
        return read_layer(blocks, algorithms, wanted, self._intake, self._limits)


class FolderLayout(_Seekable):
    def __init__(self, source: Source, intake: Intake | None, limits: Limits) -> None:
        super().__init__(source, intake, limits)
        self._top = os.path.realpath(source.folder or b".")
        self._read: set[bytes] = set()
        source.size = 0

    def _host_path(self, path: bytes) -> bytes:
        resolved = os.path.realpath(os.path.join(self._top, path))
        if os.path.commonpath([self._top, resolved]) != self._top:
            raise BadArchiveError(f"{shown(path)} is a symlink that leads outside it")
        return resolved

    def size_of(self, path: bytes) -> int | None:
        try:
            status = os.stat(self._host_path(path))
        except (FileNotFoundError, NotADirectoryError):
            return None
        return status.st_size if stat.S_ISREG(status.st_mode) else None

    def blocks(self, path: bytes) -> Iterator[bytes]:
        file = os.open(self._host_path(path), os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY)
        try:
            size = os.fstat(file).st_size
            if path not in self._read:
                self._read.add(path)
                self._source.size = (self._source.size or 0) + size
            yield from RangeReader(file, 0, size).rest()
        finally:
            os.close(file)


class _Links(dict[bytes, bytes]):
    """The targets of a tar's links, by path. `docker save` writes a repeated layer as a link."""

    def note(self, member: Member) -> None:
        if member.linked_to is not None:
            self[member.path] = member.linked_to
        elif member.target:
            self[member.path] = os.path.normpath(os.path.join(os.path.dirname(member.path), member.target))

    def follow(self, path: bytes) -> bytes:
        return self.get(path, path)


class TarLayout(_Seekable):
    """An uncompressed tar file."""

    def __init__(self, source: Source, intake: Intake | None, limits: Limits) -> None:
        super().__init__(source, intake, limits)
        assert source.file is not None
        self._file = source.file
        self._links = _Links()
        self._ranges: dict[bytes, tuple[int, int]] = {}
        tar = TarReader(RangeReader(self._file, source.start, source.size or 0), limits.afresh())
        for member in tar:
            self._links.note(member)
            self._ranges[member.path] = source.start + tar.reader.position, tar.stored

    def size_of(self, path: bytes) -> int | None:
        found = self._ranges.get(self._links.follow(path))
        return found[1] if found else None

    def blocks(self, path: bytes) -> Iterator[bytes]:
        return RangeReader(self._file, *self._ranges[self._links.follow(path)]).rest()


class StreamLayout:
    """A tar that is read once. Its index may come last, so all that could be a layer is stored."""

    def __init__(self, tar: TarReader, intake: Intake, limits: Limits) -> None:
        self._links = _Links()
        self._sizes: dict[bytes, int] = {}
        self._documents: dict[bytes, bytes] = {}
        self._layers: dict[bytes, Layer | BadArchiveError] = {}  # A fault counts only in a chosen layer.
        held = 0
        for member in tar:
            path, size = member.path, tar.stored
            self._links.note(member)
            self._sizes[path] = size
            head = tar.reader.peek(min(size, BLOCK))
            if head.lstrip()[:1] in (b"{", b"[") and not is_header(head):
                if size <= MAX_DOCUMENT and (held := held + size) <= _MAX_HELD_DOCUMENTS:
                    self._documents[path] = tar.reader.read(size)
                continue
            algorithms = "sha512" if path.startswith(b"blobs/sha512/") else "sha256", "sha256"
            outer_faults: list[BadArchiveError] = []
            try:
                blocks = _noting_faults(tar.reader.blocks(size), outer_faults)
                self._layers[path] = read_layer(blocks, algorithms, lambda _: True, intake, limits)
            except BadArchiveError as error:
                if outer_faults:
                    raise
                self._layers[path] = BadArchiveError(str(error))  # Without the frames that it holds.

    def size_of(self, path: bytes) -> int | None:
        return self._sizes.get(self._links.follow(path))

    def document(self, path: bytes) -> bytes:
        return self._documents.get(self._links.follow(path), b"")

    def layer(self, path: bytes, algorithms: tuple[str, str], wanted: Wanted) -> Layer:
        found = self._layers.get(self._links.follow(path)) or BadArchiveError("it is not a tar archive")
        if isinstance(found, BadArchiveError):
            raise found
        if algorithms[1] != "sha256":
            raise BadArchiveError(
                f"its {algorithms[1]} diff ID can be checked only in a folder or a plain tar file"
            )
        return found


def _noting_faults(blocks: Iterator[bytes], faults: list[BadArchiveError]) -> Iterator[bytes]:
    try:
        yield from blocks
    except BadArchiveError as error:
        faults.append(error)
        raise
