"""What was read after the last resume of a name or a snapshot, so that the next one can fetch it first.

The list is kept in the repository, since it is a new host that gains by it. It names parts of files and
not frames, so it still fits once the name has moved. It is only a hint: any failure here is ignored.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice

from vhs.context import Repo
from vhs.errors import VhsError
from vhs.format import layout, wire
from vhs.format.pages import PageRef
from vhs.format.records import Frame
from vhs.mount.views.read_ahead import MountFetcher
from vhs.runtime.threads import start_thread
from vhs.snapshot.files import FileReader
from vhs.snapshot.reader import Reader

Part = tuple[bytes, int]  # A file's key, and which of its parts.

# A list is also stored this long after the start, since a host may vanish without unmounting.
RESUME_SECONDS = 30.0

_MAGIC = b"VHSH"
_NONCE_SIZE = 16
_PART_SIZE = 128 << 10
_MAX_PARTS = 4096
_SHARED_PARTS = 4 * _MAX_PARTS
_BATCH = 256
_STORE_SECONDS = 3.0


class Reads:
    """The parts that have been read, in order of first use. Threads add to it without a lock.

    One that is `shared` by a data layer's trees lasts, so it keeps the latest parts and not the first.
    """

    def __init__(self, shared: bool = False) -> None:
        self._shared = shared
        self._parts: dict[Part, None] = {}

    def note(self, key: bytes, offset: int, length: int) -> None:
        if self._shared and len(self._parts) >= _SHARED_PARTS:
            self._parts = dict.fromkeys(self.parts()[_MAX_PARTS:])
        if self._shared or len(self._parts) < _MAX_PARTS:
            for part in range(offset // _PART_SIZE, -(-(offset + length) // _PART_SIZE)):
                self._parts[key, part] = None

    def parts(self) -> list[Part]:
        return list(self._parts)


class ReadHistory:
    """The lists that are stored for the keys of the `roots` that a mount came from, the best first."""

    def __init__(self, repo: Repo, roots: Sequence[str]) -> None:
        self._repo = repo
        self._keys = [layout.PREFETCH + root for root in roots]
        self._stored: list[Part] = []
        self._loaded: list[Part] = []

    def store_soon(self, parts: Iterable[Part]) -> None:
        """Replace the lists, unless nothing has changed. An unmount waits for this, so it gives up early."""
        with suppress(VhsError):
            start_thread(partial(self._store, parts), "vhs-history").join(_STORE_SECONDS)

    def hand_down(self, root: str, parts: Iterable[Part]) -> None:
        """Give a snapshot that was saved from the mount a list: what was read, then what was expected."""
        ReadHistory(self._repo, [root]).store_soon(dict.fromkeys(chain(parts, self._loaded)))

    def _store(self, found: Iterable[Part]) -> None:
        with suppress(VhsError):
            if (parts := list(islice(found, _MAX_PARTS))) in ([], self._stored):
                return
            listed = wire.sequence(wire.string(key) + wire.number(part) for key, part in parts)
            data = wire.wrap(_MAGIC, os.urandom(_NONCE_SIZE) + listed)
            self._stored = parts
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
                    self._loaded = [(reader.string(), reader.number()) for _ in reader.count()][:_MAX_PARTS]
                    return self._loaded
        return []


def prefetch(parts: Sequence[Part], reader: Reader, frames: MountFetcher) -> None:
    for first in range(0, len(parts), _BATCH):
        batch = parts[first : first + _BATCH]
        spans = [((key, 0), (key, (part + 1) * _PART_SIZE)) for key, part in batch]
        frames.load({leaf.frame for span in spans for leaf in _ends(reader.cursor.leaves(*span))})
        wanted: list[Frame] = []
        for key, part in batch:
            if record := reader.cursor.find(key):
                file = FileReader(reader, record)
                wanted += (Frame(*e.frame) for e in file.extents(part * _PART_SIZE, (part + 1) * _PART_SIZE))
        frames.fetch_soon(wanted)


def _ends(leaves: list[PageRef]) -> list[PageRef]:
    """Give the first leaf, which has a file's entry, and the last, which has the part in question."""
    return leaves[:1] + leaves[-1:]
