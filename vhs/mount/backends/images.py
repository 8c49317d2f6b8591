"""Writable images, as the commands around the daemon see them."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager

from vhs import _core
from vhs.format.records import Record
from vhs.manifest.cursor import Cursor
from vhs.mount.blocks.held_blocks import read_report
from vhs.mount.blocks.written_blocks import WrittenBlocks
from vhs.mount.state.folder import MountState
from vhs.mount.state.record import MountRecord

_MAX_IMAGES = 64


def images_in(cursor: Cursor) -> dict[int, Record]:
    """By node number. Nothing, unless the snapshot is all images: one file, or parts that are files."""
    if cursor.top.entries > _MAX_IMAGES + 1:
        return {}
    files = dict(list(enumerate(cursor.records(), 1))[1:])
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
        if any(image.has_unsaved() for image in images.values()):
            return True
    if not (record.images and state.is_visible() and state.has_daemon()):
        return False
    # A disk that fails may not even have taken the note that something was written.
    held = survey(read_report(f"{state.directory}/{name}") for name in os.listdir(state.directory))
    return held is not None and held != record.clean


def survey(reports: Iterable[bytes]) -> str | None:
    """Sum up what a daemon holds, in a text that changes with each write that it fails to store."""
    return " ".join(sorted(report.split()[0].decode() for report in reports if report)) or None
