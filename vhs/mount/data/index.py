"""The search for an object in the snapshots of a data layer's trees."""

from __future__ import annotations

import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from vhs import _core
from vhs.errors import DamagedError, VhsError
from vhs.manifest.cursor import Cursor, run_id
from vhs.mount.data.users import User
from vhs.mount.views.outages import OUTAGES
from vhs.packs.fetcher import Fetcher
from vhs.snapshot.reader import Reader

_LEAVES_AT_ONCE = 64
_LEAST_LIMIT = 500_000  # Of objects and extents, which take about 150 bytes each.
_SETTLING_SECONDS = 60.0
_MOST_UNASKED = 150_000


class Index:
    """The teacher of `objects`, which learn a snapshot when the kernel asks for something unknown.

    Threads may share one. One of them searches at a time, and the requests for what is known do not wait.
    """

    def __init__(
        self, objects: _core.Objects, pages: Fetcher, folder: str, clear: Callable[[], None]
    ) -> None:
        self._objects, self._pages, self._folder, self._clear = objects, pages, folder, clear
        self._searching = threading.RLock()
        self._limit = _LEAST_LIMIT
        self._was_asked = False
        self._forget()

    def _forget(self) -> None:
        self._users: dict[str, User] = {}  # By file name, in the order in which they were first seen.
        self._learned: set[str] = set()
        self._runs: set[bytes] = set()
        self._settles_at = time.monotonic() + _SETTLING_SECONDS

    def find(self, node: int) -> tuple[bytes, int]:
        """Give an object's size, and the key of a path that has it."""
        if found := self._objects.find(node):
            return found
        self._was_asked = True
        with self._searching:
            if not self._objects.find(node):
                self._read_users()
            errors: list[VhsError] = []
            passed: set[str] = set()
            while not (found := self._objects.find(node)):
                if not (name := self._likeliest(passed)):
                    raise _gravest(errors)
                passed.add(name)
                try:
                    self._search(name, lambda: bool(self._objects.find(node)))
                except VhsError as error:  # That need not be the snapshot of whoever asks.
                    errors.append(error)
            return found

    def learn_ahead(self, has_ended: Callable[[], bool]) -> None:
        """Begin on the first tree while it is still being mounted, and give way to the first search."""

        def is_enough() -> bool:
            return self._was_asked or len(self._objects) > _MOST_UNASKED or has_ended()

        with self._searching, suppress(Exception):  # Whoever needs what failed meets it again.
            self._read_users()
            if name := self._likeliest(set()):
                self._search(name, is_enough)

    def relocate(self, node: int, works: Callable[[], bool]) -> bool:
        """Take each snapshot's present placement in turn, until an object that could not be read `works`.

        gc may have moved it, and another snapshot may have a sound copy of what is damaged.
        """
        with self._searching:
            if works():
                return True
            self._read_users()
            runs: set[bytes] = set()
            for name in {
                user.located.snapshot.id: name for name, user in reversed(self._users.items())
            }.values():
                try:
                    (reader := self._reader(name)).follow()
                    self._users[name] = self._users[name].replace(located=reader.located)
                    reader.read(partial(self._learn, runs, True, lambda: False))
                except OUTAGES:
                    raise
                except VhsError:
                    continue
                if works():
                    return True
            return False

    def trim(self) -> None:
        """Forget everything once most of it is likely that of trees that have gone."""
        if not self._searching.acquire(blocking=False):
            return
        try:
            if time.monotonic() < self._settles_at:
                self._limit = max(_LEAST_LIMIT, 2 * len(self._objects))
            elif len(self._objects) + len(self._runs) > self._limit:
                self._clear()
                self._forget()
        finally:
            self._searching.release()

    def _reader(self, name: str) -> Reader:
        return Reader(self._pages.call, self._users[name].located, self._pages)

    def _read_users(self) -> None:
        names: set[str] = set()
        with suppress(FileNotFoundError):
            names.update(os.listdir(self._folder))
        for name in self._users.keys() - names:
            del self._users[name]
        self._learned &= names
        for name in names - self._users.keys():
            # It may have gone, or be half written: then its tree is not mounted.
            with suppress(FileNotFoundError, DamagedError), open(f"{self._folder}/{name}", "rb") as file:
                user = User.decode(self._pages.call.repo.protection, file.read())
                self._objects.learn(user.changed, False)
                self._users[name] = user.replace(changed=_NOTHING)

    def _likeliest(self, passed: set[str]) -> str | None:
        """Pick the newest of the trees whose base has been looked at the least."""
        looks = Counter(self._users[name].base for name in self._learned | passed)
        left = [name for name in reversed(self._users) if name not in self._learned and name not in passed]
        return min(left, key=lambda name: looks[self._users[name].base], default=None)

    def _search(self, name: str, is_enough: Callable[[], bool]) -> None:
        if self._reader(name).read(partial(self._learn, self._runs, False, is_enough)):
            self._learned.add(name)

    def _learn(self, known: set[bytes], replace: bool, is_enough: Callable[[], bool], cursor: Cursor) -> bool:
        """Learn the runs that are not `known`, until that `is_enough`. Say whether all now are."""
        runs = [(name, run) for run in cursor.runs() if (name := run_id(run, placed=replace)) not in known]
        for first in range(0, len(runs), _LEAVES_AT_ONCE):
            if is_enough():
                return False
            batch = runs[first : first + _LEAVES_AT_ONCE]
            self._objects.learn(cursor.pages.table(*(leaf for _, run in batch for leaf in run)), replace)
            known.update(name for name, _ in batch)
        return True


_NOTHING = _core.Table()


def _gravest(errors: list[VhsError]) -> VhsError:
    """Pick the error to give for an object that was not found. An outage can be waited out."""
    outages: Iterator[VhsError] = (error for error in errors if isinstance(error, OUTAGES))
    return next(
        outages, errors[0] if errors else DamagedError("no mounted snapshot has the file that was read")
    )
