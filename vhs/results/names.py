"""What the calls on names, leases, lineage, differences and usage return."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Literal

from vhs.results import Entry, Page
from vhs.value import Value

Aspect = Literal["type", "content", "mode", "owner", "mtime", "xattrs", "links"]


class Name(Value):
    """A name, and the snapshot that it is at."""

    name: str
    id: str
    tags: Mapping[str, str]
    changed_ns: int
    expires_ns: int | None
    keep_last: int | None
    leased_until_ns: int | None  # None unless somebody's lease is running.


class Fork(Name):
    created: bool  # False if the name was there already, which takes `exist_ok`.


class DeletedName(Value):
    name: str
    forgotten: tuple[str, ...]  # The IDs of the snapshots that were saved under it.


class Forgotten(Value):
    """A forgotten snapshot. It stays restorable for as long as any of these names or pins holds it."""

    id: str
    names: tuple[str, ...]
    pins: tuple[str, ...]


class Lease(Value):
    """The right to move a name. Any call that takes a token takes one of these too."""

    name: str
    token: str
    expires_ns: int  # As of when it was acquired or renewed.
    _is_lost: Callable[[], bool] | None = None

    @property
    def lost(self) -> bool:
        """Whether `Repository.lease` has found, when renewing, that it was broken or taken over."""
        return bool(self._is_lost and self._is_lost())

    def __getstate__(self) -> dict[str, object]:
        return self.as_dict()


class Relative(Value):
    """A snapshot's place in a family tree."""

    id: str
    parent: str | None  # Its nearest ancestor in the tree.
    name: str | None  # The one that it was saved under.
    names: tuple[str, ...]  # Those that are at it now.
    created_ns: int
    tags: Mapping[str, str]
    forgotten: bool  # It is shown only because it joins others.
    second_parent: str | None = None  # For a merge, the nearest ancestor on its other side.


class Difference(Value):
    path: str
    change: Literal["added", "removed", "modified"]
    aspects: tuple[Aspect, ...]  # What differs in a modified entry.
    before: Entry | None
    after: Entry | None
    # Only with `patch` or `stat`, and not for a binary file:
    lines_added: int | None = None
    lines_removed: int | None = None
    patch: str | None = None  # Only with `patch`. Encode it as UTF-8 with `surrogateescape` for its bytes.


class Share(Value):
    """The space of the snapshots that have one name, or one value of a tag. `key` is None for the rest."""

    key: str | None
    snapshots: int
    bytes_logical: int  # The sum of their sizes.
    bytes_referenced: int  # The stored bytes that they need, each counted once.
    bytes_exclusive: int  # Those of them that nothing else needs.


class Usage(Page[Share]):
    """The space that snapshots take in total. It has items only if a grouping was asked for."""

    snapshots: int
    bytes_logical: int
    bytes_referenced: int
    bytes_stored: int  # All packs, with what gc has yet to free.
