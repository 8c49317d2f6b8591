"""The images that a layout holds, from its untrusted JSON, and choosing one."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeVar

from vhs.archive.image.layouts import MAX_DOCUMENT, Layout
from vhs.archive.member import clean_path, shown
from vhs.archive.streams import BadArchiveError
from vhs.errors import NotFoundError, UsageError
from vhs.runtime.messages import printable, some_of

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
_DOCKER_HUB = ("docker.io/library/", "docker.io/")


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
    names: tuple[str, ...]  # The last is a digest, so that one without a name can be chosen too.
    platform: str
    layers: tuple[tuple[Blob, str], ...]  # Each with its diff ID, lowest first.


def algorithm_of(digest: str | None) -> str:
    return (digest or "sha256").partition(":")[0]


def _field(document: object, key: str, kind: type[Kind]) -> Kind:
    """A missing or null field is the empty value of its kind."""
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


def _image(names: tuple[str, ...], config: object, platform: object, layers: list[Blob]) -> Image:
    diff_ids = [_digest(text) for text in _field(_field(config, "rootfs", dict), "diff_ids", list)]
    if len(layers) != len(diff_ids) or len(layers) > MAX_LAYERS:
        raise BadArchiveError(
            f"an image has {len(layers):,} layers and {len(diff_ids):,} diff IDs; "
            f"they must be as many, and at most {MAX_LAYERS:,}"
        )
    words = (_field(platform or config, key, str) for key in ("os", "architecture", "variant"))
    return Image(names, "/".join(filter(None, words)), tuple(zip(layers, diff_ids, strict=True)))


def _oci_images(layout: Layout) -> Iterator[Image]:
    index = _load(layout, Blob(b"index.json"))
    waiting: list[tuple[object, tuple[str, ...]]] = [(item, ()) for item in _field(index, "manifests", list)]
    missing = []
    for descriptor, names in waiting:
        if len(waiting) > _MAX_DESCRIPTORS:
            raise BadArchiveError(f"its indexes list over {_MAX_DESCRIPTORS:,} manifests")
        blob, annotations = _blob(descriptor), _field(descriptor, "annotations", dict)
        names += tuple(filter(None, (_field(annotations, key, str) for key in _NAME_ANNOTATIONS)))
        platform = _field(descriptor, "platform", dict)
        if layout.size_of(blob.path) is None:  # An index lists all platforms, even if only one was pulled.
            missing.append(blob)
        elif platform.get("os") != "unknown":  # As attestations have it.
            manifest = _load(layout, blob)
            waiting += ((item, names) for item in _field(manifest, "manifests", list))
            config = _field(manifest, "config", dict)
            if config.get("mediaType") in _IMAGE_CONFIGS:
                layers = [_blob(item) for item in _field(manifest, "layers", list)]
                yield _image((*names, blob.digest or ""), _load(layout, _blob(config)), platform, layers)
    if len(missing) == len(waiting) > 0:
        missing[0].check_size(layout)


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
        names = (*map(str, _field(item, "RepoTags", list)), config.digest or os.fsdecode(config.path))
        layers = [_docker_blob(path) for path in _field(item, "Layers", list)]
        yield _image(names, _load(layout, config), None, layers)


def _is_oci(layout: Layout) -> bool:
    return all(layout.size_of(path) is not None for path in (b"oci-layout", b"index.json"))


def _is_docker(layout: Layout) -> bool:
    path = b"manifest.json"
    return bool(layout.size_of(path) and re.match(rb'\s*\[\s*\{.*"Layers"', layout.document(path), re.DOTALL))


def holds_images(layout: Layout) -> bool:
    return _is_oci(layout) or _is_docker(layout)


def choose(layout: Layout, name: str | None, platform: str | None, where: str) -> Image:
    # Docker 25 and later write both kinds of index, and may leave the OCI one empty.
    images = list(_oci_images(layout)) if _is_oci(layout) else []
    images = images or (list(_docker_images(layout)) if _is_docker(layout) else [])
    if not images:
        raise BadArchiveError("its index lists no image whose manifest is there")
    named = [image for image in images if name is None or any(_is_called(n, name) for n in image.names)]
    if not named:
        raise NotFoundError(f"{where} has no image {printable(name or '')}; it has {_names_of(images)}")
    fitting = [image for image in named if image.platform == platform] or [
        image for image in named if platform is None or image.platform.startswith(f"{platform}/")
    ]
    if not fitting:
        raise NotFoundError(
            f"{where} has no image for {printable(platform or '')}; it has {_platforms_of(named)}"
        )
    if len({image.layers for image in fitting}) > 1:
        if (
            len({image.platform for image in fitting}) > 1
            and len({image.names[:-1] for image in fitting}) == 1
        ):
            raise UsageError(
                f"{where} has several platforms; choose with --platform: {_platforms_of(fitting)}"
            )
        raise UsageError(f"{where} has several images; choose with --image: {_names_of(fitting)}")
    return fitting[0]


def _is_called(full: str, given: str) -> bool:
    spellings = {full, *(full.removeprefix(prefix) for prefix in _DOCKER_HUB)}
    return not spellings.isdisjoint((given, f"{given}:latest"))


def _names_of(images: list[Image]) -> str:
    return some_of(sorted({image.names[0] for image in images}), shown=20)


def _platforms_of(images: list[Image]) -> str:
    return some_of(sorted({image.platform for image in images}), shown=20)
