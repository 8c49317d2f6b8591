"""The inventory of everything that keeps packs alive."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property

from vhs.catalog.root_scan import BATCH, list_roots, read_roots
from vhs.catalog.roots import StoredRoot, read_root
from vhs.context import Call, Repo
from vhs.errors import DamagedError
from vhs.format import layout
from vhs.store import ObjectInfo, Store


class Inventory:
    """Every root, and every reservation, each as it was at some moment of one pass."""

    def __init__(self, roots: Iterable[StoredRoot], reservations: Iterable[StoredRoot]) -> None:
        self.roots = list(roots)
        self.reservations = list(reservations)
        self.intents = [intent for seen in (*self.roots, *self.reservations) for intent in seen.root.intents]
        self.writers = {intent.writer for intent in self.intents}

    @cached_property
    def committed(self) -> set[bytes]:
        return {pack for seen in self.roots if seen.root.snapshot for pack in seen.root.snapshot.packs()}

    @cached_property
    def _used(self) -> set[bytes]:
        return self.committed.union(*(intent.packs for intent in self.intents))

    def is_being_written(self, pack: bytes) -> bool:
        return pack[: layout.WRITER_ID_SIZE] in self.writers

    def holds(self, pack: bytes) -> bool:
        return pack in self._used or self.is_being_written(pack)


def take_inventory(call: Call) -> Inventory:
    """G3: read every reservation and root. One unreadable root is an error."""
    # A writer gives up its reservation only once a root has taken over, so reservations are read first.
    reservations = list(read_roots(call, layout.WRITERS, skip_damaged=True))
    keys = list_roots(call, layout.ROOT_PREFIXES)
    roots: list[StoredRoot] = []
    call.phase("roots", "objects", lambda: (len(roots), len(keys)))
    for start in range(0, len(keys), BATCH):
        roots += call.map_io(lambda key: _read(call.repo, key), keys[start : start + BATCH])
    return Inventory(roots, reservations)


def _read(repo: Repo, key: str) -> StoredRoot:
    try:
        return read_root(repo, key)
    except DamagedError as error:
        commands = {layout.SNAPSHOTS: "forget", layout.NAMES: "name delete", layout.PINS: "pin delete"}
        command = commands[key[: key.index("/") + 1]]
        if repo.protection.encrypted and key.startswith(layout.NAMES):
            command += f" {key}"
        raise DamagedError(
            f"{error}, so gc deletes nothing; put it back from a copy, or give it up with `vhs {command}`"
        ) from error


def list_packs(store: Store) -> dict[bytes, ObjectInfo]:
    """List the packs. Whatever else lies among them is not ours to delete."""
    return {pack: item for item in store.list(layout.PACKS) if (pack := layout.pack_of(item.key))}
