"""Checking one pack against its own index and against the chunks that manifests expect in it."""

from __future__ import annotations

import struct
from collections.abc import Mapping

from xxhash import xxh3_64_intdigest

from vhs.context import Repo
from vhs.errors import DamagedError
from vhs.format import packs, redaction
from vhs.format.layout import pack_key
from vhs.format.records import Frame
from vhs.packs.fetcher import MAX_PACK, Fetcher, read_index
from vhs.value import Value

CHUNK = struct.Struct("<II32sII")  # A `redaction.Use`.


class PackReport(Value):
    problem: str | None
    bad_frames: frozenset[Frame]  # Those of the expected ones that cannot be restored from.
    bytes_read: int


def check_pack(
    frames: Fetcher, pack: bytes, expected: Mapping[Frame, bytes | bytearray], read_data: bool
) -> PackReport:
    """`expected` has the `CHUNK`s of each frame. Without `read_data` they are only read to size up damage."""
    repo, key = frames.call.repo, pack_key(pack)
    if not read_data:
        try:
            if expected.keys() <= {indexed.frame for indexed in read_index(repo, pack)}:
                return PackReport(problem=None, bad_frames=frozenset(), bytes_read=0)
        except DamagedError:
            pass
    try:
        data = repo.store.read_range(key, 0, MAX_PACK)
        problem = _index_problem(repo, pack, data, expected) if data is not None else f"{key} is missing"
    except DamagedError as error:
        data, problem = None, str(error)
    view = memoryview(data or b"")
    bad = frozenset(frame for frame, chunks in expected.items() if not _holds(frames, frame, view, chunks))
    if bad and not problem:
        problem = f"{key} does not hold the chunks that a manifest expects"
    return PackReport(problem=problem, bad_frames=bad, bytes_read=len(view))


def _index_problem(repo: Repo, pack: bytes, data: bytes, expected: Mapping[Frame, object]) -> str | None:
    key = pack_key(pack)
    try:
        index = packs.decode_index(pack, data, repo.protection)
    except DamagedError as error:
        return str(error)
    end = 0
    for indexed in index:
        _, offset, stored, _ = indexed.frame
        end = offset + stored
        if xxh3_64_intdigest(memoryview(data)[offset:end]) != indexed.checksum:
            return f"the frame at {offset} in {key} fails its checksum"
    if end + packs.footer_length(data) != len(data) or not expected.keys() <= {item.frame for item in index}:
        return f"the index of {key} does not fit it"
    return None


def _holds(frames: Fetcher, frame: Frame, pack: memoryview, chunks: bytes | bytearray) -> bool:
    stored = pack[frame.offset : frame.offset + frame.stored]
    try:
        plain = memoryview(frames.decode(frame, stored)) if len(stored) == frame.stored else None
    except DamagedError:
        return False
    return plain is not None and redaction.serves(
        frames.call.repo.protection, plain, CHUNK.iter_unpack(chunks)
    )
