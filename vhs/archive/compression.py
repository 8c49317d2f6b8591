"""Decoders of gzip, zstd, xz and bzip2 streams, which work in bounded memory."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import zstandard

from vhs.archive.streams import BLOCK_SIZE, BadArchiveError, Reader, cut_short
from vhs.archive.tar.header import BLOCK, is_header

if TYPE_CHECKING:
    import bz2
    import lzma

MAX_WINDOW = 128 << 20

_INPUT_SIZE = 256 << 10
_PADDING_STEP = 4096
_GZIP_WINDOW_BITS = 16 + zlib.MAX_WBITS
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_ZSTD_LONGEST_HEADER = 18
_ZSTD_RUN_BLOCK = 1

Decoder = Callable[[Reader], Iterator[bytes]]


def decoder_of(reader: Reader) -> Decoder | None:
    """Choose a decoder by the stream's first bytes. Return None if it is not compressed."""
    head = reader.peek(BLOCK)
    if is_header(head):  # Its first name could begin like a magic number.
        return None
    if head.startswith(b"\x1f\x8b"):
        return _gzip
    if head.startswith(_ZSTD_MAGIC) or _is_skippable(head):
        return _zstd
    if head.startswith(b"\xfd7zXZ\0"):
        return _xz
    return _bzip2 if head.startswith(b"BZh") else None


def _corrupt(kind: str, error: Exception) -> BadArchiveError:
    return BadArchiveError(f"its {kind} data is corrupt ({error}); fetch or make it again")


def _not_built_in(module: str, program: str) -> BadArchiveError:
    return BadArchiveError(f"this Python was built without {module}; pipe it through `{program} -dc`")


def _input(reader: Reader) -> bytes:
    if data := reader.read_some(_INPUT_SIZE):
        return data
    raise cut_short()


def _next_stream(left_over: bytes, reader: Reader) -> bytes:
    """Skip the padding after a compressed stream. Return the start of the next, or nothing at the end."""
    while not (data := left_over.lstrip(b"\0")) and (left_over := reader.read_some(_INPUT_SIZE)):
        pass
    return data


def _gzip(reader: Reader) -> Iterator[bytes]:
    data = b""
    try:
        while data := _next_stream(data, reader):
            stream = zlib.decompressobj(_GZIP_WINDOW_BITS)
            yield stream.decompress(data, BLOCK_SIZE)
            while not stream.eof:
                yield stream.decompress(stream.unconsumed_tail or _input(reader), BLOCK_SIZE)
            data = stream.unused_data
    except zlib.error as error:
        raise _corrupt("gzip", error) from None


def _streams(
    reader: Reader, start: Callable[[], lzma.LZMADecompressor | bz2.BZ2Decompressor], corrupt: type[Exception]
) -> Iterator[bytes]:
    data = b""
    while data := _next_stream(data, reader):
        stream = start()
        while not stream.eof:
            data = data or (_input(reader) if stream.needs_input else b"")
            try:
                block, data = stream.decompress(data, BLOCK_SIZE), b""
            except corrupt as error:
                raise _corrupt("compressed", error) from None
            yield block
        data = stream.unused_data


def _xz(reader: Reader) -> Iterator[bytes]:
    try:
        import lzma
    except ImportError:
        raise _not_built_in("lzma", "xz") from None

    return _streams(reader, lambda: lzma.LZMADecompressor(memlimit=MAX_WINDOW + BLOCK_SIZE), lzma.LZMAError)


def _bzip2(reader: Reader) -> Iterator[bytes]:
    try:
        import bz2
    except ImportError:
        raise _not_built_in("bz2", "bzip2") from None

    return _streams(reader, bz2.BZ2Decompressor, OSError)


def _is_skippable(head: bytes) -> bool:
    return head[1:4] == b"\x2a\x4d\x18" and head[0] >> 4 == 5


def _zstd(reader: Reader) -> Iterator[bytes]:
    """Decode block by block, since of the library's readers one misses a cut and the other has no bound."""
    decompressor = zstandard.ZstdDecompressor(max_window_size=MAX_WINDOW)
    try:
        while head := reader.peek(_ZSTD_LONGEST_HEADER):
            if not head[0]:  # bsdtar pads what it writes to a pipe.
                ahead = reader.peek(_PADDING_STEP)
                reader.skip(len(ahead) - len(ahead.lstrip(b"\0")))
                continue
            if _is_skippable(head):
                reader.skip(int.from_bytes(reader.read(8)[4:], "little"))
                continue
            header = reader.read(zstandard.frame_header_size(head))
            parameters = zstandard.get_frame_parameters(header)
            if parameters.window_size > MAX_WINDOW:
                raise BadArchiveError(
                    f"its zstd window is over {MAX_WINDOW >> 20} MiB; pipe it through `zstd -dc --long=31`"
                )
            frame = decompressor.decompressobj()
            frame.decompress(header)
            last = False
            while not last:
                fields = int.from_bytes(reader.peek(3), "little")
                last, kind, size = bool(fields & 1), fields >> 1 & 3, fields >> 3
                checksum = 4 if last and parameters.has_checksum else 0
                yield frame.decompress(reader.read(3 + (1 if kind == _ZSTD_RUN_BLOCK else size) + checksum))
    except zstandard.ZstdError as error:
        raise _corrupt("zstd", error) from None


NAMES: dict[Decoder, str] = {_gzip: "gzip", _zstd: "zstd", _xz: "xz", _bzip2: "bzip2"}
