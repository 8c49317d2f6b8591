"""An entry's extended attributes, as the one string that the manifest holds."""

from __future__ import annotations

from collections.abc import Mapping


def encode_xattrs(xattrs: Mapping[bytes, bytes]) -> bytes:
    return b"".join(
        name + b"\0" + len(value).to_bytes(4, "little") + value for name, value in sorted(xattrs.items())
    )


def decode_xattrs(blob: bytes) -> dict[bytes, bytes]:
    """Decode a blob that the page decoder has already checked."""
    xattrs = {}
    at = 0
    while at < len(blob):
        stop = blob.index(0, at)
        end = stop + 5 + int.from_bytes(blob[stop + 1 : stop + 5], "little")
        xattrs[blob[at:stop]] = blob[stop + 5 : end]
        at = end
    return xattrs
