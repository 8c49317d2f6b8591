"""The reader and the writer that move chunks to new packs, checking each against its ID."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

from vhs.cache.frames import Stored
from vhs.errors import DamagedError, VhsError
from vhs.format import frames, redaction
from vhs.format.layout import pack_key
from vhs.format.packs import DATA
from vhs.format.records import Frame
from vhs.format.redaction import Ranges
from vhs.packs.chunk_sets import Chunk, Holdings, Needs, is_whole
from vhs.packs.fetcher import Fetcher, ranges
from vhs.packs.writer import PackWriter
from vhs.runtime.job import Tasks

Item = TypeVar("Item")

_REQUEST_BYTES = 2 << 20
_FETCHED_BYTES = 24 << 20  # Two such windows are in memory at once.
_DECODED_BYTES = 24 << 20
_OWN_FRAME = 192 << 10  # What is left of a frame joins others if it is smaller than this.
_OWN_IMAGE_FRAME = 48 << 10
_PAGE = 4096


class Piece(NamedTuple):
    """A checked chunk, as it is to be stored."""

    chunk: Chunk
    data: bytes | memoryview
    readable: Ranges


class CheckedFrame(NamedTuple):
    frame: Frame
    pieces: list[Piece]
    unchanged: bool  # The pieces are all of the frame, byte for byte.
    compressed: bytes | None  # The pieces as one frame, if they are enough for one.
    level: int  # At which to compress them otherwise.


class ChunkReader:
    """A reader that checks chunks. For one thread, and not one of the pools.

    Given `damaged`, it notes bad packs there and goes on. With `redact`, a chunk loses its unused bytes.
    """

    def __init__(
        self, source: Fetcher, redact: bool = False, damaged: dict[bytes, VhsError] | None = None
    ) -> None:
        self._source = source
        self._call = source.call
        self._protection = source.call.repo.protection
        self._redact = redact
        self._damaged = damaged
        self.bytes_done = 0

    def read(self, needs: Needs, compress: bool = True) -> Iterator[CheckedFrame]:
        """Yield the frames in order of pack and offset, so that what lay together stays together."""

        def check(item: tuple[Frame, bytes | memoryview]) -> CheckedFrame | None:
            frame, stored = item
            return self.unless_damaged(frame, partial(self._check, frame, stored, needs[frame], compress))

        for fetched in self.fetch(sorted(needs)):
            for group in windows(fetched.items(), lambda item: item[0].plain, _DECODED_BYTES):
                for checked in filter(None, self._call.map(self._call.host.cpu, check, group)):
                    self.bytes_done += checked.frame.stored
                    yield checked

    def fetch(self, wanted: list[Frame]) -> Iterator[Stored]:
        """Yield windows of stored frames, fetching each while the one before it is worked on."""
        runs = ranges(wanted, _REQUEST_BYTES)
        ready: Stored = {}
        for window in windows(runs, lambda run: sum(frame.stored for frame in run), _FETCHED_BYTES):
            with Tasks(self._call) as tasks:
                fetches = [tasks.start(self._call.repo.io, partial(self._fetch_run, run)) for run in window]
                yield ready
            ready = {frame: stored for fetch in fetches for frame, stored in fetch.value.items()}
        yield ready

    def _fetch_run(self, run: list[Frame]) -> Stored:
        return self.unless_damaged(run[0], partial(self._source.fetch, run)) or {}

    def unless_damaged(self, frame: Frame, work: Callable[[], Item]) -> Item | None:
        try:
            return work()
        except DamagedError as error:
            if self._damaged is None:
                raise
            self._damaged[frame.pack] = error
            return None

    def _check(
        self, frame: Frame, stored: bytes | memoryview, chunks: dict[Chunk, Ranges], compress: bool
    ) -> CheckedFrame:
        plain = memoryview(self._source.decode(frame, stored))
        pieces = [self.piece(frame, plain, chunk, used) for chunk, used in sorted(chunks.items())]
        ends = [0, *(piece.chunk.at + len(piece.data) for piece in pieces)]
        unchanged = ends == [*(piece.chunk.at for piece in pieces), frame.plain] and all(
            isinstance(piece.data, memoryview) for piece in pieces
        )
        length = frame.stored - self._protection.overhead
        least = _OWN_IMAGE_FRAME if _are_pages(pieces) else _OWN_FRAME
        own_frame = compress and sum(len(piece.data) for piece in pieces) >= least
        compressed, level = None, frames.DEFAULT_LEVEL
        if own_frame and unchanged and length < frame.plain:
            compressed = bytes(self._protection.unseal(stored, pack_key(frame.pack), frame.offset))
        elif compress:
            level = frames.matching_level(plain, length)
            if own_frame:
                compressed = frames.compress(b"".join(piece.data for piece in pieces), level)
        return CheckedFrame(frame, pieces, unchanged, compressed, level)

    def piece(self, frame: Frame, plain: memoryview, chunk: Chunk, used: Ranges) -> Piece:
        """Check a chunk. The piece's data is a view of the frame, unless it has just been redacted."""
        readable = redaction.readable_ranges(self._protection, plain, *chunk)
        if not all(redaction.covers(readable, *item) for item in used):
            self._source.evict(frame)
            raise DamagedError(f"a chunk in {pack_key(frame.pack)} does not match its ID")
        data = plain[chunk.at : chunk.at + chunk.length]
        intact = is_whole(chunk, readable)
        if self._redact and used != readable and not (intact and redaction.blanked(data, used) == data):
            return Piece(chunk, redaction.redact(self._protection, chunk.id, data, used), used)
        length = chunk.length if intact else redaction.redacted_length(chunk.length, readable)
        return Piece(chunk, plain[chunk.at : chunk.at + length], readable)


