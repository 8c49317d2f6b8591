"""The producer that puts files into a snapshot, with no restore and no mount."""

from __future__ import annotations

import io
import os
import stat
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from typing import BinaryIO

from vhs.arguments.durations import SECOND
from vhs.arguments.host_paths import AnyPath, explaining_input, host_path
from vhs.catalog.syntax import short
from vhs.errors import SourceError, StoreUnavailableError, UsageError, wrong_value
from vhs.format.paths import key_of, parent_of, path_of, split_path
from vhs.format.records import Record
from vhs.format.xattrs import decode_xattrs, encode_xattrs
from vhs.manifest.cursor import Cursor, Row
from vhs.results import ENTRY_TYPES
from vhs.runtime.messages import printable
from vhs.save.attempt import Attempt
from vhs.save.edits import Edits
from vhs.save.hard_links import changed_groups, regrouped
from vhs.save.producer import Content
from vhs.value import Value

_FILE_MODE, _DIRECTORY_MODE = 0o644, 0o755
_MAX_PATH = 4096


class NewFile:
    """The bytes for one path: all that is left in a stream, which an attempt reads from one thread."""

    def __init__(self, stream: BinaryIO, name: str, mode: int = _FILE_MODE) -> None:
        self._stream, self._name, self.mode = stream, name, mode
        self.bytes_read = 0
        self.size: int | None = None  # Known only if it can be read again.
        with self._explaining():
            if stream.seekable():
                self._start = stream.tell()
                self.size = max(0, stream.seek(0, os.SEEK_END) - self._start)

    def rewind(self) -> None:
        if self.size is None and self.bytes_read:
            raise StoreUnavailableError(
                "gc deleted data that this edit needed before it could commit, and a stream cannot be "
                "read twice; nothing was saved, so send it again"
            )
        self.bytes_read = 0
        if self.size is not None:
            with self._explaining():
                self._stream.seek(self._start)

    def read(self, count: int) -> bytes:
        """Read `count` bytes, or fewer at the end."""
        blocks = []
        with self._explaining():
            while count and (block := self._stream.read(count)):
                blocks.append(block)
                count -= len(block)
                self.bytes_read += len(block)
        return b"".join(blocks)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise SourceError(f"cannot read {self._name}: {error.strerror or error}") from error


@contextmanager
def open_puts(given: Mapping[str, AnyPath | BinaryIO]) -> Iterator[Puts]:
    with ExitStack() as stack:
        files: dict[bytes, NewFile] = {}
        for path, source in given.items():
            if not (key := key_of(split_path(path))) or path.endswith("/"):
                raise wrong_value(
                    path, f"'{printable(path)}' names a directory; add the name of a file in it"
                )
            if len(key) > _MAX_PATH + 1:
                raise wrong_value(path, f"a path that is put may have up to {_MAX_PATH:,} bytes")
            if key in files:
                raise UsageError(f"{printable(path_of(key))} is given twice")
            files[key] = _opened(source, stack)
        yield Puts(files=dict(sorted(files.items())))


def _opened(source: AnyPath | BinaryIO, stack: ExitStack) -> NewFile:
    if not isinstance(source, str | bytes | os.PathLike):
        if isinstance(source, io.TextIOBase) or not hasattr(source, "read"):
            raise UsageError(
                f"put takes paths, and files that are open for binary reading, not {type(source).__name__}"
            )
        return NewFile(source, "the input")
    with explaining_input("put", path := host_path(source)):
        file = stack.enter_context(open(path, "rb"))  # noqa: SIM115
        mode = os.fstat(file.fileno()).st_mode
    return NewFile(file, printable(path), mode & 0o777 if stat.S_ISREG(mode) else _FILE_MODE)


