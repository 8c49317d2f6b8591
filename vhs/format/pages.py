"""Manifest pages: their envelope, references to them, and the interior ones. C parses both kinds."""

import struct
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from vhs import _core
from vhs.errors import DamagedError
from vhs.format import wire
from vhs.format.layout import pack_key
from vhs.format.protection import Protection
from vhs.format.records import Frame

MAX_LEVEL = 16

_MAGIC = b"VHSP"
_REF_CONTENT = struct.Struct("<32sQQQI")
_REF_PLACEMENT = struct.Struct("<16sIIIIIQI")
_USAGE = struct.Struct("<16sQ")
USAGE_SIZE = _USAGE.size
_REF_FOOTPRINT = 600


class PageRef(NamedTuple):
    """A page as its parent lists it. References sort by where their pages start."""

    first_key: bytes
    first_offset: int
    content_id: bytes
    entries: int  # This and `file_bytes` count all that lies under the page.
    file_bytes: int
    frame: Frame
    frame_offset: int
    length: int
    checksum: int  # Covers the page's placement, and so that of every page under it.
    usage: bytes  # The packs that all under the page needs, with the bytes used of each.

    def describe(self) -> str:
        return f"a manifest page in {pack_key(self.frame.pack)}"


class Interior(NamedTuple):
    """A page above the leaves, decoded."""

    level: int
    children: tuple[PageRef, ...]
    places: tuple[int, ...]  # For each child, the count of the entries under those before it.

    def footprint(self) -> int:
        """Estimate the memory that it takes."""
        return sum(_REF_FOOTPRINT + len(child.first_key) + len(child.usage) for child in self.children)


class Draft(NamedTuple):
    """A page that has no place yet."""

    content: bytes
    placement: bytes
    usage: bytes
    first_key: bytes
    first_offset: int
    entries: int
    file_bytes: int
    level: int


def wrap_page(draft: Draft) -> bytes:
    return wire.wrap(_MAGIC, bytes([draft.level]) + wire.string(draft.content) + wire.string(draft.placement))


def content_id(level: int, content: bytes, protection: Protection) -> bytes:
    return protection.digest(bytes([level]) + content)


def unwrap_page(ref: PageRef, frame: bytes | memoryview, protection: Protection) -> tuple[int, bytes, bytes]:
    """Take a page out of its frame and check it. Return its level, content and placement."""
    data = bytes(frame[ref.frame_offset : ref.frame_offset + ref.length])
    reader = wire.unwrap(_MAGIC, data, ref.describe())
    level, content, placement = reader.fixed(1)[0], reader.string(), reader.string()
    if wire.checksum_of(data) != ref.checksum or content_id(level, content, protection) != ref.content_id:
        raise DamagedError(f"{ref.describe()} is not the one that its parent names")
    if level > MAX_LEVEL:
        raise reader.malformed("the manifest is too deep")
    return level, content, placement


def encode_refs(refs: Iterable[PageRef]) -> tuple[bytes, bytes]:
    """Encode a list of pages as its content and its placement."""
    content: list[bytes] = []
    placement: list[bytes] = []
    for key, offset, identity, entries, file_bytes, frame, at, length, checksum, usage in refs:
        content += _REF_CONTENT.pack(identity, offset, entries, file_bytes, len(key)), key
        placement += _REF_PLACEMENT.pack(*frame, at, length, checksum, len(usage) // _USAGE.size), usage
    return b"".join(content), b"".join(placement)


def decode_refs(content: bytes, placement: bytes, what: str) -> list[PageRef]:
    try:
        return _core.decode_refs(content, placement, PageRef, Frame)
    except _core.Failure as failure:
        raise DamagedError(f"{what} is malformed: {failure.args[1]}") from None


def pack_usage(refs: Iterable[PageRef]) -> dict[bytes, int]:
    """Count, by pack, the bytes that these pages and all under them use. Those used twice count twice."""
    usage: dict[bytes, int] = {}
    for ref in refs:
        pack, _, stored, plain = ref.frame
        usage[pack] = usage.get(pack, 0) + -(-ref.length * stored // plain)
        for pack, used in _USAGE.iter_unpack(ref.usage):
            usage[pack] = usage.get(pack, 0) + used
    return usage


def draft_interior(level: int, children: Sequence[PageRef]) -> Draft:
    usage = sorted(pack_usage(children).items())
    return Draft(
        *encode_refs(children),
        usage=b"".join(_USAGE.pack(pack, min(used, wire.MAX_NUMBER)) for pack, used in usage),
        first_key=children[0].first_key,
        first_offset=children[0].first_offset,
        entries=sum(child.entries for child in children),
        file_bytes=sum(child.file_bytes for child in children) & wire.MAX_NUMBER,
        level=level,
    )
