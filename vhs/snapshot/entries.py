"""A snapshot as users look at it: its description, its entries and its files."""

from __future__ import annotations

import io
import os
import stat
from functools import partial
from typing import TYPE_CHECKING, BinaryIO

from vhs.catalog.refs import Located, read_through_moves
from vhs.catalog.roots import read_root
from vhs.catalog.syntax import short
from vhs.context import Call, Repo
from vhs.errors import DamagedError, NotFoundError, UsageError
from vhs.format import layout, paths
from vhs.format.paths import AnyPath
from vhs.format.records import Record
from vhs.format.roots import Root
from vhs.format.xattrs import decode_xattrs
from vhs.manifest.cursor import Manifest
from vhs.packs.fetcher import Fetcher
from vhs.results import ENTRY_TYPES, Entry, Snapshot
from vhs.runtime.job import Job
from vhs.runtime.messages import printable, warn
from vhs.snapshot.files import FileReader

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_MAX_SYMLINKS = 40
_BUFFER_SIZE = 64 << 10


def manifest_of(call: Call, located: Located) -> Manifest:
    return Manifest(Fetcher(call), located.snapshot.manifest)


def describe(repo: Repo, located: Located) -> Snapshot:
    snapshot = located.snapshot
    key = layout.snapshot_key(snapshot.id)
    try:
        own = (located.holder if located.holder.key == key else read_root(repo, key)).root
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


def no_such_path(located: Located, names: list[bytes]) -> NotFoundError:
    return NotFoundError(
        f"there is no {printable(b'/'.join(names))} in snapshot {short(located.snapshot.id)}"
    )


def look_up(manifest: Manifest, located: Located, names: list[bytes], follow_last: bool) -> Record:
    """Find a path, following symlinks as if the snapshot were the root file system."""
    if (direct := manifest.find(paths.key_of(names))) and not (follow_last and direct.target):
        return direct
    reached: list[bytes] = []
    ahead = names[::-1]
    followed = 0
    while ahead:
        name = ahead.pop()
        if name == b"..":
            del reached[-1:]
        elif name not in (b"", b"."):
            record = manifest.find(paths.key_of([*reached, name]))
            if record is None:
                raise no_such_path(located, names)
            if not (record.target and (ahead or follow_last)):
                reached.append(name)
                continue
            if (followed := followed + 1) > _MAX_SYMLINKS:
                raise NotFoundError(f"{printable(b'/'.join(names))} leads into a loop of symlinks")
            ahead += record.target.split(b"/")[::-1]
            reached = [] if record.target.startswith(b"/") else reached
    if record := manifest.find(paths.key_of(reached)):
        return record
    raise no_such_path(located, names)


def list_entries(call: Call, located: Located, path: AnyPath, recursive: bool) -> list[Entry]:
    names = paths.split_path(path)

    def read(located: Located) -> list[Entry]:
        manifest = manifest_of(call, located)
        record = look_up(manifest, located, names, follow_last=os.fsencode(path).endswith(b"/"))
        if not stat.S_ISDIR(record.mode):
            return [entry_of(record)]
        keys = (paths.descendants_range if recursive else paths.children_range)(paths.names_of(record.key))
        return [
            entry_of(child) for child in sorted(manifest.records(keys), key=lambda r: paths.names_of(r.key))
        ]

    return read_through_moves(call.repo, located, read)


class _SnapshotFile(io.RawIOBase):
    def __init__(self, repo: Repo, located: Located, names: list[bytes]) -> None:
        self._repo = repo
        self._located = located
        self._names = names
        self._position = 0
        self._reader: FileReader | None = None
        self._size = read_through_moves(repo, located, self._reader_for).size
        self.name = os.fsdecode(b"/".join(names))

    def _reader_for(self, located: Located) -> FileReader:
        if self._reader is None or located is not self._located:
            manifest = manifest_of(Call(self._repo, detached=True), located)
            record = look_up(manifest, located, self._names, follow_last=True)
            if not stat.S_ISREG(record.mode):
                kind = ENTRY_TYPES[stat.S_IFMT(record.mode)]
                raise UsageError(
                    f"{printable(paths.path_of(record.key))} is a {kind}; name a file in the snapshot"
                )
            self._located, self._reader = located, FileReader(manifest, record)
        return self._reader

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
        def read(located: Located) -> int:
            try:
                return self._reader_for(located).read_into(memoryview(buffer).cast("B"), self._position)
            except DamagedError as error:
                raise DamagedError(f"{printable(self.name)}: {error}") from error

        Job().check()
        count = read_through_moves(self._repo, self._located, read)
        self._position += count
        return count

    def readall(self) -> bytes:
        buffer = bytearray(max(0, self._size - self._position))
        self.readinto(buffer)
        return bytes(buffer)


def open_file(repo: Repo, located: Located, path: AnyPath | None) -> BinaryIO:
    names = paths.split_path(located.snapshot.file_name if path is None else path)
    return io.BufferedReader(_SnapshotFile(repo, located, names), _BUFFER_SIZE)
