"""Stores that append each object to one file, and the calls that write to them."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager

from xxhash import xxh3_64

from vhs.archive.output import Output
from vhs.catalog.publish import new_writer_id
from vhs.catalog.roots import read_root
from vhs.context import Call, Repo
from vhs.format import layout
from vhs.format.bundles import Place
from vhs.format.config import Config
from vhs.format.frames import DEFAULT_LEVEL
from vhs.format.protection import Protection
from vhs.format.roots import Root, Stub
from vhs.format.snapshots import SnapshotRecord
from vhs.packs.writer import PackWriter
from vhs.runtime.job import Tasks
from vhs.store import Store
from vhs.store.bundle import BundleStore


class AppendingStore(BundleStore):
    """A store that appends to `output`. It can be read only if `file` is what that writes to."""

    def __init__(self, location: str, output: Output, file: int = -1) -> None:
        super().__init__(location, file, {})
        self._output = output
        self._lock = threading.Lock()

    def put(self, key: str, parts: Sequence[bytes]) -> None:
        checksum = xxh3_64()
        for part in parts:
            checksum.update(part)
        with self._lock:
            offset = self._output.size
            for part in parts:
                self._output.write(part)
            self.objects[key] = Place(offset, self._output.size - offset, checksum.intdigest())


class StagingStore(AppendingStore):
    """An appending store that reads the packs that it lacks from `behind`."""

    def __init__(self, location: str, output: Output, file: int, behind: Store) -> None:
        super().__init__(location, output, file)
        self._behind = behind

    def read_range(self, key: str, start: int, length: int) -> bytes | None:
        if key.startswith(layout.PACKS) and key not in self.objects:
            return self._behind.read_range(key, start, length)
        return super().read_range(key, start, length)


@contextmanager
def open_beside(call: Call, store: Store, config: Config, protection: Protection) -> Iterator[Call]:
    """Continue a call in a bundle's store, which may be a slow pipe."""
    with closing((repo := Repo(call.host.apart(), store, config, protection)).io):
        yield call.on(repo)


def put_parent_stub(source: Repo, destination: Repo, snapshot: SnapshotRecord) -> None:
    """Store a stub of a snapshot's parent, whose time finds its copy in a repository with another key."""
    if snapshot.parent:
        key = layout.snapshot_key(snapshot.parent)
        root = read_root(source, key).root
        if parent := root.snapshot or root.stub:
            stub = Root(stub=Stub(ancestor=None, time_ns=parent.time_ns))
            destination.store.put(key, [destination.protection.seal(stub.encode(), key)])


def write_packs(call: Call, send: Callable[[PackWriter], SnapshotRecord]) -> SnapshotRecord:
    """Have `send` write packs, with no commit, so only to a store that no gc runs in."""
    with Tasks(call) as uploads:
        packs = PackWriter(call.repo, uploads, new_writer_id(), DEFAULT_LEVEL)
        snapshot = send(packs)
        packs.flush()
    return snapshot
