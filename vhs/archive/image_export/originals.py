"""The layers that a snapshot was imported from. vhs keeps only their digests, and where they came from."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

from vhs.archive.image_export.layer import Content
from vhs.archive.limits import Limits
from vhs.archive.oci.config import DIGEST, LAYERS, SOURCE
from vhs.archive.oci.documents import MEDIA_TYPE, Blob, blob_of, blob_path, checked_digest, field
from vhs.archive.oci.layouts import FolderLayout, TarLayout
from vhs.archive.registry.client import Registry
from vhs.archive.registry.downloads import open_downloads
from vhs.archive.source import open_source
from vhs.archive.streams import BadArchiveError
from vhs.arguments.images import Reference, parse_reference
from vhs.context import Call
from vhs.errors import NotFoundError, UsageError
from vhs.format.snapshot_config import IMAGE, decode_config
from vhs.format.snapshots import SnapshotRecord
from vhs.runtime.messages import printable

_LAYER_TYPES = [f"{MEDIA_TYPE}layer.v1.tar{ending}" for ending in ("", "+gzip", "+zstd")]


class Originals:
    """The layers of an image, as its snapshot's config describes them."""

    def __init__(self, image: dict[str, Any]) -> None:
        self.layers = [_described(each) for each in field(image, LAYERS, list)]
        self.diff_ids = list(map(checked_digest, field(field(image, "rootfs", dict), "diff_ids", list)))
        self.history = field(image, "history", list)
        if len(self.layers) != len(self.diff_ids) or LAYERS not in image:
            raise BadArchiveError("its layers are not all described")
        self._source = field(image, SOURCE, str)
        scheme, _, rest = self._source.partition("://")
        self.reference: Reference | None = None
        with suppress(UsageError):
            self.reference = parse_reference(rest, rest) if scheme in ("http", "https") else None

    @staticmethod
    def of(snapshot: SnapshotRecord) -> Originals | None:
        """Give those of a snapshot whose files are just an image's."""
        image = decode_config(snapshot.annex.config).get(IMAGE, {})
        with suppress(BadArchiveError):
            return Originals(image) if image.get(DIGEST) == snapshot.annex.image else None
        return None

    def fetch(self, call: Call, wanted: list[Content], plain_http: bool, files: ExitStack) -> list[Content]:
        """Get some layers from where they were imported, and check them. They last until `files` closes."""
        read = self._open(call, wanted, plain_http, files)
        for layer in wanted:
            Blob(blob_path(layer.digest), layer.digest).check_blocks(read(layer))
        return [layer._replace(blocks=partial(read, layer)) for layer in wanted]

    def _open(
        self, call: Call, wanted: list[Content], plain_http: bool, files: ExitStack
    ) -> Callable[[Content], Iterable[bytes]]:
        if self.reference:
            if (is_plain := self._source.startswith("http:")) and not plain_http:
                raise UsageError(f"{self.reference.host} was reached over plain HTTP, so give --plain-http")
            registry = Registry(call, self.reference, is_plain)
            downloads = files.enter_context(open_downloads(call, registry, (each[1:3] for each in wanted)))
            call.phase(
                "read", "bytes", lambda: (downloads.bytes_arrived(), sum(each.size for each in wanted))
            )
            return lambda layer: downloads.blocks(layer.digest)
        if not self._source.startswith("/"):
            raise NotFoundError("its config has no source")
        if not (os.path.isfile(self._source) or os.path.isdir(self._source)):
            raise NotFoundError(f"{printable(self._source)} is gone")
        source = files.enter_context(open_source(self._source))
        layout = (FolderLayout if source.folder else TarLayout)(
            source, None, Limits(call, source, None, None)
        )
        for layer in wanted:
            Blob(blob_path(layer.digest), layer.digest, layer.size).check_size(layout)
        return lambda layer: layout.blocks(blob_path(layer.digest))


def _described(descriptor: object) -> Content:
    _, digest, size = blob_of(descriptor)
    if (kind := field(descriptor, "mediaType", str)) not in _LAYER_TYPES:
        raise BadArchiveError("a layer is in a form that registries do not take")
    return Content(kind, digest or "", size or 0)
