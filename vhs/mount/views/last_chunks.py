"""The chunks that a mount's scattered reads have needed last."""

from __future__ import annotations

from vhs.format.frames import IMAGE_FRAME_SIZE
from vhs.format.records import Extent, Frame
from vhs.packs.fetcher import Fetcher
from vhs.snapshot.files import checked_chunk

_KEPT = 4


class LastChunks:
    """A few checked chunks, for any thread.

    A small frame stays out of the host's cache: the fresh memory for it would cost more than decoding does.
    """

    def __init__(self, frames: Fetcher) -> None:
        self._frames = frames
        self._kept: dict[Extent, memoryview] = {}

    def get(self, extent: Extent) -> memoryview:
        if (chunk := self._kept.get(extent)) is None:
            frames, frame = self._frames, Frame._make(extent.frame)
            if frame.plain > 2 * IMAGE_FRAME_SIZE:
                return checked_chunk(frames, extent, frames.load([frame])[frame])
            chunk = checked_chunk(frames, extent, frames.decode(frame, frames.fetch([frame])[frame]))
            self._kept = {**self._kept, extent: chunk} if len(self._kept) < _KEPT else {extent: chunk}
        return chunk
