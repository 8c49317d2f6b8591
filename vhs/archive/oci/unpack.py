"""The merge of an image's layers into a tree, which stores as little as possible of what upper ones hide."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from vhs.archive.member import Member, shown
from vhs.archive.oci.changeset import Changeset
from vhs.archive.oci.documents import MEDIA_TYPE, Blob, algorithm_of
from vhs.archive.oci.index import Image
from vhs.archive.oci.layer import HiddenPaths, Layer, Wanted
from vhs.archive.oci.layouts import Layout
from vhs.archive.streams import BadArchiveError
from vhs.archive.tree import Tree


def unpack(layout: Layout, image: Image, tree: Tree) -> list[dict[str, Any]]:
    """Add an image's layers to an empty tree. Return their descriptors, as an OCI manifest has them."""
    sizes = {blob: blob.check_size(layout) for blob, _ in image.layers}
    descriptors: list[dict[str, Any]] = []
    hidden = HiddenPaths()
    layers: list[list[Member]] = []
    for blob, diff_id in reversed(image.layers):
        hidden.add(layers[0] if layers else ())
        layer = _read(layout, blob, diff_id, hidden.is_visible)
        layers.insert(0, layer.members)
        kind = "+".join(filter(None, (f"{MEDIA_TYPE}layer.v1.tar", layer.compression)))
        descriptors.insert(0, {"mediaType": kind, "digest": layer.digest, "size": sizes[blob]})
    for (blob, _), members in zip(image.layers, layers, strict=True):
        with _in_layer(blob):
            Changeset(tree, members).apply()

    # A file that looked hidden may live on under another name. Then its layer is read again.
    unread = {member for _, member in tree.entries() if member.has_data and not member.extents}
    for (blob, diff_id), members in zip(image.layers, layers, strict=True):
        if needed := {member.path: member for member in unread.intersection(members)}:
            for again in _read(layout, blob, diff_id, needed.__contains__).members:
                if again.extents:
                    needed[again.path].extents = again.extents
    return descriptors


def _read(layout: Layout, blob: Blob, diff_id: str, wanted: Wanted) -> Layer:
    with _in_layer(blob):
        layer = layout.layer(blob.path, (algorithm_of(blob.digest), algorithm_of(diff_id)), wanted)
    blob.check_digest(layer.digest)
    if layer.diff_id != diff_id:
        raise BadArchiveError(
            f"the tar in {shown(blob.path)} has the digest {layer.diff_id} instead of {diff_id}, "
            "which the image's config gives; fetch or make it again"
        )
    return layer


@contextmanager
def _in_layer(blob: Blob) -> Iterator[None]:
    try:
        yield
    except BadArchiveError as error:
        raise BadArchiveError(f"in the layer {shown(blob.path)}, {error}") from None
