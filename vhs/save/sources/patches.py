"""Saving only the written ranges of an image, laid over its stored version, whose data is never read."""

from __future__ import annotations

import fcntl
import os
import stat
import struct
from collections.abc import Callable, Iterable, Mapping

from vhs import _core
from vhs.catalog.refs import Located
from vhs.catalog.syntax import short
from vhs.errors import DamagedError, SourceChangedError, SourceError
from vhs.format.paths import key_of, own_range
from vhs.format.records import Record
from vhs.runtime.messages import printable
from vhs.save.save import Attempt, Content
from vhs.save.sources.origins import Sources
from vhs.value import Value

_RANGE = struct.Struct("=QQ")  # `struct range` in cext/save/patch.h.
_PAGE = 4096
# ext4, XFS, Btrfs, overlayfs and tmpfs. Others call all of a file data (FUSE, older NFS) or turn written
# zeros into holes (ZFS), and either would silently corrupt the image.
_KEEPS_HOLES = {0xEF53, 0x58465342, 0x9123683E, 0x794C7630, 0x01021994}
_FS_IOC_FIEMAP = 0xC020660B
_COUNT_FIRST_EXTENT = struct.pack("=QQ16x", 0, 1)  # `struct fiemap`, with no room for extents.


class Patch(Value):
    """What was written to one part. Everything else is as in the file of that name in `under`."""

    ranges: bytes  # From `pack_ranges` or a sparse diff.
    under: Callable[[], Located] | None = None  # Asked once an attempt. By default, the save's parent.
    metadata: Record | None = None  # Mode, owner, time and xattrs to save in place of the file's own.
    resizes: bool = False  # The length may differ. Whatever was cut off and grown again must be in `ranges`.

    def written(self) -> int:
        return _length(self.ranges)


def _length(ranges: bytes) -> int:
    bounds = memoryview(ranges).cast("Q")
    return sum(bounds[1::2]) - sum(bounds[::2])


def pack_ranges(ranges: Iterable[tuple[int, int]]) -> bytes:
    """Half-open ranges of bytes, which may overlap and come in any order."""
    joined: list[list[int]] = []
    for start, end in sorted(ranges):
        if joined and start <= joined[-1][1]:
            joined[-1][1] = max(joined[-1][1], end)
        elif start < end:
            joined.append([start, end])
    return b"".join(_RANGE.pack(*bounds) for bounds in joined)


def patches_of_diffs(sources: Sources, names: Iterable[str]) -> dict[bytes, Patch]:
    files = {name: file for name, file, _ in sources.origins}
    return {
        name: Patch(ranges=_written_ranges(files[name], sources.paths[name]))
        for name in map(os.fsencode, names)
    }


def _written_ranges(file: int, path: bytes) -> bytes:
    """The parts of a sparse diff that are not holes."""
    refusal = f"cannot use {printable(path)} as a sparse diff"
    try:
        status = os.fstat(file)
        if not stat.S_ISREG(status.st_mode):
            raise SourceError(f"{refusal}: it is not a regular file; save it with --part")
        if not _keeps_holes(file, status):
            raise SourceError(
                f"{refusal}: its file system does not keep holes exactly; "
                "write the diff to ext4, XFS, Btrfs or tmpfs, with blocks of 4 KiB at most and no huge pages"
            )
        if _core.is_preallocated(file, status.st_size):
            raise SourceError(
                f"{refusal}: it has preallocated blocks, which cannot be told from written zeros; "
                "write the diff to a new file, without fallocate"
            )
        return _core.data_ranges(file)
    except OSError as error:
        raise SourceError(f"cannot read {printable(path)}: {error.strerror}") from error


