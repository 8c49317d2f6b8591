"""The images of a snapshot, and what a mount has written to them."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from vhs import _core
from vhs.format.records import Record
from vhs.manifest.cursor import Cursor
from vhs.mount.blocks.written_blocks import WrittenBlocks
from vhs.mount.state.folder import MountState
from vhs.mount.state.record import MountRecord

MAX_IMAGES = 64


def images_in(cursor: Cursor) -> dict[int, Record]:
    """Find a snapshot's images by node number, if it has nothing else: one file, or parts that are files."""
    if cursor.top.entries > MAX_IMAGES + 1:
        return {}
    files = dict(list(enumerate(cursor.records(), 1))[1:])
    all_images = all(stat.S_ISREG(file.mode) and file.flags & _core.ENTRY_ALIGNED for file in files.values())
    # A hard link's number is not its place, and no image is saved as one.
    return files if all_images and not any(file.link_group for file in files.values()) else {}


def name_of(image: Record) -> str:
    return os.fsdecode(image.key[1:])


@contextmanager
def opened(state: MountState, record: MountRecord) -> Iterator[dict[int, WrittenBlocks]]:
    """Open the written blocks of a mount's writable images, by node number."""
    with ExitStack() as stack:
        yield {
            number: stack.enter_context(closing(WrittenBlocks(state.image(number))))
            for number in record.images or ()
        }
