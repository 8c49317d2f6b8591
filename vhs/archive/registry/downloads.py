"""Blobs that are downloaded side by side into one unnamed file, and read from it as they arrive."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager

from vhs.archive.output import explaining_output, scratch_file
from vhs.archive.registry.client import Registry
from vhs.archive.streams import BLOCK_SIZE, BadArchiveError
from vhs.context import Call
from vhs.runtime.cancellation import in_this_scope
from vhs.runtime.threads import start_thread

_AT_ONCE = 4
_POLL_SECONDS = 0.05


class Downloads:
    """The blobs of `open_downloads`, for one reader. Nothing is checked against a digest here."""

    def __init__(self, call: Call, registry: Registry, sizes: dict[str, int], file: int) -> None:
        self._call, self._registry, self._sizes, self._file = call, registry, sizes, file
        self._starts: dict[str, int] = {}
        end = 0
        for digest, size in sizes.items():
            self._starts[digest], end = end, end + size
        self._changed = threading.Condition()  # Guards all that follows, and each write to the file.
        self._waiting = deque(sizes)
        self._arrived = dict.fromkeys(sizes, 0)
        self._error: Exception | None = None
        self._is_open = True

    def bytes_arrived(self) -> int:
        return sum(self._arrived.values())

    def blocks(self, digest: str) -> Iterator[bytes]:
        at = 0
        while at < self._sizes[digest]:
            self._call.check()
            with self._changed:
                if not self._error and self._arrived[digest] == at:
                    self._changed.wait(_POLL_SECONDS)
                if self._error:
                    raise self._error
            if length := min(BLOCK_SIZE, self._arrived[digest] - at):
                yield (block := os.pread(self._file, length, self._starts[digest] + at))
                at += len(block)

    def close(self) -> None:
        """Give the file back. A thread that waits for the network is left behind, and ends when that does."""
        with self._changed:
            self._is_open = False
            self._waiting.clear()

    def work(self) -> None:
        try:
            while digest := self._take():
                for block in self._registry.blob(digest, self._sizes[digest]):
                    if not self._store(digest, block):
                        return
        except Exception as error:
            with self._changed:
                self._error = self._error or error
                self._changed.notify()

    def _take(self) -> str | None:
        with self._changed:
            return self._waiting.popleft() if self._waiting else None

    def _store(self, digest: str, block: bytes) -> bool:
        with self._changed, explaining_output("a temporary file for the image's layers"):
            while block and self._is_open:
                written = os.pwrite(self._file, block, self._starts[digest] + self._arrived[digest])
                self._arrived[digest] += written
                block = block[written:]
            self._changed.notify()
            return self._is_open


@contextmanager
def open_downloads(call: Call, registry: Registry, blobs: Iterable[tuple[str, int]]) -> Iterator[Downloads]:
    """Start downloading blobs, each a digest and a size, in the order given."""
    sizes = dict(blobs)
    if sum(sizes.values()) >= 1 << 62:
        raise BadArchiveError("its layers' sizes are out of range")
    with (
        scratch_file(call.repo) as (_output, file),
        closing(Downloads(call, registry, sizes, file)) as downloads,
    ):
        for _ in range(min(_AT_ONCE, len(sizes))):
            start_thread(in_this_scope(downloads.work), "vhs-download")
        yield downloads
