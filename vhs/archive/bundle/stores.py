"""Stores that append each object to one file, and the contexts that write to them."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from xxhash import xxh3_64

from vhs.archive.output import Output
from vhs.catalog.commit import new_writer_id
from vhs.catalog.roots import read_root
from vhs.context import Context
from vhs.format import layout
from vhs.format.bundles import Place
from vhs.format.config import Config
from vhs.format.frames import DEFAULT_LEVEL
from vhs.format.protection import Protection
from vhs.format.roots import Root, Stub
from vhs.format.snapshots import SnapshotRecord
from vhs.packs.writer import PackWriter
from vhs.runtime.job import Job, Tasks
from vhs.store import Store
from vhs.store.bundle import BundleStore


class AppendingStore(BundleStore):
    """What has been put can be read only if `file` is what `output` writes to."""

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
    """Reads the packs that it lacks from `behind`."""

    def __init__(self, location: str, output: Output, file: int, behind: Store) -> None:
        super().__init__(location, output, file)
        self._behind = behind

    def read_range(self, key: str, start: int, length: int) -> bytes | None:
        if key.startswith(layout.PACKS) and key not in self.objects:
            return self._behind.read_range(key, start, length)
        return super().read_range(key, start, length)


@contextmanager
def context_beside(
    context: Context, store: Store, config: Config, protection: Protection
) -> Iterator[Context]:
    """It shares the CPU threads but has its own for I/O, so that a slow pipe holds up no other call."""
    beside = Context(store, config, protection, context.cache, 1)
    beside.cpu = context.cpu
    try:
        yield beside
    finally:
        beside.io.close()


def put_parent_stub(source: Context, destination: Context, snapshot: SnapshotRecord) -> None:
    """The parent's time is what finds its copy in a repository with another key."""
    if snapshot.parent:
        key = layout.snapshot_key(snapshot.parent)
        root = read_root(source, key).root
        if parent := root.snapshot or root.stub:
            stub = Root(stub=Stub(ancestor=None, time_ns=parent.time_ns))
            destination.store.put(key, [destination.protection.seal(stub.encode(), key)])


def write_packs(context: Context, job: Job, send: Callable[[PackWriter], SnapshotRecord]) -> SnapshotRecord:
    """For a store that no gc runs in, so that nothing need be committed."""
    with Tasks(job) as uploads:
        packs = PackWriter(context, uploads, new_writer_id(), DEFAULT_LEVEL)
        snapshot = send(packs)
        packs.flush()
    return snapshot
