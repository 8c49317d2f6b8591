"""The places that an image is written to: a layout in a folder, one in a tar, and a registry."""

from __future__ import annotations

import fcntl
import json
import os
import stat
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, Protocol

from vhs.archive.image_export.layer import Content
from vhs.archive.oci.config import part_of
from vhs.archive.oci.documents import INDEX, TAG_ANNOTATION, blob_path
from vhs.archive.output import PARTIAL, explaining_output, open_output
from vhs.archive.registry.client import Registry
from vhs.archive.tar.header import BLOCK, padding
from vhs.archive.tar.writer import headers
from vhs.errors import TargetError
from vhs.format.records import Record
from vhs.runtime.folders import make_folders
from vhs.runtime.messages import printable

_LAYOUT_FILE, _INDEX_FILE = b"oci-layout", b"index.json"
_LAYOUT = b'{"imageLayoutVersion":"1.0.0"}'


class Target(Protocol):
    def has(self, blob: Content) -> bool:
        """Say whether a blob need not be sent."""

    def write(self, blobs: Sequence[Content], manifest: Content) -> None:
        """Write the blobs that it lacks, and then tag the manifest."""


def as_json(document: object) -> bytes:
    return json.dumps(document, sort_keys=True, separators=(",", ":")).encode()


def _index_with(index: dict[str, Any], manifest: Content, tag: str) -> bytes:
    listed = index.get("manifests") or []
    others = [each for each in listed if part_of(each, "annotations").get(TAG_ANNOTATION) != tag]
    tagged = manifest.descriptor() | {"annotations": {TAG_ANNOTATION: tag}}
    return as_json({"schemaVersion": 2, "mediaType": INDEX} | index | {"manifests": [*others, tagged]})


class FolderTarget:
    """A layout, which is made if it is missing. Its other tags stay."""

    def __init__(self, path: str, tag: str) -> None:
        self._top, self._tag, self._name = os.fsencode(path), tag, printable(path)
        with explaining_output(self._name), suppress(FileNotFoundError):
            names = [name for name in os.listdir(self._top) if not name.startswith(PARTIAL)]
            if names and _LAYOUT_FILE not in names:
                raise TargetError(f"{self._name} is neither empty nor an OCI layout; export somewhere else")
        self._read_index()

    def has(self, blob: Content) -> bool:
        with suppress(OSError):
            return os.stat(os.path.join(self._top, blob_path(blob.digest))).st_size == blob.size
        return False

    def write(self, blobs: Sequence[Content], manifest: Content) -> None:
        self._write_file(_LAYOUT_FILE, [_LAYOUT])
        for blob in (*blobs, manifest):
            assert blob.blocks
            self._write_file(blob_path(blob.digest), blob.blocks())
        with explaining_output(self._name):
            folder = os.open(self._top, os.O_RDONLY | os.O_DIRECTORY)
            try:
                fcntl.flock(folder, fcntl.LOCK_EX)  # Against another export, whose tag would be lost.
                self._write_file(_INDEX_FILE, [_index_with(self._read_index(), manifest, self._tag)])
            finally:
                os.close(folder)

    def _write_file(self, name: bytes, blocks: Iterable[bytes]) -> None:
        with explaining_output(self._name):
            make_folders(os.path.dirname(path := os.path.join(self._top, name)))
        with open_output(path) as output:
            for block in blocks:
                output.write(block)

    def _read_index(self) -> dict[str, Any]:
        path = os.path.join(self._top, _INDEX_FILE)
        with explaining_output(self._name), suppress(ValueError, RecursionError, AttributeError, TypeError):
            try:
                with open(path, "rb") as file:
                    index: dict[str, Any] = json.load(file)
            except FileNotFoundError:  # After any other error, a new index would drop the layout's tags.
                return {}
            if all(isinstance(each, dict) for each in index.get("manifests") or []):
                return index
        raise TargetError(f"{printable(path)} is not an index of images, so no tag can be added to it")


class ArchiveTarget:
    def __init__(self, path: str, tag: str) -> None:
        self._path, self._tag = path, tag

    def has(self, blob: Content) -> bool:
        return False

    def write(self, blobs: Sequence[Content], manifest: Content) -> None:
        def add(name: bytes, size: int, blocks: Iterable[bytes]) -> None:
            output.write(headers(name, Record(b"", stat.S_IFREG | 0o644), size))
            for block in blocks:
                output.write(block)
            output.write(bytes(padding(size)))

        with open_output(self._path) as output:
            for name, data in ((_LAYOUT_FILE, _LAYOUT), (_INDEX_FILE, _index_with({}, manifest, self._tag))):
                add(name, len(data), [data])
            for blob in (manifest, *blobs):
                assert blob.blocks
                add(blob_path(blob.digest), blob.size, blob.blocks())
            output.write(bytes(2 * BLOCK))


class RegistryTarget:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    def has(self, blob: Content) -> bool:
        return self._registry.has(blob.digest) or (not blob.blocks and self._registry.mount(blob.digest))

    def write(self, blobs: Sequence[Content], manifest: Content) -> None:
        for blob in blobs:
            assert blob.blocks
            self._registry.put_blob(blob.digest, blob.size, blob.blocks)
        assert manifest.blocks
        self._registry.put_manifest(b"".join(manifest.blocks()))
