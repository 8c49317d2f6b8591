"""The merge of an image's layers into a tree, which stores as little as possible of what upper ones hide."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from vhs.archive.member import Member, shown
from vhs.archive.oci.changeset import Changeset
from vhs.archive.oci.index import Blob, Image, algorithm_of
from vhs.archive.oci.layer import HiddenPaths, Wanted
from vhs.archive.oci.layouts import Layout
from vhs.archive.streams import BadArchiveError
from vhs.archive.tree import Tree


def unpack(layout: Layout, image: Image, tree: Tree) -> None:
    for blob, _ in image.layers:
        blob.check_size(layout)
    hidden = HiddenPaths()
    layers: list[list[Member]] = []
    for blob, diff_id in reversed(image.layers):
        hidden.add(layers[0] if layers else ())
        layers.insert(0, _read(layout, blob, diff_id, hidden.is_visible))
    for (blob, _), members in zip(image.layers, layers, strict=True):
        with _in_layer(blob):
            Changeset(tree, members).apply()

    # A file that looked hidden may live on under another name. Then its layer is read again.
    unread = {member for _, member in tree.entries() if member.has_data and not member.extents}
    for (blob, diff_id), members in zip(image.layers, layers, strict=True):
        if needed := {member.path: member for member in unread.intersection(members)}:
            for again in _read(layout, blob, diff_id, needed.__contains__):
                if again.extents:
                    needed[again.path].extents = again.extents


def _read(layout: Layout, blob: Blob, diff_id: str, wanted: Wanted) -> list[Member]:
    with _in_layer(blob):
        layer = layout.layer(blob.path, (algorithm_of(blob.digest), algorithm_of(diff_id)), wanted)
    blob.check_digest(layer.digest)
    if layer.diff_id != diff_id:
        raise BadArchiveError(
            f"the tar in {shown(blob.path)} has the digest {layer.diff_id} instead of {diff_id}, "
            "which the image's config gives; fetch or make it again"
        )
    return layer.members


@contextmanager
def _in_layer(blob: Blob) -> Iterator[None]:
    try:
        yield
    except BadArchiveError as error:
        raise BadArchiveError(f"in the layer {shown(blob.path)}, {error}") from None
