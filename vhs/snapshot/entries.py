"""A snapshot as users look at it: its description, its entries and its files."""

from __future__ import annotations

import io
import os
import stat
from functools import partial
from typing import TYPE_CHECKING, BinaryIO

from vhs.catalog.refs import Located, own_root_of
from vhs.catalog.syntax import short
from vhs.context import Call, Repo
from vhs.errors import DamagedError, NotFoundError, UsageError
from vhs.format import paths
from vhs.format.paths import AnyPath
from vhs.format.records import Record
from vhs.format.roots import Root
from vhs.format.xattrs import decode_xattrs
from vhs.manifest.cursor import Cursor
from vhs.results import ENTRY_TYPES, Entry, Snapshot
from vhs.runtime.job import Job
from vhs.runtime.messages import printable, warn
from vhs.snapshot.files import FileReader
from vhs.snapshot.reader import Reader

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_MAX_SYMLINKS = 40
_BUFFER_SIZE = 64 << 10


def describe(repo: Repo, located: Located) -> Snapshot:
    snapshot = located.snapshot
    try:
        own = own_root_of(repo, located)
    except DamagedError as error:  # The root that it was found in has all that a reader needs.
        warn(f"the tags and expiry of snapshot {short(snapshot.id)} are lost: {error}")
        own = Root()
    return Snapshot(
        id=snapshot.id,
        parent=snapshot.parent,
        name=own.name or None,
        created_ns=snapshot.time_ns,
        expires_ns=own.expires_ns,
        tags=own.tags,
        file_name=os.fsdecode(snapshot.file_name) or None,
        entries=snapshot.manifest.entries,
        size=snapshot.manifest.file_bytes,
        excludes=tuple(os.fsdecode(line) for line in snapshot.exclusions.patterns.split(b"\n") if line),
        _open=partial(open_file, repo, located),
    )


def entry_of(record: Record) -> Entry:
    is_device = stat.S_ISCHR(record.mode) or stat.S_ISBLK(record.mode)
    return Entry(
        path=paths.path_of(record.key),
        type=ENTRY_TYPES[stat.S_IFMT(record.mode)],
        mode=stat.S_IMODE(record.mode),
        uid=record.uid,
        gid=record.gid,
        mtime_ns=record.mtime * 10**9 + record.mtime_ns,
        size=record.size if stat.S_ISREG(record.mode) else len(record.target),
        links=record.link_count or 1,
        target=os.fsdecode(record.target) or None,
        device=divmod(record.size, 1 << 32) if is_device else None,
        xattrs=tuple((os.fsdecode(name), value) for name, value in decode_xattrs(record.xattrs).items()),
    )


def no_such_path(snapshot_id: str, names: list[bytes]) -> NotFoundError:
    return NotFoundError(f"there is no {printable(b'/'.join(names))} in snapshot {short(snapshot_id)}")


def look_up(cursor: Cursor, snapshot_id: str, names: list[bytes], follow_last: bool) -> Record:
    """Find a path, following symlinks as if the snapshot were the root file system."""
    if (direct := cursor.find(paths.key_of(names))) and not (follow_last and direct.target):
        return direct
    reached: list[bytes] = []
    ahead = names[::-1]
    followed = 0
    while ahead:
        name = ahead.pop()
        if name == b"..":
            del reached[-1:]
        elif name not in (b"", b"."):
            record = cursor.find(paths.key_of([*reached, name]))
            if record is None:
                raise no_such_path(snapshot_id, names)
            if not (record.target and (ahead or follow_last)):
                reached.append(name)
                continue
            if (followed := followed + 1) > _MAX_SYMLINKS:
                raise NotFoundError(f"{printable(b'/'.join(names))} leads into a loop of symlinks")
            ahead += record.target.split(b"/")[::-1]
            reached = [] if record.target.startswith(b"/") else reached
    if record := cursor.find(paths.key_of(reached)):
        return record
    raise no_such_path(snapshot_id, names)


def list_entries(reader: Reader, path: AnyPath, recursive: bool) -> list[Entry]:
    names = paths.split_path(path)

    def read(cursor: Cursor) -> list[Entry]:
        record = look_up(cursor, reader.snapshot.id, names, follow_last=os.fsencode(path).endswith(b"/"))
        if not stat.S_ISDIR(record.mode):
            return [entry_of(record)]
        keys = (paths.descendants_range if recursive else paths.children_range)(paths.names_of(record.key))
        return list(map(entry_of, sorted(cursor.records(keys), key=lambda child: paths.names_of(child.key))))

    return reader.read(read)


class _SnapshotFile(io.RawIOBase):
    def __init__(self, reader: Reader, names: list[bytes]) -> None:
        self._reader = reader
        self._position = 0
        record = reader.read(lambda cursor: look_up(cursor, reader.snapshot.id, names, follow_last=True))
        if not stat.S_ISREG(record.mode):
            kind = ENTRY_TYPES[stat.S_IFMT(record.mode)]
            raise UsageError(
                f"{printable(paths.path_of(record.key))} is a {kind}; name a file in the snapshot"
            )
        self._file = FileReader(reader, record)
        self._size = record.size
        self.name = os.fsdecode(b"/".join(names))

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        starts = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}
        if whence not in starts or starts[whence] + offset < 0:
            raise UsageError(f"cannot seek to {offset} with whence {whence}")
        self._position = starts[whence] + offset
        return self._position

    def readinto(self, buffer: WriteableBuffer) -> int:
        def read(_: Cursor) -> int:
            try:
                return self._file.read_into(memoryview(buffer).cast("B"), self._position)
            except DamagedError as error:
                raise DamagedError(f"{printable(self.name)}: {error}") from error

        Job().check()
        count = self._reader.read(read)
        self._position += count
        return count

    def readall(self) -> bytes:
        buffer = bytearray(max(0, self._size - self._position))
        self.readinto(buffer)
        return bytes(buffer)


def open_file(repo: Repo, located: Located, path: AnyPath | None) -> BinaryIO:
    names = paths.split_path(located.snapshot.file_name if path is None else path)
    return io.BufferedReader(_SnapshotFile(Reader(Call(repo, detached=True), located), names), _BUFFER_SIZE)
