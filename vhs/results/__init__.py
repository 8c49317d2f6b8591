"""What calls return: here those that save, restore and browse, and in the submodules the rest."""

from __future__ import annotations

import stat
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, BinaryIO, Generic, Literal, TypeVar

from vhs.errors import UsageError
from vhs.value import Value

if TYPE_CHECKING:
    from datetime import datetime

    from vhs.format.paths import AnyPath

Item = TypeVar("Item")
EntryType = Literal["file", "directory", "symlink", "fifo", "character-device", "block-device"]

ENTRY_TYPES: Mapping[int, EntryType] = {
    stat.S_IFREG: "file",
    stat.S_IFDIR: "directory",
    stat.S_IFLNK: "symlink",
    stat.S_IFIFO: "fifo",
    stat.S_IFCHR: "character-device",
    stat.S_IFBLK: "block-device",
}


class Snapshot(Value):
    """A saved state. Any call that takes a REF takes one of these too."""

    id: str
    parent: str | None
    name: str | None  # The one that it was saved under.
    created_ns: int
    expires_ns: int | None
    tags: Mapping[str, str]
    file_name: str | None  # Set if the snapshot is one file instead of a tree.
    entries: int
    size: int  # The sum of its files' lengths, holes and each hard link included.
    excludes: tuple[str, ...]
    second_parent: str | None = None  # A merge's or a rebase's.
    _config: bytes = b""
    _open: Callable[[AnyPath | None], BinaryIO] | None = None

    @property
    def config(self) -> dict[str, Any]:
        """A new copy of its config. That may hold secrets, so it is not among the fields that are printed."""
        if not self._config:
            return {}
        from vhs.format.snapshot_config import decode_config

        return decode_config(self._config)

    @property
    def created(self) -> datetime:
        from datetime import UTC, datetime

        return datetime.fromtimestamp(self.created_ns // 1000 / 1e6, UTC)

    def open(self, path: AnyPath | None = None) -> BinaryIO:
        """Open a file for reading. It is seekable, and fetches only what is read.

        Symlinks are followed within the snapshot. A snapshot of one file needs no path.
        """
        if self._open is None:
            raise UsageError("this copy of a snapshot has no repository; use repo.show(snapshot).open(...)")
        return self._open(path)

    def __getstate__(self) -> dict[str, object]:
        return self.as_dict() | {"_config": self._config}


class SavedSnapshot(Snapshot):
    """A snapshot, and what saving it cost."""

    repository: str
    bytes_read: int  # From the source.
    bytes_stored: int  # Added to the repository's packs.
    changed_during_read: tuple[str, ...]
    left_out: tuple[str, ...]  # Sockets, other mounts, and vhs's own folders.
    new_credentials: tuple[str, ...] = ()  # Well-known credential files that its relatives lack.


# `Generic` comes first, or `Page[Snapshot]` would fail in an annotation that is evaluated.
class Page(Generic[Item], Value):
    """Part of a listing. Pass `cursor` back for the next part; it is None at the end."""

    items: tuple[Item, ...]
    cursor: str | None = None

    def __iter__(self) -> Iterator[Item]:
        return iter(self.items)

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> Item:
        return self.items[index]


class Entry(Value):
    """One path in a snapshot. Names are decoded as `os.fsdecode` does, which loses nothing."""

    path: str
    type: EntryType
    mode: int  # The permission bits.
    uid: int
    gid: int
    mtime_ns: int
    size: int
    links: int
    target: str | None  # A symlink's.
    device: tuple[int, int] | None  # Major and minor.
    xattrs: tuple[tuple[str, bytes], ...]


class Change(Value):
    path: str
    action: Literal["create", "update", "remove"]


class Missing(Value):
    """Something that a salvage could not restore.

    "data": these byte `ranges` of a file, whose rest is at `kept_as`, if any is left. "metadata": that of a
    directory. "entries": any that the manifest held from `path` to `until`, or else to its end.
    """

    path: str
    what: Literal["data", "metadata", "entries"]
    ranges: tuple[tuple[int, int], ...] = ()  # Half-open.
    kept_as: str | None = None
    until: str | None = None


class Restored(Value):
    """What a restore did or, in a dry run, would do."""

    id: str
    target: str
    created: int
    updated: int
    removed: int
    bytes_read: int  # From the target, to compare it.
    bytes_written: int
    not_restored: tuple[tuple[str, int], ...]  # Kinds of metadata that were refused, with counts.
    changes: tuple[Change, ...] | None  # Only in a dry run.
    missing: tuple[Missing, ...] = ()  # Only after a salvage.


class Damage(Value):
    """One problem, and the snapshot that it hits, if any. "." stands for everything in it."""

    problem: str
    snapshot: str | None
    paths: tuple[str, ...]


class Verification(Value):
    snapshots: int
    packs: int
    bytes_read: int
    damage: tuple[Damage, ...]


class CacheInfo(Value):
    """The host cache, for all repositories together. Sizes are bytes."""

    location: str
    limit: int
    size: int
    bytes_in_frames: int  # The part that is frames and pages; the rest is indexes and the like.
    files: int


class Cleared(Value):
    bytes_freed: int


class Warmed(Value):
    id: str
    size: int  # Of the stored frames that hold the snapshot's data.
    bytes_fetched: int  # Of those that the cache lacked.
