"""The answers to those of a data layer's requests that C does not have at hand."""

from __future__ import annotations

import errno
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from vhs import _core
from vhs.context import Repo
from vhs.errors import DamagedError
from vhs.format.paths import MAX_NAME, path_of
from vhs.format.records import Extent, Frame
from vhs.mount.data.frames import HeldFrames
from vhs.mount.data.index import Index
from vhs.mount.fuse import protocol
from vhs.mount.fuse.connection import Handler, Reply
from vhs.mount.fuse.protocol import BODY
from vhs.mount.views.outages import OutageWait
from vhs.mount.views.prefetch import Reads
from vhs.mount.views.read_ahead import MountFetcher, ReadAhead
from vhs.runtime.messages import printable
from vhs.snapshot.files import read_extents

_BLOCK = 4096
_EXTENTS_AT_ONCE = 256
_HOPELESS_SECONDS = 2.0  # The kernel repeats a failed read, which must not search all snapshots again.


class _Object:
    """One content, whose extents are asked for as they are needed, since the index may be cleared."""

    def __init__(self, objects: _core.Objects, index: Index, node: int) -> None:
        self._objects, self._index, self._node = objects, index, node
        self.key, self.size = index.find(node)

    def extents(self, start: int, stop: int) -> Iterator[Extent]:
        while (some := self._objects.extents(self._node, start, stop, _EXTENTS_AT_ONCE)) != []:
            if some is None:
                self._index.find(self._node)
                continue
            yield from map(Extent._make, some)
            start = some[-1][0] + some[-1][1]


class DataView:
    """The FUSE handlers of a data layer, whose trees are listed in the folder `users`. Threads share one."""

    def __init__(self, repo: Repo, directory: str, users: str, salt: int, reads: Reads) -> None:
        self.objects = _core.Objects(repo.protection.hasher, salt)
        self._frames, self._pages = HeldFrames(repo, self.objects, directory), MountFetcher(repo)
        self._index = Index(self.objects, self._pages, users, self._frames.clear_objects)
        self._reads = reads
        self._read_ahead = ReadAhead(self._frames) if repo.store.remote else None
        self._outages = OutageWait(0, bool)
        self._hopeless: dict[int, float] = {}

    def wait_out_outages(self, outages: OutageWait) -> None:
        self._outages = outages
        self._frames.unmounted.has_ended = self._pages.unmounted.has_ended = outages.has_ended

    def handlers(self) -> dict[int, Handler]:
        operations: dict[int, Handler] = {
            protocol.LOOKUP: self._look_up,
            protocol.GETATTR: self._describe,
            protocol.READ: self._read,
            protocol.LSEEK: self._describe,
            protocol.STATFS: lambda node, request: protocol.STATFS_OUT.pack(
                *[0] * 5, _BLOCK, MAX_NAME, _BLOCK
            ),
        }
        return {
            operation: partial(self._outages.answer, handler) for operation, handler in operations.items()
        }

    def learn_ahead(self, has_ended: Callable[[], bool]) -> None:
        """Spare the first read some of its search, unless that would take requests to a bucket."""
        if not self._pages.call.repo.store.remote:
            self._index.learn_ahead(has_ended)

    def trim(self) -> None:
        """Give back the memory that is not in use. Call it every few seconds."""
        self._frames.drop_if_idle()
        self._index.trim()
        self._hopeless.clear()

    def close(self) -> None:
        self._frames.clear_objects()

    def _object(self, node: int) -> _Object:
        return _Object(self.objects, self._index, node)

    def _look_up(self, _: int, request: memoryview) -> Reply:
        node = self.objects.node(protocol.name_at(request, BODY))
        return errno.ENOENT if node is None else self._describe(node, request)

    def _describe(self, node: int, request: memoryview) -> Reply:
        for _ in range(2):  # The index may be cleared in between.
            self._index.find(node)
            if reply := self.objects.answer(request):
                return reply
        raise DamagedError("two contents have one node number; it changes once all trees are unmounted")

    def _read(self, node: int, request: memoryview) -> Reply:
        offset, size = protocol.IO_IN.unpack_from(request, BODY)
        file = self._object(node)
        size = max(0, min(size, file.size - offset))
        if self._read_ahead:
            self._reads.note(file.key, offset, size)
            self._read_ahead.note(node, file, offset, size)
        with suppress(DamagedError):
            self._frames.load_for_reader(
                [Frame(*extent.frame) for extent in file.extents(offset, offset + size)]
            )
            if (reply := self.objects.answer(request)) is not None:
                return reply
        return self._read_with_care(node, file, offset, memoryview(bytearray(size)))

    def _read_with_care(self, node: int, file: _Object, offset: int, buffer: memoryview) -> Reply:
        """Read what C would not: a redacted chunk, a damaged one, or one that gc has moved."""
        failures: list[tuple[list[Extent], DamagedError]] = []

        def works() -> bool:
            extents = list(file.extents(offset, offset + len(buffer)))
            # Each place gets a second try, since what was wrong has been evicted from the caches.
            if sum(tried == extents for tried, _ in failures) < 2:
                try:
                    read_extents(self._frames, extents, buffer, offset)
                    return True
                except DamagedError as error:
                    failures.append((extents, error))
            return False

        if works() or (time.monotonic() > self._hopeless.get(node, 0) and self._index.relocate(node, works)):
            return buffer
        self._hopeless[node] = time.monotonic() + _HOPELESS_SECONDS
        raise DamagedError(
            f"{printable(path_of(file.key))} is damaged: {failures[-1][1]}; "
            "`vhs verify --read-data` lists all that is hit"
        )
