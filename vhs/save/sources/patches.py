"""Patches: the written ranges of an image, saved over its stored version, whose data is never read."""

from __future__ import annotations

import fcntl
import os
import stat
import struct
from collections.abc import Iterable, Mapping

from vhs import _core
from vhs.catalog.refs import Located
from vhs.catalog.syntax import short
from vhs.errors import SourceChangedError, SourceError
from vhs.format.paths import key_of
from vhs.format.records import Record
from vhs.format.redaction import merged
from vhs.manifest.cursor import Row
from vhs.runtime.messages import printable
from vhs.save.attempt import Attempt
from vhs.save.edits import Edits
from vhs.save.producer import Content
from vhs.save.sources.scan import Scan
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
    under: Located | None = None  # By default, the save's parent.
    metadata: Record | None = None  # Mode, owner, time and xattrs to save in place of the file's own.
    resizes: bool = False  # The length may differ. Whatever was cut off and grown again must be in `ranges`.


def _length(ranges: bytes) -> int:
    bounds = memoryview(ranges).cast("Q")
    return sum(bounds[1::2]) - sum(bounds[::2])


def pack_ranges(ranges: Iterable[tuple[int, int]]) -> bytes:
    """Encode half-open ranges of bytes, which may overlap and come in any order."""
    return b"".join(_RANGE.pack(start, end) for start, end in merged(ranges) if start < end)


def sparse_diffs(scan: Scan, names: Iterable[str]) -> Patches:
    """Make the producer for parts of which those with `names` are sparse diffs."""
    files, paths = {name: file for name, file, _ in scan.sources.origins}, scan.sources.paths
    patches = {
        name: Patch(ranges=_written_ranges(files[name], paths[name])) for name in map(os.fsencode, names)
    }
    return Patches(scan=scan, patches=patches)


def _written_ranges(file: int, path: bytes) -> bytes:
    """Find the ranges of a sparse diff that are not holes."""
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


class Patches(Value):
    """The producer for parts of which some are patches. It checks that they fit before it reads any."""

    scan: Scan
    patches: Mapping[bytes, Patch]
    keeps_rest: bool = False  # All parts are patches to one snapshot, whose other entries stay as they are.

    def produce(self, attempt: Attempt) -> Content:
        sizes = {name: os.fstat(file).st_size for name, file, _ in self.scan.sources.origins}
        stored: dict[bytes, Row] = {}
        for name, patch in sorted(self.patches.items()):
            if (under := patch.under or attempt.fixed_parent()) is None:
                raise SourceError(
                    f"the sparse diff {printable(name)} has no parent to lie on; "
                    "give --parent, or save the whole file with --part first"
                )
            stored[name] = _stored_file(attempt, under, name, patch, sizes[name])
        assert under
        content = self.scan.replace(
            written={name: patch.ranges for name, patch in self.patches.items()},
            skipped=sum(sizes[name] - _length(patch.ranges) for name, patch in self.patches.items()),
        ).produce(attempt)
        with self.scan.explaining():
            self._lay(content.edits, under, stored)
        # The only part, if it lies on a snapshot of one file, makes another.
        content = content.replace(file_name=under.snapshot.file_name if len(sizes) == 1 else b"")
        return content.replace(exclusions=under.snapshot.exclusions) if self.keeps_rest else content

    def _lay(self, edits: Edits, under: Located, stored: Mapping[bytes, Row]) -> None:
        """Make each patched file whole, of which only the written ranges were captured."""
        captured = edits.restart(under if self.keeps_rest else edits.base)
        done = int(self.keeps_rest)  # The first is the made-up top directory.
        for name, (old, data) in stored.items():
            patch, index = self.patches[name], captured.lower_bound(old.key)
            edits.put_back(captured, done, index)
            record = Record(*captured.entry(index))
            if record.size != old.size and not patch.resizes:
                raise SourceChangedError(
                    f"{printable(name)} changed its length during the save, so nothing was saved"
                )
            if patch.metadata:
                record = patch.metadata._replace(key=old.key, size=record.size, flags=record.flags)
            edits.put_patched(record, data, (captured, index), patch.ranges)
            done = index + 1
        edits.put_back(captured, done, len(captured))


def _stored_file(attempt: Attempt, under: Located, name: bytes, patch: Patch, size: int) -> Row:
    with attempt.reuse.building_on(under) as cursor:
        row = cursor.row(key_of([name]))
    shown, parent = printable(name), short(under.snapshot.id)
    if row is None or not stat.S_ISREG(row.record.mode):
        raise SourceError(
            f"snapshot {parent} has no file {shown} for the sparse diff to lie on; see `vhs ls {parent}`"
        )
    if row.record.size != size and not patch.resizes:
        raise SourceError(
            f"the sparse diff {shown} is {size} bytes long, and the file in snapshot {parent} is "
            f"{row.record.size}; a diff must have its parent's length, so check --parent"
        )
    return row