class Puts(Value):
    """Files to put into the save's parent or, if it has none, into an empty tree."""

    files: dict[bytes, NewFile]  # In the order of their keys.

    def produce(self, attempt: Attempt) -> Content:
        base, files = attempt.parent, self.files.values()
        only_file = base.snapshot.file_name if base else b""
        if base and only_file and self.files.keys() != {key_of([only_file])}:
            raise UsageError(
                f"snapshot {short(base.snapshot.id)} is the one file {printable(only_file)}, "
                "so no other path can be put in it"
            )
        for file in files:
            file.rewind()
        size = None if any(file.size is None for file in files) else sum(file.size or 0 for file in files)
        # Before any data is read, so that a wrong path is refused at once.
        with attempt.reuse.building_on(base) if base else nullcontext() as cursor:
            plan = _Plan(cursor)
            for key, file in self.files.items():
                plan.add_file(key, file.mode)
            relinked = plan.relinked()
        if not attempt.reuse.index_admitted(size):
            attempt.reuse.index_rows(plan.replaced.values())
        edits = Edits(attempt, base)
        attempt.call.phase("read", "bytes", lambda: (sum(file.bytes_read for file in files), size))
        with edits.intake(only_live=size is None, bytes_to_read=size) as intake:
            extents = {key: intake.store_to_end(file.read) for key, file in self.files.items()}
        for key in sorted(plan.records.keys() | relinked.keys()):
            if key in extents:
                edits.put_new(plan.records[key]._replace(size=self.files[key].bytes_read), extents[key])
            elif row := relinked.get(key):
                edits.put(row.record, row.data if row.record.size else None)
            else:
                edits.put(plan.records[key])
        edits.bytes_read = sum(file.bytes_read for file in files)
        content = Content(edits=edits, file_name=only_file)
        return content.replace(exclusions=base.snapshot.exclusions) if base else content


class _Plan:
    """The entries that putting files adds or changes, as if each were written on a disk."""

    def __init__(self, base: Cursor | None) -> None:
        self._base = base
        self._seconds, self._nanoseconds = divmod(time.time_ns(), SECOND)
        self.records: dict[bytes, Record] = {}
        self.replaced: dict[bytes, Row] = {}
        if base is None:
            top = Record(b"", stat.S_IFDIR | _DIRECTORY_MODE, os.geteuid(), os.getegid())
            self.records[b""] = self._touched(top)

    def add_file(self, key: bytes, mode: int) -> None:
        above = [key]
        while above[-1]:
            above.append(parent_of(above[-1]))
        directory = self._find(above.pop())
        assert directory
        for step in reversed(above[1:]):
            directory = self._find(step) or self._create(step, stat.S_IFDIR | _DIRECTORY_MODE, directory)
            if not stat.S_ISDIR(directory.mode):
                raise _in_the_way(key, directory)
        if not (old := self._find(key)):
            self._create(key, stat.S_IFREG | mode, directory)
            return
        if not (stat.S_ISREG(old.mode) and self._base and (row := self._base.row(key))):
            raise _in_the_way(key, old)
        self.replaced[key] = row
        xattrs = decode_xattrs(old.xattrs)
        xattrs.pop(b"security.capability", None)  # Linux too takes it from a file that is written.
        self.records[key] = self._touched(Record(*old[:4], xattrs=encode_xattrs(xattrs)))

    def relinked(self) -> dict[bytes, Row]:
        """Give the other names of the hard links that were replaced. They keep the old bytes."""
        removed = {key: row.record for key, row in self.replaced.items()}
        groups = changed_groups(self._base, removed, {}) if self._base else []
        return {key: row for group in groups for key, row in regrouped(group).items()}

    def _find(self, key: bytes) -> Record | None:
        return self.records.get(key) or (self._base.find(key) if self._base else None)

    def _create(self, key: bytes, mode: int, directory: Record) -> Record:
        self.records[directory.key] = self._touched(directory)
        self.records[key] = self._touched(Record(key, mode, directory.uid, directory.gid))
        return self.records[key]

    def _touched(self, record: Record) -> Record:
        return record._replace(mtime=self._seconds, mtime_ns=self._nanoseconds)


def _in_the_way(key: bytes, found: Record) -> UsageError:
    what = "it" if found.key == key else printable(path_of(found.key))
    advice = "; give the path that it leads to" if found.target else ""
    kind = ENTRY_TYPES[stat.S_IFMT(found.mode)]
    return UsageError(f"cannot put {printable(path_of(key))}: {what} is a {kind}{advice}")
