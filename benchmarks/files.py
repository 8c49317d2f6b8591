"""Walk trees and the data of sparse files."""

import errno
import os
from collections.abc import Iterator
from pathlib import Path

BLOCK_BYTES = 1 << 20


def entries_under(directory: str | Path) -> Iterator[os.DirEntry[str]]:
    """Every entry at any depth, in an order that depends only on names. Links are not followed."""
    with os.scandir(directory) as scan:
        entries = sorted(scan, key=lambda entry: entry.name)
    for entry in entries:
        yield entry
        if entry.is_dir(follow_symlinks=False):
            yield from entries_under(entry.path)


def regular_files(path: Path) -> list[str]:
    """The regular files of a tree, or the path itself if it is a file."""
    if not path.is_dir():
        return [str(path)]
    return [entry.path for entry in entries_under(path) if entry.is_file(follow_symlinks=False)]


def total_bytes(path: Path) -> int:
    return sum(os.stat(file).st_size for file in regular_files(path))


def data_ranges(file: int) -> Iterator[range]:
    """The parts of an open file that are not holes."""
    end, size = 0, os.fstat(file).st_size
    while end < size:
        try:
            start = os.lseek(file, end, os.SEEK_DATA)
        except OSError as error:
            if error.errno == errno.ENXIO:
                return
            raise
        end = os.lseek(file, start, os.SEEK_HOLE)
        yield range(start, end)


def data_blocks(path: str | Path) -> Iterator[tuple[int, bytes]]:
    """The offset and bytes of each aligned block of a file that is not wholly a hole."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        offset, size = 0, os.fstat(descriptor).st_size
        for data in data_ranges(descriptor):
            offset = max(offset, data.start // BLOCK_BYTES * BLOCK_BYTES)
            while offset < data.stop:
                yield offset, os.pread(descriptor, min(BLOCK_BYTES, size - offset), offset)
                offset += BLOCK_BYTES
    finally:
        os.close(descriptor)
