"""The check of one pack against its own index and against the chunks that manifests expect in it."""

from __future__ import annotations

import struct
from collections.abc import Mapping, Set
from contextlib import suppress

from xxhash import xxh3_64_intdigest

from vhs.errors import DamagedError
from vhs.format import packs, redaction
from vhs.format.layout import pack_key
from vhs.format.protection import Protection
from vhs.format.records import Frame
from vhs.packs.fetcher import MAX_PACK, Fetcher, read_index
from vhs.runtime import counters
from vhs.value import Value

CHUNK = struct.Struct("<II32sII")  # A `redaction.Use`.


class PackReport(Value):
    problem: str | None
    bad_frames: frozenset[Frame]  # Those of the expected ones that cannot be restored from.
    bytes_read: int


def check_pack(
    frames: Fetcher, pack: bytes, expected: Mapping[Frame, bytes | bytearray], read_data: bool
) -> PackReport:
    """Check a pack for each frame's `CHUNK`s. Without `read_data` they are only read to size up damage."""
    repo, key, wanted = frames.call.repo, pack_key(pack), expected.keys()
    if not read_data:
        with suppress(DamagedError):
            if wanted <= {indexed.frame for indexed in read_index(repo, pack)}:
                return PackReport(problem=None, bad_frames=frozenset(), bytes_read=0)
    try:
        data = repo.store.read_range(key, 0, MAX_PACK)
        problem = f"{key} is missing" if data is None else _index_problem(repo.protection, pack, data, wanted)
    except DamagedError as error:
        data, problem = None, str(error)
    view = memoryview(data or b"")
    counters.count(counters.BYTES_FETCHED, len(view))
    bad = frozenset(frame for frame, chunks in expected.items() if not _holds(frames, frame, view, chunks))
    if bad and not problem:
        problem = f"{key} does not hold the chunks that a manifest expects"
    return PackReport(problem=problem, bad_frames=bad, bytes_read=len(view))


def _index_problem(protection: Protection, pack: bytes, data: bytes, expected: Set[Frame]) -> str | None:
    key = pack_key(pack)
    try:
        index = packs.decode_index(pack, data, protection)
    except DamagedError as error:
        return str(error)
    end = 0
    for indexed in index:
        _, offset, stored, _ = indexed.frame
        end = offset + stored
        if xxh3_64_intdigest(memoryview(data)[offset:end]) != indexed.checksum:
            return f"the frame at {offset} in {key} fails its checksum"
    if end + packs.footer_length(data) != len(data) or not expected <= {item.frame for item in index}:
        return f"the index of {key} does not fit it"
    return None


def _holds(frames: Fetcher, frame: Frame, pack: memoryview, chunks: bytes | bytearray) -> bool:
    stored = pack[frame.offset : frame.offset + frame.stored]
    if len(stored) != frame.stored:
        return False
    try:
        plain = memoryview(frames.decode(frame, stored))
    except DamagedError:
        return False
    return redaction.serves(frames.call.repo.protection, plain, CHUNK.iter_unpack(chunks))
