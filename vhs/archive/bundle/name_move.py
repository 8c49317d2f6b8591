"""The move of a name to a bundle's snapshot, which is a commit of its own after the copy's.

In between, the snapshot belongs to the name, and nothing tells `name delete` or gc that it is still being
saved. So it may be forgotten, and is then copied from the bundle again.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

from vhs.catalog.names.names import set_name
from vhs.catalog.names.settings import Settings
from vhs.catalog.publication import Publication
from vhs.catalog.publish import ATTEMPTS
from vhs.catalog.refs import Located, find_by_id, located_in
from vhs.catalog.roots import key_of_name, read_root, update_root
from vhs.context import Call
from vhs.errors import ConflictError, NotFoundError
from vhs.format import layout
from vhs.format.roots import Root
from vhs.results import SavedSnapshot


class NameMove:
    """One move. Make it before the copy, so that it sees where the name was when the import began."""

    def __init__(self, call: Call, name: str, wanted: Publication) -> None:
        self._call = call
        self._repo = call.repo
        self._name = name
        self._wanted = wanted
        self.before = self._current()

    def after(self, copy: Callable[[], SavedSnapshot]) -> SavedSnapshot:
        """Call `copy`, as often as its snapshot is forgotten, and move the name to that."""
        for _ in range(ATTEMPTS - 1):
            with suppress(NotFoundError):
                return self._attempt(copy)
        return self._attempt(copy)

    def _attempt(self, copy: Callable[[], SavedSnapshot]) -> SavedSnapshot:
        saved = copy()
        try:
            self.to(saved.id)
        except ConflictError:
            if self.before and not self._current():
                self._disown(saved.id)
            if not find_by_id(self._repo, saved.id):
                copy()
            raise
        if not find_by_id(self._repo, saved.id) and (now := self._current()) and now.snapshot.id == saved.id:
            copy()
        return saved

    def to(self, snapshot_id: str) -> None:
        """Move the name, unless it has been made, moved, deleted or leased since."""
        unchanged = Settings.check(None, None, None)
        expected = self._wanted.if_current or (self.before.snapshot.id if self.before else None)
        token, if_unset = self._wanted.token, self.before is None
        try:
            set_name(self._call, self._name, snapshot_id, unchanged, expected, token, if_unset=if_unset)
        except ConflictError as error:
            raise ConflictError(f"{error}; the snapshot was kept as {snapshot_id}", snapshot_id) from None

    def _current(self) -> Located | None:
        return located_in(read_root(self._repo, key_of_name(self._repo, self._name)))

    def _disown(self, snapshot_id: str) -> None:
        """Take a snapshot out of the deleted name's history, which may be about to be forgotten."""

        def disowned(root: Root) -> Root:
            return root.replace(name="") if root.snapshot and root.name == self._name else root

        update_root(self._repo, read_root(self._repo, layout.snapshot_key(snapshot_id)), disowned)
