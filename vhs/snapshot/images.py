"""Snapshots that hold nothing but images, as a VM's does."""

import stat

from vhs import _core
from vhs.format.records import Record
from vhs.manifest.cursor import Cursor

MAX_IMAGES = 64


def images_in(cursor: Cursor) -> dict[int, Record]:
    """Find a snapshot's images by node number, if it has nothing else: one file, or parts that are files."""
    if cursor.top.entries > MAX_IMAGES + 1:
        return {}
    files = dict(list(enumerate(cursor.records(), 1))[1:])
    all_images = all(stat.S_ISREG(file.mode) and file.flags & _core.ENTRY_ALIGNED for file in files.values())
    # A hard link's number is not its place, and no image is saved as one.
    return files if all_images and not any(file.link_group for file in files.values()) else {}
