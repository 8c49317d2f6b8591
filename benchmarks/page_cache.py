"""Put the page cache in the same state before every timed run."""

import os
from pathlib import Path

from benchmarks.files import data_blocks, regular_files


def level_page_cache(*to_be_read: Path) -> None:
    """Cache what the run will read, and write out what earlier runs left dirty.

    Warming once would not do: borg evicts every file that it reads, and the next tool would pay.
    """
    for path in to_be_read:
        for file in regular_files(path):
            for _ in data_blocks(file):
                pass
    os.sync()
