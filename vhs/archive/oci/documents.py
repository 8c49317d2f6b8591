"""The fields of an image's untrusted JSON: indexes, manifests and configs."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeVar

from vhs.archive.member import shown
from vhs.archive.oci.layouts import Layout
from vhs.archive.streams import BadArchiveError
from vhs.arguments.images import DIGEST

Kind = TypeVar("Kind")

MEDIA_TYPE = "application/vnd.oci.image."
INDEX, MANIFEST, CONFIG = (f"{MEDIA_TYPE}{kind}.v1+json" for kind in ("index", "manifest", "config"))
TAG_ANNOTATION = "org.opencontainers.image.ref.name"

_IMAGE_CONFIGS = (CONFIG, "application/vnd.docker.container.image.v1+json")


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

    def check_blocks(self, blocks: Iterable[bytes]) -> None:
        state = hashlib.new(algorithm_of(self.digest))
        for block in blocks:
            state.update(block)
        self.check_digest(f"{state.name}:{state.hexdigest()}")

    def check_digest(self, found: str) -> None:
        if self.digest not in (None, found):
            raise BadArchiveError(
                f"{shown(self.path)} has the digest {found} instead of {self.digest}; fetch or make it again"
            )


def algorithm_of(digest: str | None) -> str:
    return (digest or "sha256").partition(":")[0]


def field(document: object, key: str, kind: type[Kind]) -> Kind:
    """Return a field, which must be a `kind`. One that is missing or null is the empty value."""
    value = document.get(key) if isinstance(document, dict) else False
    if value is None:
        return kind()
    if type(value) is not kind:
        raise BadArchiveError(f"its JSON is malformed at `{key}`")
    return value


def checked_digest(text: object) -> str:
    if not isinstance(text, str) or not re.fullmatch(DIGEST, text):
        raise BadArchiveError(f"{str(text)[:160]!r} is not a sha256 or sha512 digest")
    return text


def blob_of(descriptor: object) -> Blob:
    digest = checked_digest(field(descriptor, "digest", str))
    if not 0 <= (size := field(descriptor, "size", int)) < 1 << 63:
        raise BadArchiveError("its JSON is malformed at `size`")
    return Blob(blob_path(digest), digest, size)


def blob_path(digest: str) -> bytes:
    return b"blobs/" + digest.replace(":", "/").encode()


def digest_of(data: bytes, like: str | None = None) -> str:
    """Hash data by the algorithm of another digest, or else by SHA-256."""
    return f"{algorithm_of(like)}:{hashlib.new(algorithm_of(like), data).hexdigest()}"


def parse_document(data: bytes, blob: Blob) -> Any:
    blob.check_digest(digest_of(data, blob.digest))
    try:
        return json.loads(data)
    except (ValueError, RecursionError):
        raise BadArchiveError(f"{shown(blob.path)} is not JSON") from None


def platform_in(document: object) -> str:
    return "/".join(filter(None, (field(document, key, str) for key in ("os", "architecture", "variant"))))


def is_runnable(manifest: object) -> bool:
    """Tell an image from an artifact. Signatures and attestations may have an image's config, over JSON."""
    kinds = [field(layer, "mediaType", str) for layer in field(manifest, "layers", list)]
    is_json = kinds and all(kind.endswith("json") for kind in kinds)
    return field(manifest, "config", dict).get("mediaType") in _IMAGE_CONFIGS and not is_json
