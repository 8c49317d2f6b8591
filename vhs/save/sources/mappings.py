"""The pages of a file that a process has changed in a private mapping, as /proc shows them."""

from __future__ import annotations

import ctypes
import errno
import mmap
import os
import re
from contextlib import ExitStack
from itertools import pairwise
from typing import NamedTuple

from vhs import _core
from vhs.errors import NotFoundError, SourceError
from vhs.runtime.messages import printable
from vhs.runtime.mount_table import read_whole
from vhs.save.sources.patches import unpack_ranges

_LINE = re.compile(rb"^([0-9a-f]{1,16})-([0-9a-f]{1,16}) ...([ps]) ([0-9a-f]{1,16}) (\S+ \d+)", re.MULTILINE)
_GONE = (errno.ENOENT, errno.ESRCH, errno.ENODATA)


class Region(NamedTuple):
    """A line of /proc/PID/maps."""

    address: int
    length: int
    is_private: bool
    offset: int
    file: bytes  # Its device and inode.


class Mapper(NamedTuple):
    """A process, and the path of the file that it should have mapped."""

    pid: int
    path: bytes


def parse_maps(text: bytes) -> list[Region]:
    return [
        Region(int(start, 16), int(stop, 16) - int(start, 16), kind == b"p", int(offset, 16), file)
        for start, stop, kind, offset, file in _LINE.findall(text)
    ]


def copy_private_pages(mapper: Mapper, size: int, target: int) -> bytes:
    """Copy the pages that a process has written to their places in `target`, and give a range for each.

    Those that are swapped out are among them. The file has `size` bytes.
    """
    refusal = f"cannot save {printable(mapper.path)} as process {mapper.pid} sees it"
    try:
        file = _as_maps_name_it(mapper.path) if size else b""
    except OSError as error:
        raise SourceError(f"{refusal}: the file cannot be mapped: {error.strerror}") from error
    try:
        with ExitStack() as stack:
            # Through one descriptor, so that all is of one process even if its number is given out again.
            stack.callback(os.close, process := os.open(f"/proc/{mapper.pid}", os.O_PATH))
            stack.callback(os.close, memory := os.open("mem", os.O_RDONLY, dir_fd=process))
            stack.callback(os.close, pagemap := os.open("pagemap", os.O_RDONLY, dir_fd=process))
            if not (regions := parse_maps(read_whole(b"/proc/self/fd/%d/maps" % process))):
                raise ProcessLookupError(errno.ESRCH, "")  # It has ended, and nobody has waited for it.
            if not (regions := [region for region in regions if region.file == file]):
                raise SourceError(
                    f"{refusal}: that process does not map this file; give the ID of the VM's monitor"
                )
            written = sorted(
                (region.offset, region.address, pages)
                for region in regions
                if region.is_private and (pages := _written_in(pagemap, region, size))
            )
            if _overlap([pages for *_, pages in written]):
                raise SourceError(f"{refusal}: it has written to two private mappings of the same bytes")
            for offset, address, pages in written:
                _core.copy_ranges(memory, (address - offset) % (1 << 64), target, pages)
            return b"".join(pages for *_, pages in written)
    except OSError as error:
        if error.errno in _GONE:
            raise NotFoundError(f"{refusal}: there is no such process, or it has ended") from None
        remedy = "; save as root, or as a user who may trace it" if isinstance(error, PermissionError) else ""
        raise SourceError(f"{refusal}: its memory cannot be read: {error.strerror}{remedy}") from error


def _as_maps_name_it(path: bytes) -> bytes:
    """Map a file to learn its device and inode there, which on Btrfs and overlayfs differ from `stat`'s."""
    with open(path, "rb", 0) as file, mmap.mmap(file.fileno(), 1, access=mmap.ACCESS_COPY) as mapping:
        address = ctypes.addressof(ctypes.c_char.from_buffer(mapping))
        maps = read_whole(b"/proc/self/maps")
    return parse_maps(maps[(b"\n" + maps).index(b"\n%08x-" % address) :].partition(b"\n")[0])[0].file


def _written_in(pagemap: int, region: Region, size: int) -> bytes:
    return _core.private_pages(
        pagemap, region.address, region.offset, min(size, region.offset + region.length)
    )


def _overlap(lists: list[bytes]) -> bool:
    """Say whether any list of ranges reaches into the next."""
    return any(
        next(unpack_ranges(before[-16:]))[1] > next(unpack_ranges(after))[0]
        for before, after in pairwise(lists)
    )
