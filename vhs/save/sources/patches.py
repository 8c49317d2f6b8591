"""Patches: the written ranges of an image, saved over its stored version, whose data is never read."""

from __future__ import annotations

import fcntl
import os
import stat
import struct
from collections.abc import Iterable, Iterator, Mapping

from vhs import _core
from vhs.catalog.refs import Located, relocate
from vhs.catalog.syntax import short
from vhs.errors import NotFoundError, SourceChangedError, SourceError
from vhs.format.paths import key_of, own_range
from vhs.format.records import Record
from vhs.format.redaction import merged
from vhs.format.snapshots import Exclusions
from vhs.manifest.cursor import Row
from vhs.runtime.messages import printable
from vhs.save.attempt import Attempt
from vhs.save.edits import Edits
from vhs.save.producer import Content
from vhs.save.sources.origins import Sources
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
    """What was written to one part. Everything else is as in a file of the snapshot `under`."""

    ranges: bytes | None  # From `pack_ranges` or a sparse diff. None means that nothing lies under it.
    under: Located | None = None  # By default, the save's parent.
    found_early: bool = False  # `under` was found before the attempt, so gc may have moved it.
    key: bytes | None = None  # Of that file, which by default has the part's name.
    metadata: Record | None = None  # Mode, owner, time and xattrs to save in place of the file's own.
    resizes: bool = False  # The length may differ. Whatever was cut off and grown again must be in `ranges`.


def length_of(ranges: bytes) -> int:
    bounds = memoryview(ranges).cast("Q")
    return sum(bounds[1::2]) - sum(bounds[::2])


def pack_ranges(ranges: Iterable[tuple[int, int]]) -> bytes:
    """Encode half-open ranges of bytes, which may overlap and come in any order."""
    return b"".join(_RANGE.pack(start, end) for start, end in merged(ranges) if start < end)


def unpack_ranges(ranges: bytes) -> Iterator[tuple[int, int]]:
    return _RANGE.iter_unpack(ranges)


def sparse_diffs(sources: Sources, names: Iterable[str]) -> dict[bytes, Patch]:
    """Make the patches of the parts with `names`, which are sparse diffs."""
    files = {name: file for name, file, _ in sources.origins}
    return {
        name: Patch(ranges=_written_ranges(files[name], sources.paths[name]))
        for name in map(os.fsencode, names)
    }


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
        return status.st_blksize <= _PAGE and length_of(_core.data_ranges(file)) <= status.st_blocks * 512
    return os.fstatvfs(file).f_bsize <= _PAGE


class Patches(Value):
    """The producer for parts of which some are patches. It checks that they fit before it reads any."""

    scan: Scan
    patches: Mapping[bytes, Patch]
    top: Located | None = None  # The snapshot whose top directory and exclusions the new one keeps.
    # The parts that `scan` will ask their mounts about. An image has its present patch, for a stage.
    in_mounts: Mapping[bytes, Patch | None] = {}

    def produce(self, attempt: Attempt) -> Content:
        sizes = {name: os.fstat(file).st_size for name, file, _ in self.scan.sources.origins}
        written = {name: patch.ranges for name, patch in self.patches.items() if patch.ranges is not None}
        stored: dict[bytes, Row] = {}
        shape = self.top
        for name in sorted(written):
            patch = self.patches[name]
            if (under := patch.under or attempt.fixed_parent()) is None:
                raise SourceError(
                    f"the sparse diff {printable(name)} has no parent to lie on; "
                    "give --parent, or save the whole file with --part first"
                )
            if patch.found_early:
                under = _relocated(attempt, under, name)
            stored[name] = _stored_file(attempt, under, name, patch, sizes[name])
            if not (shape or patch.under):
                shape = under
        skipped = sum(max(0, sizes[name] - length_of(ranges)) for name, ranges in written.items())
        content = self.scan.replace(written=written, skipped=skipped if written else None).produce(attempt)
        with self.scan.explaining():
            self._lay(attempt, content.edits, stored)
        if shape:  # The only part, if it lies on a snapshot of one file of its name, makes another.
            name = shape.snapshot.file_name
            content = content.replace(file_name=name if list(sizes) == [name] else b"")
        if self.top and content.exclusions == Exclusions():
            content = content.replace(exclusions=self.top.snapshot.exclusions)
        return content

    def _lay(self, attempt: Attempt, edits: Edits, stored: Mapping[bytes, Row]) -> None:
        """Make each patched file whole, of which only the written ranges were captured."""
        captured, done = edits.restart(edits.base), 0
        if self.top:
            with attempt.reuse.building_on(self.top) as cursor:
                edits.put(next(cursor.records(own_range(b""))))
            done = 1  # In place of the made-up one.
        elif (first := self.patches.get(self.scan.sources.origins[0][0])) and first.metadata:
            # The made-up one has the first part's owner and time, which a copy of that lacks.
            edits.put(Record(b"", Record(*captured.entry(0)).mode, *first.metadata[2:6]))
            done = 1
        for name, patch in sorted(self.patches.items()):
            index = captured.lower_bound(key := key_of([name]))
            edits.put_back(captured, done, index)
            record = Record(*captured.entry(index))
            if patch.metadata:
                record = patch.metadata._replace(key=key, size=record.size, flags=record.flags)
            if patch.ranges is None:
                edits.put(record, (captured, index))
            elif record.size == stored[name].record.size or patch.resizes:
                edits.put_patched(record, stored[name].data, (captured, index), patch.ranges)
            else:
                raise SourceChangedError(
                    f"{printable(name)} changed its length during the save, so nothing was saved"
                )
            done = index + 1
        edits.put_back(captured, done, len(captured))


def _relocated(attempt: Attempt, under: Located, name: bytes) -> Located:
    try:
        return relocate(attempt.call.repo, under) or under
    except NotFoundError:
        raise SourceChangedError(
            f"the snapshot that {printable(name)} lies on was forgotten during the save; save again"
        ) from None


def _stored_file(attempt: Attempt, under: Located, name: bytes, patch: Patch, size: int) -> Row:
    with attempt.reuse.building_on(under) as cursor:
        row = cursor.row(patch.key or key_of([name]))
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
