"""Searching a store or a folder as someone without the key would."""

import os
from contextlib import closing, suppress
from pathlib import Path

import zstandard

from vhs.store import open_store


def _files(location):
    if str(location).startswith("s3://"):
        with closing(open_store(location)) as store:
            yield from ((item.key, store.read(item.key).data) for item in store.list(""))
    elif os.path.isfile(location):
        yield "", Path(location).read_bytes()
    else:
        for path in Path(location).rglob("*"):
            yield str(path.relative_to(location)), path.read_bytes() if path.is_file() else b""


def _with_decompressed(data):
    yield data
    at = -1
    while (at := data.find(zstandard.FRAME_HEADER, at + 1)) >= 0:
        with suppress(zstandard.ZstdError):
            yield zstandard.ZstdDecompressor().decompressobj().decompress(memoryview(data)[at:])


def visible(markers, *locations):
    """Those of `markers` that show in any key or any bytes: as they are, in hexadecimal or compressed."""
    texts = [
        text
        for location in locations
        for key, data in _files(location)
        for text in (os.fsencode(key), *_with_decompressed(data))
    ]
    return {
        marker
        for marker in markers
        if any(os.fsencode(marker) in text or os.fsencode(marker).hex().encode() in text for text in texts)
    }