class ChunkWriter:
    """A writer of pieces into frames. `on_frame` is told of each, with its pieces at their new places."""

    def __init__(
        self,
        packs: PackWriter,
        holdings: Holdings,
        on_frame: Callable[[Frame, dict[Chunk, Ranges]], None] | None = None,
    ) -> None:
        self._packs = packs
        self._holdings = holdings
        self._on_frame = on_frame
        # By level and by the size of the frames that they are for.
        self._gathered: dict[tuple[int, int], list[Piece]] = defaultdict(list)
        self._sizes: Counter[tuple[int, int]] = Counter()

    def add(self, checked: CheckedFrame) -> None:
        if checked.compressed is None:
            self.gather(checked.pieces, checked.level)
        else:
            length = sum(len(piece.data) for piece in checked.pieces)
            self._placed(self._packs.add_compressed(checked.compressed, length, DATA), checked.pieces)

    def gather(self, pieces: Sequence[Piece], level: int = frames.DEFAULT_LEVEL) -> None:
        kind = level, frames.IMAGE_FRAME_SIZE if _are_pages(pieces) else frames.FRAME_SIZE
        for piece in pieces:
            copied = piece._replace(data=bytes(piece.data))  # A view would keep its frame.
            self._gathered[kind].append(copied)
            self._sizes[kind] += len(piece.data)
            if self._sizes[kind] >= kind[1]:
                self._end_frame(kind)

    def flush(self) -> None:
        for kind in list(self._gathered):
            self._end_frame(kind)

    def _end_frame(self, kind: tuple[int, int]) -> None:
        pieces, length = self._gathered.pop(kind), self._sizes.pop(kind)
        compressed = frames.compress(b"".join(piece.data for piece in pieces), kind[0])
        self._placed(self._packs.add_compressed(compressed, length, DATA), pieces)

    def _placed(self, frame: Frame, pieces: list[Piece]) -> None:
        chunks, at = {}, 0
        for (_, length, chunk_id), data, readable in pieces:
            chunks[Chunk(at, length, chunk_id)] = readable
            at += len(data)
        self._holdings.update({frame: chunks})
        if self._on_frame:
            self._on_frame(frame, chunks)


def _are_pages(pieces: Iterable[Piece]) -> bool:
    """Say whether some chunks are likely an image's, which no frame records."""
    return not any(piece.chunk.length % _PAGE for piece in pieces)


def windows(items: Iterable[Item], size_of: Callable[[Item], int], limit: int) -> Iterator[list[Item]]:
    window: list[Item] = []
    size = 0
    for item in items:
        window.append(item)
        size += size_of(item)
        if size >= limit:
            yield window
            window, size = [], 0
    if window:
        yield window
