"""The images that a layout holds, from its untrusted JSON."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeVar

from vhs.archive.member import clean_path, shown
from vhs.archive.oci.layouts import MAX_DOCUMENT, Layout
from vhs.archive.streams import BadArchiveError

Kind = TypeVar("Kind")

MAX_LAYERS = 1024

_MAX_DESCRIPTORS = 4096
_DIGEST = re.compile(r"sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128}")
_DIGEST_IN_PATH = re.compile(rb"(?:blobs/sha256/|sha256:)?([0-9a-f]{64})(?:\.json)?")
_NAME_ANNOTATIONS = ("io.containerd.image.name", "org.opencontainers.image.ref.name")
_IMAGE_CONFIGS = (
    "application/vnd.oci.image.config.v1+json",
    "application/vnd.docker.container.image.v1+json",
)


class Blob(NamedTuple):
    path: bytes
    digest: str | None = None  # `docker save` gives none for a layer.
    size: int | None = None

    def check_size(self, layout: Layout) -> int:
        size = layout.size_of(self.path)
        if size is None:
            raise BadArchiveError(f"it lacks {shown(self.path)}; fetch or make it again")
        if self.size not in (None, size):
            raise BadArchiveError(
                f"{shown(self.path)} has {size:,} bytes instead of {self.size:,}; fetch or make it again"
            )
        return size

    def check_digest(self, found: str) -> None:
        if self.digest not in (None, found):
            raise BadArchiveError(
                f"{shown(self.path)} has the digest {found} instead of {self.digest}; fetch or make it again"
            )


class Image(NamedTuple):
    names: tuple[str, ...]
    digests: tuple[str, ...]  # Its own, then those of the indexes that it is in.
    platform: str = ""
    layers: tuple[tuple[Blob, str], ...] = ()  # Each with its diff ID, lowest first.
    missing: bytes = b""  # The path of its first blob that the layout does not hold.
    has_manifest: bool = True


def algorithm_of(digest: str | None) -> str:
    return (digest or "sha256").partition(":")[0]


def _field(document: object, key: str, kind: type[Kind]) -> Kind:
    """Return a field, which must be a `kind`. One that is missing or null is the empty value."""
    value = document.get(key) if isinstance(document, dict) else False
    if value is None:
        return kind()
    if type(value) is not kind:
        raise BadArchiveError(f"its JSON is malformed at `{key}`")
    return value


def _digest(text: object) -> str:
    if not isinstance(text, str) or not _DIGEST.fullmatch(text):
        raise BadArchiveError(f"{str(text)[:160]!r} is not a sha256 or sha512 digest")
    return text


def _blob(descriptor: object) -> Blob:
    digest = _digest(_field(descriptor, "digest", str))
    return Blob(b"blobs/" + digest.replace(":", "/").encode(), digest, _field(descriptor, "size", int))


def _load(layout: Layout, blob: Blob) -> Any:
    if blob.check_size(layout) > MAX_DOCUMENT:
        raise BadArchiveError(f"{shown(blob.path)} is over {MAX_DOCUMENT >> 20} MiB")
    data, algorithm = layout.document(blob.path), algorithm_of(blob.digest)
    blob.check_digest(f"{algorithm}:{hashlib.new(algorithm, data).hexdigest()}")
    try:
        return json.loads(data)
    except (ValueError, RecursionError):
        raise BadArchiveError(f"{shown(blob.path)} is not JSON") from None


def _platform_in(document: object) -> str:
    return "/".join(filter(None, (_field(document, key, str) for key in ("os", "architecture", "variant"))))


def _with_contents(layout: Layout, image: Image, config_blob: Blob, layers: list[Blob]) -> Image:
    """Complete what an index says of an image from its manifest."""
    if layout.size_of(config_blob.path) is None:
        return image._replace(missing=config_blob.path)
    config = _load(layout, config_blob)
    diff_ids = [_digest(text) for text in _field(_field(config, "rootfs", dict), "diff_ids", list)]
    if len(layers) != len(diff_ids) or len(layers) > MAX_LAYERS:
        raise BadArchiveError(
            f"an image has {len(layers):,} layers and {len(diff_ids):,} diff IDs; "
            f"they must be as many, and at most {MAX_LAYERS:,}"
        )
    return image._replace(
        platform=image.platform or _platform_in(config),
        layers=tuple(zip(layers, diff_ids, strict=True)),
        missing=next((layer.path for layer in layers if layout.size_of(layer.path) is None), b""),
    )


def _is_runnable(manifest: object) -> bool:
    """Tell an image from an artifact. Signatures and attestations may have an image's config, over JSON."""
    kinds = [_field(layer, "mediaType", str) for layer in _field(manifest, "layers", list)]
    is_json = kinds and all(kind.endswith("json") for kind in kinds)
    return _field(manifest, "config", dict).get("mediaType") in _IMAGE_CONFIGS and not is_json


def _oci_images(layout: Layout) -> Iterator[Image]:
    index = _load(layout, Blob(b"index.json"))
    # Each descriptor, with what the indexes above it say of it.
    waiting = [(item, Image((), ())) for item in _field(index, "manifests", list)]
    for descriptor, above in waiting:
        if len(waiting) > _MAX_DESCRIPTORS:
            raise BadArchiveError(f"its indexes list over {_MAX_DESCRIPTORS:,} manifests")
        blob, annotations = _blob(descriptor), _field(descriptor, "annotations", dict)
        names = filter(None, (_field(annotations, key, str) for key in _NAME_ANNOTATIONS))
        platform = _platform_in(_field(descriptor, "platform", dict))
        image = Image((*above.names, *names), (blob.digest or "", *above.digests), platform)
        if platform.partition("/")[0] == "unknown":  # As attestations have it.
            continue
        if layout.size_of(blob.path) is None:
            yield image._replace(missing=blob.path, has_manifest=False)
            continue
        manifest = _load(layout, blob)
        waiting += ((item, image) for item in _field(manifest, "manifests", list))
        if _is_runnable(manifest):
            layers = [_blob(item) for item in _field(manifest, "layers", list)]
            yield _with_contents(layout, image, _blob(manifest["config"]), layers)


def _docker_blob(text: object) -> Blob:
    try:
        path = clean_path(os.fsencode(text if isinstance(text, str) else "\0"))
    except ValueError as error:
        raise BadArchiveError(f"a path in its manifest.json is refused: {error}") from None
    named = _DIGEST_IN_PATH.fullmatch(path)
    return Blob(path, f"sha256:{named[1].decode()}" if named else None)


def _docker_images(layout: Layout) -> Iterator[Image]:
    for item in _load(layout, Blob(b"manifest.json"))[:_MAX_DESCRIPTORS]:
        config = _docker_blob(_field(item, "Config", str))
        names = tuple(map(str, _field(item, "RepoTags", list)))
        image = Image(names, (config.digest or os.fsdecode(config.path),))
        layers = [_docker_blob(path) for path in _field(item, "Layers", list)]
        yield _with_contents(layout, image, config, layers)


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
