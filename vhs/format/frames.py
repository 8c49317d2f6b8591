"""The zstd compression of frames."""

from __future__ import annotations

import threading

import zstandard

from vhs.errors import DamagedError

DEFAULT_LEVEL = 1
MAX_LEVEL = 19

# A frame ends with the chunk that takes it to this size, as in cext/chunk/dedup.h.
FRAME_SIZE, IMAGE_FRAME_SIZE = 512 << 10, 64 << 10

_SMALL = 2 * IMAGE_FRAME_SIZE
_TRIED_LEVELS = (DEFAULT_LEVEL, 3, 6, 9, 12, 16)
_NEAR_ENOUGH = 1.01  # Releases of zstd differ a little.


class _Contexts(threading.local):
    """One thread's zstd contexts, which are costly to make and cannot be shared."""

    level = 0
    compressors: dict[bool, zstandard.ZstdCompressor]  # By whether the frame is small.
    decompressor: zstandard.ZstdDecompressor | None = None


_contexts = _Contexts()


def _compressor(level: int, is_small: bool) -> zstandard.ZstdCompressor:
    if level != DEFAULT_LEVEL or is_small:
        return zstandard.ZstdCompressor(level=level)
    # With a window under 512 KiB zstd searches without branches: a twelfth faster, for under 1% in size.
    settings = zstandard.ZstdCompressionParameters.from_level(level, source_size=FRAME_SIZE, window_log=18)
    return zstandard.ZstdCompressor(compression_params=settings)


def compress(plain: bytes | memoryview, level: int) -> bytes:
    """Return a zstd frame if that is shorter, and otherwise, as at level 0, the plain bytes."""
    if level:
        if _contexts.level != level:
            _contexts.compressors, _contexts.level = {}, level
        if (is_small := len(plain) <= _SMALL) not in _contexts.compressors:
            _contexts.compressors[is_small] = _compressor(level, is_small)
        compressed = _contexts.compressors[is_small].compress(plain)
        if len(compressed) < len(plain):
            return compressed
    return bytes(plain)


def matching_level(plain: bytes | memoryview, stored_length: int) -> int:
    """Find a level that compresses a frame as well as its writer did. No frame records which that was."""
    if stored_length >= len(plain):
        return DEFAULT_LEVEL
    enough = stored_length * _NEAR_ENOUGH
    return next((level for level in _TRIED_LEVELS if len(compress(plain, level)) <= enough), MAX_LEVEL)


def decompress(
    stored: bytes | memoryview, length: int, what: str, enough: int | None = None
) -> bytes | memoryview:
    """Decode a frame of `length` bytes, or at least `enough` of them."""
    if len(stored) == length:
        return stored
    if _contexts.decompressor is None:
        _contexts.decompressor = zstandard.ZstdDecompressor()
    try:
        # The frame's own claim sizes the output, so it is checked before it is believed.
        if zstandard.frame_content_size(stored) == length:
            if enough is None or enough >= length:
                return _contexts.decompressor.decompress(stored)
            if len(start := _contexts.decompressor.stream_reader(stored).read(enough)) == enough:
                return start
    except zstandard.ZstdError:
        pass
    raise DamagedError(f"{what} cannot be decompressed")
