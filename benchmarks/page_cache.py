"""Put the page cache in the same state before every timed run."""

import os
from pathlib import Path

from benchmarks.files import data_ranges, regular_files


def level_page_cache(*to_be_read: Path) -> None:
    """Cache what the run will read, and write out what earlier runs left dirty.

    Warming once would not do: borg evicts every file that it reads, and the next tool would pay.
    """
    with open(os.devnull, "wb") as sink:
        for path in to_be_read:
            for file in regular_files(path):
                _read_without_copying(file, sink.fileno())
    os.sync()


def _read_without_copying(path: str, sink: int) -> None:
    file = os.open(path, os.O_RDONLY)
    try:
        for data in data_ranges(file):
            offset = data.start
            while offset < data.stop and (sent := os.sendfile(sink, file, offset, data.stop - offset)):
                offset += sent
    finally:
        os.close(file)
