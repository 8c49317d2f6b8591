"""Pages of an image that were written through a mapping, and that the state folder could not take.

Their writer has seen them succeed, and the kernel will not send them again. So the server holds them, shows
them, and stores them once it can. Meanwhile a save reads them through the mount.
"""

from __future__ import annotations

import errno
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import pairwise

from vhs.errors import VhsError
from vhs.mount.blocks.held_pages import HeldPages
from vhs.mount.blocks.written_blocks import BLOCK, ReadSaved, WrittenBlocks

# The server answers this xattr of an image with `HeldBlocks.report`. It is never listed.
REPORT = "system.vhs.held"

_MAX_HELD_BLOCKS = (256 << 20) // BLOCK
_MAX_REPORTED_RUNS = 2000  # Which fit in an xattr.


class HeldBlocks(WrittenBlocks):
    """An image as its server serves it. Past the limit a block is lost, and reading it fails."""

    def __init__(self, stem: str, memory: int) -> None:
        super().__init__(stem)
        self._holding = threading.RLock()
        self._held = HeldPages(memory)

    def write_back(self, data: memoryview, offset: int, read_saved: ReadSaved) -> None:
        """Write whole pages from the kernel's cache. A failure is still raised, for `msync` to report."""
        done = 0
        with self._holding:
            try:
                while done < len(data):
                    done += self.write(data[done:], offset + done, read_saved)
            except (OSError, VhsError):
                for at in range(done - done % BLOCK, len(data), BLOCK):
                    block = (offset + at) // BLOCK
                    fits = len(self._held) < _MAX_HELD_BLOCKS or self._held.is_intact(block)
                    self._held[block] = bytes(data[at : at + BLOCK]) if fits else None
                self._held.note_failure()
                with suppress(OSError):
                    self.set_attributes(lambda same: same)  # Which counts as unsaved after a crash too.
                raise

    def write(self, data: memoryview, offset: int, read_saved: ReadSaved) -> int:
        with self._storing_edges(offset, offset + len(data), read_saved):
            done = super().write(data, offset, read_saved)
            self._forget(offset, offset + done)
            return done

    def zero(self, offset: int, length: int, read_saved: ReadSaved) -> None:
        with self._storing_edges(offset, offset + length, read_saved):
            super().zero(offset, length, read_saved)
            self._forget(offset, offset + length)

    def resize(self, size: int, read_saved: ReadSaved) -> None:
        with self._storing_edges(size, old_size := max(size, self.size()), read_saved):
            super().resize(size, read_saved)
            self._forget(size, old_size + BLOCK - 1)

    def is_untouched(self, offset: int, length: int) -> bool:
        return not self._held and super().is_untouched(offset, length)

    def read_into(self, buffer: memoryview, offset: int, read_saved: ReadSaved) -> int:
        if not self._held:
            return super().read_into(buffer, offset, read_saved)
        with self._holding:
            length = super().read_into(buffer, offset, read_saved)
            for block in self._held_among(offset // BLOCK, -(-(offset + length) // BLOCK)):
                start = max(offset, block * BLOCK)
                part = self._data_of(block)[start - block * BLOCK : offset + length - block * BLOCK]
                buffer[start - offset : start - offset + len(part)] = part
            return length

    def store_held(self, read_saved: ReadSaved) -> None:
        """Store what is held, or raise why that is still not possible."""
        with self._holding:
            for block in sorted(self._held, key=lambda block: not self._held.is_intact(block)):
                self._store(block, read_saved)

    def first_held(self) -> int | None:
        with self._holding:
            return min(self._held) * BLOCK if self._held else None

    def report(self) -> bytes:
        """Give a word that changes with each failure, then the bounds of ranges that cover what is held."""
        with self._holding:
            if not (blocks := sorted(self._held)):
                return b""
            gaps = [(before + 1, after) for before, after in pairwise(blocks) if after > before + 1]
            widest = sorted(sorted(gaps, key=lambda gap: gap[0] - gap[1])[: _MAX_REPORTED_RUNS - 1])
            bounds = [blocks[0], *(bound for gap in widest for bound in gap), blocks[-1] + 1]
            return b" ".join([self._held.last_failure, *(b"%x" % bound for bound in bounds)])

    @contextmanager
    def _storing_edges(self, start: int, stop: int, read_saved: ReadSaved) -> Iterator[None]:
        """Lock for a change, and first store each held block that it covers only in part."""
        with self._holding:
            for edge in (start, stop) if self._held else ():
                if edge % BLOCK and (edge == start or edge < self.size()) and edge // BLOCK in self._held:
                    self._store(edge // BLOCK, read_saved)
            yield

    def _store(self, block: int, read_saved: ReadSaved) -> None:
        data, done = memoryview(self._data_of(block)), 0
        while done < len(data):
            done += super().write(data[done:], block * BLOCK + done, read_saved)
        del self._held[block]

    def _forget(self, start: int, stop: int) -> None:
        if self._held:
            end = -(-stop // BLOCK) if stop >= self.size() else stop // BLOCK
            for block in self._held_among(-(-start // BLOCK), end):
                del self._held[block]

    def _held_among(self, first: int, end: int) -> list[int]:
        fewer = range(first, end) if end - first < len(self._held) else self._held
        return [block for block in fewer if first <= block < end and block in self._held]

    def _data_of(self, block: int) -> bytes:
        if (data := self._held[block]) is None:
            raise OSError(errno.EIO, "a page that was written through a mapping found no room, and is lost")
        return data


def read_report(image: str | int) -> bytes:
    """Ask the server of a mounted image what it holds."""
    try:
        return os.getxattr(image, REPORT)
    except OSError as error:
        if error.errno != errno.ENODATA:  # As a daemon of vhs 1.0 answers.
            raise
        return b""


def ranges_in(report: bytes) -> list[tuple[int, int]]:
    """Parse a `HeldBlocks.report` into half-open ranges of bytes."""
    bounds = [int(word, 16) * BLOCK for word in report.split()[1:]]
    return list(zip(bounds[::2], bounds[1::2], strict=True))


def fingerprint(reports: Iterable[bytes]) -> str | None:
    """Sum up what a server holds, in a text that changes with each write that it fails to store."""
    return " ".join(sorted(report.split()[0].decode() for report in reports if report)) or None


def flush(image: int) -> bytes:
    """Send the server what was written through a mapping. Return its report of what it could not store."""
    try:
        os.fsync(image)
    except OSError:
        with suppress(OSError):
            os.fsync(image)  # The first may only have told of an earlier failure.
            return read_report(image)
        if not (report := read_report(image)):
            raise
        return report
    return read_report(image)