def _keeps_holes(file: int, status: os.stat_result) -> bool:
    """Say whether the pages that are not holes are just those that were written."""
    if _core.file_system_type(file) not in _KEEPS_HOLES:
        return False
    try:
        fcntl.ioctl(file, _FS_IOC_FIEMAP, _COUNT_FIRST_EXTENT)
    except OSError:
        # It lies on no disk: on tmpfs, or on whatever an overlay hides. Only the file itself shows huge
        # pages, by its block size, or holes that pass for data, by having more data than blocks.
        return status.st_blksize <= _PAGE and _length(_core.data_ranges(file)) <= status.st_blocks * 512
    return os.fstatvfs(file).f_bsize <= _PAGE


class PatchedFiles:
    """One attempt's patches, each with the stored file that it lies on. Making one checks that they fit."""

    def __init__(self, attempt: Attempt, patches: Mapping[bytes, Patch], sizes: Mapping[bytes, int]) -> None:
        self._files: dict[bytes, tuple[Patch, _core.Table]] = {}
        self.unread = 0
        self._file_name = b""  # Set if the only part lies on a snapshot of one file, and so makes another.
        for name, patch in sorted(patches.items()):
            under = patch.under() if patch.under else attempt.fixed_parent()
            if under is None:
                raise SourceError(
                    f"the sparse diff {printable(name)} has no parent to lie on; "
                    "give --parent, or save the whole file with --part first"
                )
            self._files[key_of([name])] = patch, _stored_file(attempt, under, name, patch, sizes[name])
            self._under = under
            self.unread += sizes[name] - patch.written()
            if len(sizes) == 1:
                self._file_name = under.snapshot.file_name

    def complete(self, content: Content, keeps_rest: bool) -> Content:
        """From the written ranges alone to whole files."""
        content = content.replace(
            edits=self._lay(content.edits, first=keeps_rest),  # The first is the made-up top directory.
            newly_read=content.edits,
            file_name=self._file_name,
        )
        if keeps_rest:
            return content.replace(base=self._under, exclusions=self._under.snapshot.exclusions)
        return content

    def _lay(self, captured: _core.Table, first: int) -> _core.Table:
        """The entries of `captured` from `first` on, with each patched file made whole."""
        edits, done = _core.Table(), first
        for key, (patch, under) in self._files.items():
            index = captured.lower_bound(key)
            _copy_edits(edits, captured, done, index)
            record = Record(*captured.entry(index))
            if record.size != Record(*under.entry(0)).size and not patch.resizes:
                raise SourceChangedError(
                    f"{printable(key[1:])} changed its length during the save, so nothing was saved"
                )
            if patch.metadata:
                record = patch.metadata._replace(key=key, size=record.size, flags=record.flags)
            edits.append(record, [])
            _core.take_extents(edits, (under, 0), (captured, index), patch.ranges)
            done = index + 1
        _copy_edits(edits, captured, done, len(captured))
        return edits


def _copy_edits(edits: _core.Table, captured: _core.Table, start: int, stop: int) -> None:
    for index in range(start, stop):
        record = Record(*captured.entry(index))
        if record.flags & _core.ENTRY_SAME_DATA:
            edits.append(record, [])  # `extend` would drop the flag.
        else:
            edits.extend(captured, index, index + 1)


def _stored_file(attempt: Attempt, under: Located, name: bytes, patch: Patch, size: int) -> _core.Table:
    manifest = attempt.reuse.build_on(under)
    try:
        table = manifest.select([own_range(key_of([name]))])
    except DamagedError as error:
        raise attempt.reuse.lost(under, error) from error
    shown, parent = printable(name), short(under.snapshot.id)
    record = Record(*table.entry(0)) if len(table) else None
    if record is None or not stat.S_ISREG(record.mode):
        raise SourceError(
            f"snapshot {parent} has no file {shown} for the sparse diff to lie on; see `vhs ls {parent}`"
        )
    if record.size != size and not patch.resizes:
        raise SourceError(
            f"the sparse diff {shown} is {size} bytes long, and the file in snapshot {parent} is "
            f"{record.size}; a diff must have its parent's length, so check --parent"
        )
    return table
