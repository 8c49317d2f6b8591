"""The protocol of everything that can be saved."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Protocol

from vhs.format.snapshots import Exclusions, SnapshotRecord
from vhs.save.attempt import Attempt
from vhs.save.edits import Edits
from vhs.value import Value


class Content(Value):
    """What a producer made of its source."""

    edits: Edits
    file_name: bytes = b""  # Set if the whole snapshot is one file.
    exclusions: Exclusions = Exclusions()
    config: bytes | None = None  # In place of the parent's. The caller's changes apply to either.
    second_parent: SnapshotRecord | None = None
    image: str = ""  # The digest of the container image that it was unpacked from.
    changed: tuple[str, ...] = ()  # While they were being read.
    left_out: tuple[str, ...] = ()
    excluded: Callable[[], Iterable[bytes]] = tuple  # Lists the paths left out by patterns, or as vhs's own.
    remember: Callable[[SnapshotRecord], None] | None = None  # Runs on the CPU pool, beside the commit.


class Producer(Protocol):
    def produce(self, attempt: Attempt) -> Content:
        """Read the source into edits. It is called anew if gc or damage takes a pack that it relied on."""
