"""The import of an archive: the detection of its format, and the producer for tars and images."""

from __future__ import annotations

from typing import Any, Literal

from vhs.archive.compression import decoder_of
from vhs.archive.extraction import Extraction
from vhs.archive.limits import Limits
from vhs.archive.oci import index, layouts
from vhs.archive.oci.choice import choose
from vhs.archive.oci.config import with_image
from vhs.archive.oci.unpack import unpack
from vhs.archive.source import Source
from vhs.archive.streams import BadArchiveError, Reader
from vhs.archive.tar.header import BLOCK, is_header
from vhs.archive.tar.macos import MacMetadata
from vhs.archive.tar.reader import TarReader
from vhs.archive.tree import Tree
from vhs.context import Call
from vhs.errors import SourceError, StoreUnavailableError, UsageError
from vhs.format import bundles
from vhs.results import SavedSnapshot
from vhs.runtime.job import Job
from vhs.save.attempt import Attempt
from vhs.save.edits import Edits
from vhs.save.intake import Intake
from vhs.save.options import SaveOptions
from vhs.save.producer import Content
from vhs.save.reuse import LEARNING_THRESHOLD
from vhs.save.save import save
from vhs.value import Value

USUAL_COMPRESSION = 4

_Unpacked = tuple[index.Image, list[Any]]  # With its layers' descriptors.


class Import(Value):
    source: Source
    format: Literal["tar", "image"] | None
    image: str | None
    platform: str | None
    max_entries: int | None
    max_size: int | None
    default_image: str | None = None  # It is taken if it is there, and none was asked for.

    def run(self, call: Call, options: SaveOptions, key: bytes | None) -> SavedSnapshot:
        source = self.source
        try:
            if self.format is None and _is_bundle(source):
                from vhs.archive.bundle.importer import BundleImport

                return BundleImport(call, source, options, self._limits(call), key).run()
            return save(call, options, self)
        except BadArchiveError as error:
            raise SourceError(f"cannot import {source.name}: {error}") from None
        except OSError as error:  # Stores raise only their own errors.
            raise SourceError(f"cannot read {source.name}: {error.strerror or error}") from error

    def _limits(self, job: Job) -> Limits:
        return Limits(job, self.source, self.max_entries, self.max_size)

    def produce(self, attempt: Attempt) -> Content:
        source, call = self.source, attempt.call
        if source.is_stream and source.reader().position:
            raise StoreUnavailableError(
                "gc deleted data that this import needed before it could commit, and a stream cannot be "
                "read twice; nothing was saved, so import it again"
            )
        if source.file is None or (source.size or 0) * USUAL_COMPRESSION >= LEARNING_THRESHOLD:
            attempt.reuse.learn_from_newest()
        if not source.is_stream:
            source.bytes_read = 0
        call.phase("read", "bytes", lambda: (source.bytes_read, None if source.file is None else source.size))
        edits = Edits(attempt)
        with edits.intake(only_live=source.is_stream) as intake:
            tree, image = self._read(intake, self._limits(call))
        tree.write(edits)
        edits.bytes_read = source.bytes_read
        if image is None:
            return Content(edits=edits)
        config = with_image(attempt.parent, *image, source.path)
        return Content(edits=edits, config=config, image=image[0].digests[0])

    def _read(self, intake: Intake, limits: Limits) -> tuple[Tree, _Unpacked | None]:
        source = self.source
        layout: layouts.Layout
        if source.folder is not None:
            layout = layouts.FolderLayout(source, intake, limits)
            if self.format == "tar" or not index.holds_images(layout):
                raise UsageError(f"{source.name} is a folder but not an OCI layout; save it with `vhs pack`")
            return self._read_image(layout, limits)

        outer = limits.afresh()
        reader, compressed = self._decompressed(outer)
        asked = self.format == "image"
        if not asked and (self.format == "tar" or not layouts.starts_like_image(reader, limits.afresh())):
            return _read_tar(reader, intake, outer), None
        if compressed or source.is_stream:
            layout = layouts.StreamLayout(TarReader(reader, outer), intake, limits)
        else:
            source.bytes_read = 0
            layout = layouts.TarLayout(source, intake, limits)
        if index.holds_images(layout):
            return self._read_image(layout, limits)
        if asked or source.is_stream:
            raise BadArchiveError(
                "it has no image's index; to import its files as they are, use --format tar"
            )
        outer = limits.afresh()
        return _read_tar(self._decompressed(outer)[0], intake, outer), None

    def _decompressed(self, limits: Limits) -> tuple[Reader, bool]:
        raw = self.source.reader()
        decode = decoder_of(raw)
        return Reader(limits.metered(decode(raw) if decode else raw.rest())), decode is not None

    def _read_image(self, layout: layouts.Layout, limits: Limits) -> tuple[Tree, _Unpacked]:
        images, name = index.list_images(layout), self.image
        if name is None and any(self.default_image in image.names for image in images):
            name = self.default_image
        tree, image = Tree(limits), choose(images, name, self.platform, self.source.name)
        return tree, (image, unpack(layout, image, tree))


def _is_bundle(source: Source) -> bool:
    head = source.peek(BLOCK)
    return head.startswith(bundles.SIGNATURE) and not is_header(head)


def _read_tar(reader: Reader, intake: Intake, limits: Limits) -> Tree:
    tar, tree, mac_metadata = TarReader(reader, limits), Tree(limits), MacMetadata()
    extraction = Extraction(tree)
    for member in tar:
        mac_metadata.inspect(member, tar)
        if member.has_data:
            member.extents = tar.store_data(intake, limits)
        extraction.add(member)
    mac_metadata.report()
    return tree
