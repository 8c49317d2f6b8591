"""Writable images, as the commands around the daemon see them."""

from __future__ import annotations

import stat
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from vhs import _core
from vhs.content.manifest import Manifest
from vhs.format.records import Record
from vhs.mount.state import MountRecord, MountState
from vhs.mount.written_blocks import WrittenBlocks

_MAX_IMAGES = 64


def images_in(manifest: Manifest) -> dict[int, Record]:
    """By node number. Nothing, unless the snapshot is all images: one file, or parts that are files."""
    if manifest.root.entries > _MAX_IMAGES + 1:
        return {}
    files = dict(list(enumerate(manifest.records(), 1))[1:])
    all_images = all(stat.S_ISREG(file.mode) and file.flags & _core.ENTRY_ALIGNED for file in files.values())
    # A hard link's number is not its place, and no image is saved as one.
    return files if all_images and not any(file.link_group for file in files.values()) else {}


@contextmanager
def opened(state: MountState, record: MountRecord) -> Iterator[dict[int, WrittenBlocks]]:
    with ExitStack() as stack:
        yield {
            number: stack.enter_context(closing(WrittenBlocks(state.image(number))))
            for number in record.images or ()
        }


def has_unsaved(state: MountState, record: MountRecord) -> bool:
    with opened(state, record) as images:
        return any(image.has_unsaved() for image in images.values())
