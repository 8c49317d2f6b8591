"""The import of an image from a registry."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from vhs.archive.importer import USUAL_COMPRESSION
from vhs.archive.limits import LimitError, Limits
from vhs.archive.oci.choice import fitting, no_such_platform
from vhs.archive.oci.config import LAYERS, with_image
from vhs.archive.oci.documents import (
    Blob,
    blob_of,
    digest_of,
    field,
    is_runnable,
    parse_document,
    platform_in,
)
from vhs.archive.oci.index import Image, with_contents
from vhs.archive.oci.layer import Layer, Wanted, read_layer
from vhs.archive.oci.platforms import host_platform
from vhs.archive.oci.unpack import unpack
from vhs.archive.registry.client import Registry
from vhs.archive.registry.downloads import Downloads, open_downloads
from vhs.archive.source import Source
from vhs.archive.streams import BadArchiveError
from vhs.archive.tree import Tree
from vhs.arguments.images import DIGEST, Reference
from vhs.catalog.markers import imports_of
from vhs.context import Call
from vhs.errors import SourceError
from vhs.format.snapshot_config import IMAGE, decode_config
from vhs.results import SavedSnapshot
from vhs.runtime.cancellation import abandonable
from vhs.runtime.messages import printable, warn
from vhs.save.attempt import Attempt
from vhs.save.edits import Edits
from vhs.save.intake import Intake
from vhs.save.options import SaveOptions
from vhs.save.producer import Content
from vhs.save.reuse import LEARNING_THRESHOLD
from vhs.save.save import save

_MAX_INDEXES = 4  # Within each other.


class _RemoteLayout:
    """The blobs that one manifest lists. Its layers can be read once it has been given `reading`."""

    def __init__(self, registry: Registry, blobs: Iterable[Blob]) -> None:
        self._registry = registry
        self._blobs = {blob.path: blob for blob in blobs}
        self.reading: tuple[Downloads, Intake, Limits] | None = None

    def size_of(self, path: bytes) -> int | None:
        return self._blobs[path].size

    def document(self, path: bytes) -> bytes:
        _, digest, size = self._blobs[path]
        return abandonable(lambda: b"".join(self._registry.blob(digest or "", size or 0)))

    def layer(self, path: bytes, algorithms: tuple[str, str], wanted: Wanted) -> Layer:
        assert self.reading
        (downloads, intake, limits), digest = self.reading, self._blobs[path].digest or ""
        try:
            return read_layer(downloads.blocks(digest), algorithms, wanted, intake, limits)
        except LimitError:
            raise
        except BadArchiveError:
            # Wrong bytes show as bad gzip or tar first, which hides the cause.
            self._blobs[path].check_blocks(downloads.blocks(digest))
            raise


class Pull:
    """One import from a registry, and its producer."""

    def __init__(
        self,
        call: Call,
        reference: Reference,
        plain_http: bool,
        platform: str | None,
        max_entries: int | None,
        max_size: int | None,
    ) -> None:
        self._call, self._platform = call, platform
        self._registry, self._source = Registry(call, reference, plain_http), Source(str(reference))
        self._limits = Limits(call, self._source, max_entries, max_size)

    def run(self, options: SaveOptions) -> SavedSnapshot:
        try:
            self._layout, self._image = self._find_image()
            return save(self._call, options, self)
        except BadArchiveError as error:
            raise SourceError(f"cannot import {self._source.name}: {error}") from None

    def produce(self, attempt: Attempt) -> Content:
        digest = self._image.digests[0]
        edits, layers = self._imported_before(attempt, digest) or self._download(attempt)
        config = with_image(attempt.parent, self._image, layers, self._registry.address)
        return Content(edits=edits, config=config, image=digest)

    def _imported_before(self, attempt: Attempt, digest: str) -> tuple[Edits, list[Any]] | None:
        for found in imports_of(self._call.repo, digest):
            layers = decode_config(found.snapshot.annex.config).get(IMAGE, {}).get(LAYERS)
            listed = (
                [isinstance(each, dict) and each.get("digest") for each in layers]
                if isinstance(layers, list)
                else None
            )
            if listed == [blob.digest for blob, _ in self._image.layers] and attempt.reuse.admit(found):
                self._limits.expect_entries(found.snapshot.manifest.entries)
                attempt.relatives.append(found)
                return Edits(attempt, found), layers
        return None

    def _download(self, attempt: Attempt) -> tuple[Edits, list[Any]]:
        # The top layer is read first.
        blobs = {blob.digest or "": blob.size or 0 for blob, _ in reversed(self._image.layers)}
        self._source.size = size = sum(blobs.values())
        edits, tree = Edits(attempt), Tree(limits := self._limits.afresh())
        limits.expect(size // 2)  # No compression makes a layer twice as large.
        with open_downloads(self._call, self._registry, blobs.items()) as downloads:
            if size * USUAL_COMPRESSION >= LEARNING_THRESHOLD:
                attempt.reuse.learn_from_newest()
            self._call.phase("read", "bytes", lambda: (downloads.bytes_arrived(), size))
            with edits.intake() as intake:
                self._layout.reading = downloads, intake, limits
                layers = unpack(self._layout, self._image, tree)
        tree.write(edits)
        edits.bytes_read = size
        return edits, layers

    def _find_image(self) -> tuple[_RemoteLayout, Image]:
        """Go from the tag or the digest, through any indexes, to one manifest and its config."""
        reference, wanted = self._registry.reference, self._platform or host_platform()
        image, version = Image((), ()), reference.digest or reference.tag
        for _ in range(_MAX_INDEXES + 1):
            data, claimed = self._registry.manifest(version)
            digest = next(
                (each for each in (version, claimed) if each and re.fullmatch(DIGEST, each)), digest_of(data)
            )
            manifest = parse_document(data, Blob(b"the manifest", digest))
            image = image._replace(digests=(digest, *image.digests))
            if "manifests" not in (manifest if isinstance(manifest, dict) else ()):
                break
            listed = self._choose(field(manifest, "manifests", list), wanted)
            image, version = image._replace(platform=listed.platform), listed.digests[0]
        if not is_runnable(manifest):
            raise BadArchiveError(
                "it is not a container image, or is in a format older than Docker's schema 2"
            )
        config, layers = blob_of(manifest["config"]), list(map(blob_of, field(manifest, "layers", list)))
        image = with_contents(
            layout := _RemoteLayout(self._registry, [config, *layers]), image, config, layers
        )
        if image.platform and not fitting([image], wanted):
            if self._platform:
                raise no_such_platform([image], wanted, self._source.name)
            warn(f"{self._source.name} is for {printable(image.platform)}, and this host is {wanted}")
        return layout, image

    def _choose(self, descriptors: list[Any], platform: str) -> Image:
        """Take the first that fits best, as the spec asks, or else one that names no platform."""
        listed = [
            Image((), (blob_of(each).digest or "",), platform_in(field(each, "platform", dict)))
            for each in descriptors
        ]
        images = [image for image in listed if image.platform and not image.platform.startswith("unknown")]
        if not (chosen := fitting(images, platform) or [image for image in listed if not image.platform]):
            raise no_such_platform(images, platform, self._source.name)
        return chosen[0]
