"""What `copy` and `gc` return."""

from __future__ import annotations

from vhs.results import Page
from vhs.value import Value


class CopiedSnapshot(Value):
    id: str  # In the destination. It differs from `source_id` only if either side is encrypted.
    source_id: str
    name: str | None  # The name that now points to it, if it was asked for by one.
    bytes_stored: int


class Copied(Page[CopiedSnapshot]):
    """What a copy did. Its items are in the order that they were asked for."""

    repository: str  # The destination.
    bytes_stored: int


class Collected(Value):
    """What a gc did or, in a dry run, would do."""

    dry_run: bool
    expired_names: tuple[str, ...]
    expired_snapshots: tuple[str, ...]
    writers_cleared: int  # Writers that had crashed or stalled.
    packs_deleted: int  # The compacted ones included.
    packs_compacted: int
    bytes_written: int  # By compaction.
    bytes_freed: int  # What was deleted, less what was written.
    bytes_in_grace: int  # In unused packs that are too young to go.
