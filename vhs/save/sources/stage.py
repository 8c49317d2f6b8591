"""The copy into memory of what a save is to read, after which a paused guest may run again."""

from __future__ import annotations

import errno
import mmap
import os
import stat
from array import array
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import chain

from vhs import _core
from vhs.context import Call
from vhs.errors import SourceChangedError, SourceError, UsageError
from vhs.format.records import Record, shifted
from vhs.format.xattrs import encode_xattrs
from vhs.runtime.memory_file import memory_file
from vhs.runtime.messages import printable
from vhs.save.options import SaveOptions
from vhs.save.sources.mappings import Mapper, copy_private_pages
from vhs.save.sources.patches import Patch, Patches, length_of, pack_ranges, unpack_ranges

_MOST_BYTES = 512 << 20  # Besides private pages, which cannot be read in any other way.


@contextmanager
def staged(
    call: Call, options: SaveOptions, parts: Patches, mappers: Mapping[bytes, Mapper]
) -> Iterator[tuple[SaveOptions, Patches]]:
    """Copy the parts that have `mappers`, as those see them. Give the options and producer to save with.

    If the caller waits for `on_source_read`, the other parts are copied too, and it is called at once. That
    takes parts that are all files, with little to read.
    """
    with ExitStack() as copies:
        stage = _Stage(parts, copies)
        for name, mapper in mappers.items():
            stage.copy_mapped(name, mapper)
        if options.on_source_read and stage.copy_rest():
            call.caller.call_back(options.on_source_read)
            options = options.replace(on_source_read=None)
        yield options, stage.producer()


def copy_ranges(source: int, target: int, ranges: Iterable[tuple[int, int]]) -> None:
    """Copy ranges of a file to the same places in another, as far as that is long."""
    size = os.fstat(target).st_size
    _core.copy_ranges(source, 0, target, pack_ranges((start, min(stop, size)) for start, stop in ranges))


def with_pages(pages: bytes, ranges: Iterable[tuple[int, int]]) -> bytes:
    """Add ranges to a list of single pages. Each page stays a range, and so a chunk that is found again."""
    page = mmap.PAGESIZE
    if not (starts := {at for start, stop in ranges for at in range(start - start % page, stop, page)}):
        return pages
    starts.update(start for start, _ in unpack_ranges(pages))
    return array("Q", chain.from_iterable((start, start + page) for start in sorted(starts))).tobytes()


class _Stage:
    def __init__(self, parts: Patches, copies: ExitStack) -> None:
        self._parts, self._copies, self._sources = parts, copies, parts.scan.sources
        self._files = {name: file for name, file, _ in self._sources.origins}
        self._patches = {**parts.patches, **parts.in_mounts}
        self._staged: dict[bytes, tuple[int, Patch]] = {}

    def copy_mapped(self, name: bytes, mapper: Mapper) -> None:
        if not stat.S_ISREG(os.fstat(self._files[name]).st_mode):
            raise UsageError(
                f"--mapped-by is for a part that is a file, which {printable(mapper.path)} is not"
            )
        copy, patch = self._copy(name)
        pages = copy_private_pages(mapper, os.fstat(copy).st_size, copy)
        if patch.ranges is not None:
            patch = patch.replace(ranges=with_pages(pages, unpack_ranges(patch.ranges)))
        self._staged[name] = copy, patch

    def copy_rest(self) -> bool:
        """Copy the other parts, and say so. If one changes meanwhile, the save is left to report it."""
        before = {name: os.fstat(file) for name, file in self._files.items() if name not in self._staged}
        if not all(stat.S_ISREG(status.st_mode) for status in before.values()):
            return False
        if any(self._patches.get(name, True) is None for name in before):
            return False  # It lies in a tree, and may not have to be read at all.
        lengths = (
            length_of(patch.ranges or b"") if (patch := self._patches.get(name)) else status.st_size
            for name, status in before.items()
        )
        if sum(lengths) > _MOST_BYTES:
            return False
        try:
            copied = {name: self._copy(name) for name in before}
        except SourceChangedError:
            return False
        if any(_version(os.fstat(self._files[name])) != _version(status) for name, status in before.items()):
            return False
        self._staged |= copied
        return True

    def _copy(self, name: bytes) -> tuple[int, Patch]:
        file, path = self._files[name], printable(self._sources.paths[name])
        patch = self._patches.get(name) or Patch(ranges=None)
        try:
            status = os.fstat(file)
            self._copies.callback(os.close, copy := memory_file("vhs-stage"))
            os.ftruncate(copy, status.st_size)
            copy_ranges(
                file, copy, unpack_ranges(_core.data_ranges(file) if patch.ranges is None else patch.ranges)
            )
            metadata = patch.metadata or self._metadata(file, status)
        except OSError as error:
            if error.errno == errno.ENODATA:
                raise SourceChangedError(
                    f"{path} was cut short during the save, so nothing was saved"
                ) from None
            raise SourceError(f"cannot read {path}: {error.strerror}") from error
        return copy, patch.replace(metadata=metadata)

    def _metadata(self, file: int, status: os.stat_result) -> Record:
        try:
            xattrs = {os.fsencode(name): os.getxattr(file, name) for name in os.listxattr(file)}
        except OSError as error:
            if error.errno != errno.EOPNOTSUPP:
                raise
            xattrs = {}
        owner, mtime = (status.st_uid, status.st_gid), divmod(status.st_mtime_ns, 10**9)
        record = Record(b"", status.st_mode, *owner, *mtime, xattrs=encode_xattrs(xattrs))
        return shifted(record, [(host, saved, count) for saved, host, count in self._parts.scan.idmap])

    def producer(self) -> Patches:
        parts, staged = self._parts, self._staged
        origins = [
            (name, staged[name][0] if name in staged else file, trust)
            for name, file, trust in self._sources.origins
        ]
        return parts.replace(
            scan=parts.scan.replace(sources=self._sources.replace(origins=origins)),
            patches={**parts.patches, **{name: patch for name, (_, patch) in staged.items()}},
        )


def _version(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns
