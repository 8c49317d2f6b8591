"""The images that a layout holds, from its untrusted JSON."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from vhs.archive.member import clean_path, shown
from vhs.archive.oci.documents import (
    TAG_ANNOTATION,
    Blob,
    blob_of,
    checked_digest,
    digest_of,
    field,
    is_runnable,
    parse_document,
    platform_in,
)
from vhs.archive.oci.layouts import MAX_DOCUMENT, Layout
from vhs.archive.streams import BadArchiveError

MAX_LAYERS = 1024

_MAX_DESCRIPTORS = 4096
_DIGEST_IN_PATH = re.compile(rb"(?:blobs/sha256/|sha256:)?([0-9a-f]{64})(?:\.json)?")
_NAME_ANNOTATIONS = ("io.containerd.image.name", TAG_ANNOTATION)


class Image(NamedTuple):
    names: tuple[str, ...]
    digests: tuple[str, ...]  # Its own, then those of the indexes that it is in.
    platform: str = ""
    layers: tuple[tuple[Blob, str], ...] = ()  # Each with its diff ID, lowest first.
    missing: bytes = b""  # The path of its first blob that the layout does not hold.
    has_manifest: bool = True
    config: Any = None  # Its JSON, parsed.


def _load(layout: Layout, blob: Blob) -> Any:
    if blob.check_size(layout) > MAX_DOCUMENT:
        raise BadArchiveError(f"{shown(blob.path)} is over {MAX_DOCUMENT >> 20} MiB")
    return parse_document(layout.document(blob.path), blob)


def with_contents(layout: Layout, image: Image, config_blob: Blob, layers: list[Blob]) -> Image:
    """Complete what an index says of an image from its manifest."""
    if not all(blob.path for blob in (config_blob, *layers)):
        raise BadArchiveError("an image's manifest has no path for its config or for a layer")
    if layout.size_of(config_blob.path) is None:
        return image._replace(missing=config_blob.path)
    config = _load(layout, config_blob)
    diff_ids = [checked_digest(text) for text in field(field(config, "rootfs", dict), "diff_ids", list)]
    if len(layers) != len(diff_ids) or len(layers) > MAX_LAYERS:
        raise BadArchiveError(
            f"an image has {len(layers):,} layers and {len(diff_ids):,} diff IDs; "
            f"they must be as many, and at most {MAX_LAYERS:,}"
        )
    return image._replace(
        platform=image.platform or platform_in(config),
        config=config,
        layers=tuple(zip(layers, diff_ids, strict=True)),
        missing=next((layer.path for layer in layers if layout.size_of(layer.path) is None), b""),
    )


def _oci_images(layout: Layout) -> Iterator[Image]:
    index = _load(layout, Blob(b"index.json"))
    # Each descriptor, with what the indexes above it say of it.
    waiting = [(item, Image((), ())) for item in field(index, "manifests", list)]
    for descriptor, above in waiting:
        if len(waiting) > _MAX_DESCRIPTORS:
            raise BadArchiveError(f"its indexes list over {_MAX_DESCRIPTORS:,} manifests")
        blob, annotations = blob_of(descriptor), field(descriptor, "annotations", dict)
        names = filter(None, (field(annotations, key, str) for key in _NAME_ANNOTATIONS))
        platform = platform_in(field(descriptor, "platform", dict))
        image = Image((*above.names, *names), (blob.digest or "", *above.digests), platform)
        if platform.partition("/")[0] == "unknown":  # As attestations have it.
            continue
        if layout.size_of(blob.path) is None:
            yield image._replace(missing=blob.path, has_manifest=False)
            continue
        manifest = _load(layout, blob)
        waiting += ((item, image) for item in field(manifest, "manifests", list))
        if is_runnable(manifest):
            layers = [blob_of(item) for item in field(manifest, "layers", list)]
            yield with_contents(layout, image, blob_of(manifest["config"]), layers)


def _docker_blob(text: object) -> Blob:
    try:
        path = clean_path(os.fsencode(text if isinstance(text, str) else "\0"))
    except ValueError as error:
        raise BadArchiveError(f"a path in its manifest.json is refused: {error}") from None
    named = _DIGEST_IN_PATH.fullmatch(path)
    return Blob(path, f"sha256:{named[1].decode()}" if named else None)


def _docker_images(layout: Layout) -> Iterator[Image]:
    for item in _load(layout, Blob(b"manifest.json"))[:_MAX_DESCRIPTORS]:
        config = _docker_blob(field(item, "Config", str))
        names = tuple(map(str, field(item, "RepoTags", list)))
        if not config.digest and 0 < (layout.size_of(config.path) or 0) <= MAX_DOCUMENT:
            config, names = (
                config._replace(digest=digest_of(layout.document(config.path))),
                (*names, os.fsdecode(config.path)),
            )
        image = Image(names, (config.digest or os.fsdecode(config.path),))
        layers = [_docker_blob(path) for path in field(item, "Layers", list)]
        yield with_contents(layout, image, config, layers)


def _is_oci(layout: Layout) -> bool:
    return all(layout.size_of(path) is not None for path in (b"oci-layout", b"index.json"))


def _is_docker(layout: Layout) -> bool:
    path = b"manifest.json"
    return bool(layout.size_of(path) and re.match(rb'\s*\[\s*\{.*"Layers"', layout.document(path), re.DOTALL))


def holds_images(layout: Layout) -> bool:
    return _is_oci(layout) or _is_docker(layout)


def list_images(layout: Layout) -> list[Image]:
    """Return all that the layout lists, whether or not it holds their blobs."""
    images = list(_oci_images(layout)) if _is_oci(layout) else []
    # Docker 25 and later write both kinds of index, and may leave the OCI one empty.
    if not any(image.has_manifest for image in images) and _is_docker(layout):
        return list(_docker_images(layout))
    return images
