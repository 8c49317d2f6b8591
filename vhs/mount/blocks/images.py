"""What a mount has written to a snapshot's images."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from vhs.format.records import Record
from vhs.mount.blocks.written_blocks import WrittenBlocks
from vhs.mount.state.folder import MountState
from vhs.mount.state.record import MountRecord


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
