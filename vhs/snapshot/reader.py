"""The reader of one snapshot, which follows its data wherever gc moves that."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from vhs import _core
from vhs.catalog.refs import Located, find_by_id, relocate
from vhs.catalog.syntax import short
from vhs.context import Call
from vhs.errors import DamagedError
from vhs.manifest.cursor import KEPT_LEAVES, Cursor
from vhs.manifest.pages import PageReader
from vhs.packs.fetcher import Fetcher

Result = TypeVar("Result")


class Reader:
    """A snapshot with a cursor on its latest known placement. It is as thread-safe as that cursor."""

    def __init__(
        self,
        call: Call,
        located: Located,
        frames: Fetcher | None = None,
        kept_leaves: int | None = KEPT_LEAVES,
    ) -> None:
        self.call = call
        self.frames = frames or Fetcher(call)
        self._kept_leaves = kept_leaves
        self._move_to(located)

    def _move_to(self, located: Located) -> None:
        # The cursor goes first, so a thread that finds no further move sees that it has changed.
        self.cursor = Cursor(PageReader(self.frames), located.snapshot.manifest, self._kept_leaves)
        self.located, self.snapshot = located, located.snapshot

    def follow(self) -> bool:
        """Move to the snapshot's new placement, and say if it has one. Raise if it has been forgotten."""
        if moved := relocate(self.call.repo, self.located):
            self._move_to(moved)
        return moved is not None

    def read(self, work: Callable[[Cursor], Result], *others: Reader) -> Result:
        """Call `work`, and again whenever it failed only because gc moved this snapshot or `others`."""
        while True:
            cursor = self.cursor
            try:
                return work(cursor)
            except DamagedError as error:
                moves = [reader.follow() for reader in (self, *others)]
                if not any(moves) and self.cursor is cursor:  # Another thread may have followed first.
                    suspects = " or ".join(short(reader.snapshot.id) for reader in (self, *others))
                    raise DamagedError(
                        f"snapshot {suspects} is damaged: {error}; "
                        "`vhs verify --read-data` lists all that is hit"
                    ) from error


def load_if_at_hand(call: Call, snapshot_id: str | None) -> _core.Table | None:
    """Load all entries of a snapshot that would only save work, unless it is forgotten or cannot be read."""
    with suppress(DamagedError):
        if snapshot_id and (located := find_by_id(call.repo, snapshot_id)):
            return Reader(call, located).cursor.load()
    return None
