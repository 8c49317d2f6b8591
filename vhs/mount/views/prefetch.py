"""What was read after the last resume of a name or a snapshot, so that the next one can fetch it first.

The list is kept in the repository, since it is a new host that gains by it. It names parts of files and
not frames, so it still fits once the name has moved. It is only a hint: any failure here is ignored.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress

from vhs.context import Repo
from vhs.errors import VhsError
from vhs.format import layout, wire
from vhs.format.pages import PageRef
from vhs.format.records import Frame
from vhs.mount.views.nodes import Nodes
from vhs.mount.views.read_ahead import MountFetcher
from vhs.snapshot.files import FileReader

Part = tuple[bytes, int]  # A file's key, and which of its parts.

_MAGIC = b"VHSH"
_NONCE_SIZE = 16
_PART_SIZE = 128 << 10
_MAX_PARTS = 4096
_BATCH = 256


class ReadHistory:
    """The parts that a mount reads, stored for the keys of the `roots` that it came from, the best first."""

    def __init__(self, repo: Repo, roots: Sequence[str]) -> None:
        self._repo = repo
        self._keys = [layout.PREFETCH + root for root in roots]
        self._parts: dict[Part, None] = {}  # In order of first use. Threads add to it without a lock.
        self._stored = 0

    def note(self, key: bytes, offset: int, length: int) -> None:
        if len(self._parts) < _MAX_PARTS:
            for part in range(offset // _PART_SIZE, -(-(offset + length) // _PART_SIZE)):
                self._parts[key, part] = None

    def store(self) -> None:
        """Replace the lists, if more has been read since the last time."""
        parts = list(self._parts)
        if len(parts) == self._stored:
            return
        listed = wire.sequence(wire.string(key) + wire.number(part) for key, part in parts)
        data = wire.wrap(_MAGIC, os.urandom(_NONCE_SIZE) + listed)
        self._stored = len(parts)
        with suppress(VhsError):
            for key in self._keys:
                old = self._repo.store.read(key)
                self._repo.store.swap(
                    key, self._repo.protection.seal(data, key), old.version if old else None
                )

    def load(self) -> list[Part]:
        for key in self._keys:
            with suppress(VhsError):
                if stored := self._repo.store.read(key):
                    reader = wire.unwrap(_MAGIC, bytes(self._repo.protection.unseal(stored.data, key)), key)
                    reader.fixed(_NONCE_SIZE)
                    return [(reader.string(), reader.number()) for _ in reader.count()][:_MAX_PARTS]
        return []


def prefetch(parts: Sequence[Part], nodes: Nodes, frames: MountFetcher) -> None:
    for first in range(0, len(parts), _BATCH):
        batch = parts[first : first + _BATCH]
        spans = [((key, 0), (key, (part + 1) * _PART_SIZE)) for key, part in batch]
        frames.load({leaf.frame for span in spans for leaf in _ends(nodes.reader.cursor.leaves(*span))})
        wanted: list[Frame] = []
        for key, part in batch:
            if node := nodes.find(key):
                file = FileReader(nodes.reader, node.record)
                wanted += (Frame(*e.frame) for e in file.extents(part * _PART_SIZE, (part + 1) * _PART_SIZE))
        frames.fetch_soon(wanted)


def _ends(leaves: list[PageRef]) -> list[PageRef]:
    """Give the first leaf, which has a file's entry, and the last, which has the part in question."""
    return leaves[:1] + leaves[-1:]
