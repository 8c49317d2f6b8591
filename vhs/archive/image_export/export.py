"""The course of an image's export: its layers, its config and its manifest."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any, NamedTuple

from vhs.archive.exporter import refuse_own_files
from vhs.archive.image_export.layer import Content, write_layer
from vhs.archive.image_export.originals import Originals
from vhs.archive.image_export.targets import ArchiveTarget, FolderTarget, RegistryTarget, Target, as_json
from vhs.archive.oci.config import image_config
from vhs.archive.oci.documents import CONFIG, MANIFEST, digest_of
from vhs.archive.registry.client import Registry
from vhs.archive.streams import BadArchiveError
from vhs.arguments.durations import SECOND
from vhs.arguments.images import DEFAULT_TAG, LayoutPath, Reference
from vhs.catalog.syntax import short
from vhs.context import Call
from vhs.errors import (
    AccessDeniedError,
    CancelledError,
    NotFoundError,
    SourceError,
    StoreUnavailableError,
    UsageError,
)
from vhs.format.snapshots import SnapshotRecord
from vhs.results.archives import Exported, ExportFormat
from vhs.runtime.messages import warn
from vhs.snapshot.reader import Reader


class _Stack(NamedTuple):
    """Layers, lowest first, with what an image's config says of them."""

    layers: list[Content]
    diff_ids: list[str]
    history: list[Any]

    def under(self, layer: Content, diff_id: str, snapshot: SnapshotRecord) -> _Stack:
        step = {"created": _time_of(snapshot), "created_by": "vhs export"}
        return _Stack([*self.layers, layer], [*self.diff_ids, diff_id], [*self.history, step])


def export_image(
    reader: Reader, base: Reader | None, address: Reference | LayoutPath, plain_http: bool
) -> Exported:
    call, lowest = reader.call, base or reader
    image, originals = image_config(reader.snapshot, lowest.snapshot), Originals.of(lowest.snapshot)
    target = _open_target(call, address, plain_http, originals.reference if originals else None)
    with ExitStack() as files:
        stack = _original_layers(lowest, originals, target, plain_http, files) if originals else None
        stack = stack or _Stack([], [], []).under(*write_layer(lowest, None, files), lowest.snapshot)
        if base:
            stack = stack.under(*write_layer(reader, base, files), reader.snapshot)
        config = _document(CONFIG, _with_layers(image, reader.snapshot, stack))
        described = {"config": config.descriptor(), "layers": [layer.descriptor() for layer in stack.layers]}
        manifest = _document(MANIFEST, {"schemaVersion": 2, "mediaType": MANIFEST, **described})
        distinct = {blob.digest: blob for blob in (*stack.layers, config) if blob.blocks}
        missing = [blob for blob in distinct.values() if not target.has(blob)]
        target.write(_counted(call, missing, files), manifest)
    format: ExportFormat = (
        "docker" if isinstance(address, Reference) else "oci-archive" if address.is_archive else "oci"
    )
    return Exported(
        id=reader.snapshot.id,
        target=str(address) if isinstance(address, Reference) else address.path,
        format=format,
        base=base.snapshot.id if base else None,
        encrypted=False,
        bytes_written=sum(blob.size for blob in (*missing, manifest)),
        digest=manifest.digest,
    )


def _open_target(
    call: Call, address: Reference | LayoutPath, plain_http: bool, source: Reference | None
) -> Target:
    if isinstance(address, LayoutPath):
        refuse_own_files(call.repo.own, address.path)
        return (ArchiveTarget if address.is_archive else FolderTarget)(
            address.path, address.tag or DEFAULT_TAG
        )
    beside = source.name if source and source.host == address.host and source.name != address.name else None
    registry = Registry(call, address, plain_http, pushes=True, mounts_from=beside)
    registry.has(digest_of(b""))  # A wrong address or password shows before any layer is made.
    return RegistryTarget(registry)


def _original_layers(
    reader: Reader, originals: Originals, target: Target, plain_http: bool, files: ExitStack
) -> _Stack | None:
    missing = [layer for layer in dict.fromkeys(originals.layers) if not target.has(layer)]
    try:
        fetched = originals.fetch(reader.call, missing, plain_http, files) if missing else []
    except (StoreUnavailableError, AccessDeniedError, UsageError) as error:
        raise type(error)(
            f"the target lacks the layers that {short(reader.snapshot.id)} was imported from, and they "
            f"cannot be fetched now: {error}"
        ) from None
    except (NotFoundError, SourceError, BadArchiveError) as error:
        warn(
            f"the target lacks the layers that {short(reader.snapshot.id)} was imported from, and they "
            f"cannot be fetched ({error}); so it is written as one new layer, which gives another digest"
        )
        return None
    at_hand = {layer.digest: layer for layer in fetched}
    return _Stack(
        [at_hand.get(each.digest, each) for each in originals.layers], originals.diff_ids, originals.history
    )


def _with_layers(image: dict[str, Any], snapshot: SnapshotRecord, stack: _Stack) -> dict[str, Any]:
    steps = [step for step in stack.history if isinstance(step, dict) and not step.get("empty_layer")]
    return image | {
        "created": _time_of(snapshot),
        "rootfs": {"type": "layers", "diff_ids": stack.diff_ids},
        # Runtimes refuse a history that does not fit the layers.
        **({"history": stack.history} if len(steps) == len(stack.layers) else {}),
    }


def _time_of(snapshot: SnapshotRecord) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(snapshot.time_ns // SECOND))


def _document(media_type: str, fields: dict[str, Any]) -> Content:
    data = as_json(fields)
    return Content(media_type, digest_of(data), len(data), lambda: [data])


def _counted(call: Call, blobs: list[Content], files: ExitStack) -> list[Content]:
    """Have blobs report progress as they are read, and stop once the call has given up their `files`."""
    files.callback((closed := threading.Event()).set)
    done: dict[str, int] = dict.fromkeys((blob.digest for blob in blobs), 0)

    def counted(blob: Content) -> Content:
        def blocks() -> Iterator[bytes]:
            assert blob.blocks
            done[blob.digest] = 0
            for block in blob.blocks():
                call.check()
                if closed.is_set():  # An upload that was left behind must not send another file's bytes.
                    raise CancelledError("the export has ended")
                done[blob.digest] += len(block)
                yield block

        return blob._replace(blocks=blocks)

    call.phase("send", "bytes", lambda: (sum(done.values()), sum(blob.size for blob in blobs)))
    return list(map(counted, blobs))
