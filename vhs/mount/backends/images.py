"""A writable mount of images, which is saved as patches."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from vhs.catalog.refs import find_by_id
from vhs.format.paths import own_range
from vhs.manifest.key_set import KeySet
from vhs.mount.backends.read_only import ReadOnly
from vhs.mount.blocks.held_blocks import fingerprint, flush, read_report
from vhs.mount.blocks.images import name_of, opened
from vhs.mount.blocks.written_blocks import UNSAVED, WRITTEN, WrittenBlocks
from vhs.mount.repositories import mounted_snapshot
from vhs.mount.shared_images import shareable
from vhs.mount.state.folder import MountState
from vhs.mount.state.record import MountRecord
from vhs.restore.baseline import Baseline, Written
from vhs.snapshot.images import images_in
from vhs.snapshot.reader import Reader

if TYPE_CHECKING:
    from vhs.context import Call


class Images(ReadOnly):
    """A mount with the same server as a read-only one, which here keeps each image's written blocks."""

    kind = "images"

    def suits(self, reader: Reader, writable: bool) -> bool:
        return writable and bool(reader.read(images_in))

    def create(self, state: MountState, record: MountRecord, reader: Reader) -> MountRecord:
        files = reader.read(images_in)
        read_only = [number for number, file in files.items() if name_of(file) in (record.read_only or ())]
        files = {number: file for number, file in files.items() if number not in read_only}
        for number, file in files.items():
            WrittenBlocks.create(state.image(number), file)
        return record.replace(images=list(files), shared=shareable(record, read_only))

    def has_unsaved(self, state: MountState, record: MountRecord) -> bool:
        with opened(state, record) as images:
            if any(image.has_unsaved() for image in images.values()):
                return True
        if not (record.images and state.is_visible() and state.has_server()):
            return False
        # A disk that fails may not even have taken the note that something was written.
        held = fingerprint(read_report(f"{state.directory}/{name}") for name in os.listdir(state.directory))
        return held is not None and held != record.clean

    def baseline(self, call: Call, state: MountState, record: MountRecord) -> Baseline | None:
        mounted = mounted_snapshot(call.repo, record)
        is_as_saved = record.saved and not (record.recovered or record.overridden)
        saved = find_by_id(call.repo, record.saved) if record.saved and is_as_saved else None
        files, written = Reader(call, mounted).read(images_in), {}
        with opened(state, record) as images:
            for number, image in images.items():
                with open(os.fsencode(f"{state.directory}/") + files[number].key[1:], "rb", 0) as file:
                    if flush(file.fileno()):
                        return None
                if image.has_unsaved() or record.recovered or (record.saved and not saved):
                    ranges = list(image.ranges(UNSAVED if saved else WRITTEN))
                    written[files[number].key] = Written(image.size(), ranges)
        touched = KeySet(map(own_range, written))
        return Baseline(located=saved or mounted, idmap=record.id_ranges, touched=touched, written=written)

    def bytes_used(self, state: MountState, record: MountRecord) -> int:
        return sum(os.stat(f"{state.image(number)}.data").st_blocks * 512 for number in record.images or ())

    def bytes_unsaved(self, state: MountState, record: MountRecord) -> int:
        with opened(state, record) as images:
            return sum(stop - start for image in images.values() for start, stop in image.ranges(UNSAVED))
