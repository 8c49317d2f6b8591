"""One pass over all roots, which finds the snapshots that have some paths and all that holds them."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from vhs.catalog.lineage import Lineage
from vhs.catalog.refs import Located, located_in, no_such
from vhs.catalog.root_scan import BATCH, list_roots
from vhs.catalog.roots import StoredRoot, read_root
from vhs.context import Call
from vhs.errors import DamagedError, NotFoundError, UsageError
from vhs.format import layout
from vhs.format.snapshots import SnapshotRecord
from vhs.manifest.cursor import Cursor
from vhs.packs.fetcher import Fetcher
from vhs.snapshot.lookup import refuse_symlinks
from vhs.snapshot.reader import Reader


class Tainted(NamedTuple):
    """A snapshot that has one of the paths, with the roots that are to give it up."""

    located: Located
    own: StoredRoot | None
    names: list[StoredRoot]
    stays: bool  # It was saved under a name that was not chosen.


class Search:
    """The search of snapshots for some keys. It remembers each manifest that it has looked in."""

    def __init__(self, call: Call, keys: Sequence[bytes]) -> None:
        self._call, self._keys = call, keys
        self._outcomes: dict[bytes, bool] = {}
        self.found: set[bytes] = set()
        self.behind_symlinks: dict[bytes, UsageError] = {}
        self.damage: DamagedError | None = None

    def has_seen(self, located: Located) -> bool:
        return located.snapshot.manifest.content_id in self._outcomes

    def tainted(self, snapshots: Sequence[Located]) -> list[Located]:
        new = [each for each in snapshots if not self.has_seen(each)]
        self._call.phase("search", "objects", lambda: (len(self._outcomes), None))
        for at, located in enumerate(new):
            self._call.check()
            if not at % BATCH:
                with suppress(DamagedError):  # This only saves round trips.
                    Fetcher(self._call).load(each.snapshot.manifest.frame for each in new[at : at + BATCH])
            try:
                self._outcomes[located.snapshot.manifest.content_id] = Reader(self._call, located).read(
                    self._has
                )
            except NotFoundError:  # It has been forgotten since.
                pass
            except DamagedError as error:
                self.damage = error
        return [each for each in snapshots if self._outcomes.get(each.snapshot.manifest.content_id)]

    def _has(self, cursor: Cursor) -> bool:
        found = set(filter(cursor.find, self._keys))
        self.found |= found
        for key in set(self._keys) - found - self.behind_symlinks.keys():
            try:
                refuse_symlinks("purge", cursor, key)
            except UsageError as error:
                self.behind_symlinks[key] = error
        return bool(found)


class Survey:
    """What is left to do, oldest first, and what holds the paths but is not to be changed.

    With `chosen` names, only their snapshots and whatever they are at are searched.
    """

    def __init__(self, call: Call, search: Search, chosen: Collection[str]) -> None:
        keys = list_roots(call, layout.ROOT_PREFIXES)
        self.roots: list[StoredRoot] = call.map_io(partial(read_root, call.repo), keys)
        self.lineage = Lineage(self.roots)
        holders: dict[str, list[Located]] = defaultdict(list)
        for found in filter(None, map(located_in, self.roots)):
            holders[found.snapshot.id].append(found)
        self.snapshots = [each[-1] for each in holders.values()]  # In its own root, which sorts last.
        self.work: list[Tainted] = []
        self.pins: list[StoredRoot] = []
        self.leases: list[str] = []
        self.other_names: list[str] = []
        self._chosen = chosen
        searched = [
            each[0]
            for each in holders.values()
            if search.has_seen(each[0]) or any(self._is_chosen(found.holder) for found in each)
        ]
        for located in sorted(search.tainted(searched), key=lambda each: _age(each.snapshot)):
            self._sort(located, [each.holder for each in holders[located.snapshot.id]])

    def require_names(self, call: Call) -> None:
        known = {seen.root.name for seen in self.roots if seen.root.snapshot}
        for name in sorted(set(self._chosen) - known):
            raise no_such(call.repo.store, name)

    def _is_chosen(self, seen: StoredRoot) -> bool:
        return not self._chosen or seen.root.name in self._chosen

    def _sort(self, located: Located, holders: list[StoredRoot]) -> None:
        own, names, stays = None, [], False
        for seen in holders:
            if seen.key.startswith(layout.PINS):
                self.pins.append(seen)
            elif seen.key.startswith(layout.SNAPSHOTS):
                own, stays = (seen, False) if self._is_chosen(seen) else (None, True)
            elif not self._is_chosen(seen):
                self.other_names.append(seen.root.name)
            elif seen.root.is_leased(time.time_ns()):
                self.leases.append(seen.root.name)
            else:
                names.append(seen)
        if stays:  # Each name gets a child of its own.
            self.work += (Tainted(located, None, [name], stays) for name in names)
        elif own or names:
            self.work.append(Tainted(located, own, names, stays))


def _age(snapshot: SnapshotRecord) -> tuple[int, str]:
    return snapshot.time_ns, snapshot.id
