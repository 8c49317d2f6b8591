"""What `merge`, `rebase` and `purge` return."""

from __future__ import annotations

from typing import Literal

from vhs.results import Change, Page, SavedSnapshot
from vhs.results.mounts import Pin
from vhs.value import Value

ConflictKind = Literal["both changed", "changed and deleted", "file and directory", "binary"]


class Conflict(Value):
    """A path on which the two sides of a merge disagree."""

    path: str
    kind: ConflictKind


class Merged(SavedSnapshot):
    """The snapshot that a merge or a rebase has saved."""

    ancestor: str
    resolved: tuple[Conflict, ...]  # By `prefer`.


class MergePlan(Value):
    """What a merge or a rebase would do."""

    ours: str
    theirs: str
    ancestor: str
    resolved: tuple[Conflict, ...]  # By `prefer`.
    changes: tuple[Change, ...]  # From ours.


class Rewritten(Value):
    """A snapshot that held a purged path, and the one that has taken its place."""

    old_id: str
    id: str | None  # None in a dry run.
    name: str | None  # The one that it was saved under.
    names: tuple[str, ...]  # Those that were moved from the old one.


class Purged(Page[Rewritten]):
    """What a purge did or, in a dry run, would do; and what still holds a snapshot that has the paths."""

    dry_run: bool
    pins: tuple[Pin, ...]
    leases: tuple[str, ...]  # Names that were not moved, since they are leased.
    names: tuple[str, ...]  # Names that were not chosen, and are at a snapshot that was searched.
