"""A writable mount of images, which is saved as patches."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import TYPE_CHECKING

from vhs import _core
from vhs.catalog.refs import find_by_id
from vhs.format.paths import own_range
from vhs.format.records import Record
from vhs.manifest.cursor import Cursor
from vhs.manifest.key_set import KeySet
from vhs.mount.backends.read_only import ReadOnly
from vhs.mount.blocks.held_blocks import ranges_in, read_report
from vhs.mount.blocks.written_blocks import UNSAVED, WRITTEN, WrittenBlocks
from vhs.mount.repositories import mounted_snapshot
from vhs.mount.state.folder import MountState
from vhs.mount.state.record import MountRecord
from vhs.restore.baseline import Baseline, Written
from vhs.results import SavedSnapshot
from vhs.snapshot.reader import Reader

if TYPE_CHECKING:
    from vhs.context import Call
    from vhs.mount.save import MountSave
    from vhs.save.attempt import Attempt

_MAX_IMAGES = 64


def images_in(cursor: Cursor) -> dict[int, Record]:
    """Find a snapshot's images by node number, if it has nothing else: one file, or parts that are files."""
    if cursor.top.entries > _MAX_IMAGES + 1:
        return {}
    files = dict(list(enumerate(cursor.records(), 1))[1:])
    all_images = all(stat.S_ISREG(file.mode) and file.flags & _core.ENTRY_ALIGNED for file in files.values())
    # A hard link's number is not its place, and no image is saved as one.
    return files if all_images and not any(file.link_group for file in files.values()) else {}


@contextmanager
def _opened(state: MountState, record: MountRecord) -> Iterator[dict[int, WrittenBlocks]]:
    with ExitStack() as stack:
        yield {
            number: stack.enter_context(closing(WrittenBlocks(state.image(number))))
            for number in record.images or ()
        }


class Images(ReadOnly):
    """A mount with the same server as a read-only one, which here keeps each image's written blocks."""

    kind = "images"

    def suits(self, reader: Reader, writable: bool) -> bool:
        return writable and bool(reader.read(images_in))

    def create(self, state: MountState, record: MountRecord, reader: Reader) -> MountRecord:
        for number, file in (files := reader.read(images_in)).items():
            WrittenBlocks.create(state.image(number), file)
        return record.replace(images=list(files))

    def has_unsaved(self, state: MountState, record: MountRecord) -> bool:
        with _opened(state, record) as images:
            if any(image.has_unsaved() for image in images.values()):
                return True
        if not (record.images and state.is_visible() and state.has_server()):
            return False
        # A disk that fails may not even have taken the note that something was written.
        held = _fingerprint(read_report(f"{state.directory}/{name}") for name in os.listdir(state.directory))
        return held is not None and held != record.clean

    def baseline(self, call: Call, state: MountState, record: MountRecord) -> Baseline | None:
        mounted = mounted_snapshot(call.repo, record)
        saved = find_by_id(call.repo, record.saved) if record.saved and not record.recovered else None
        files, written = Reader(call, mounted).read(images_in), {}
        with _opened(state, record) as images:
            for number, image in images.items():
                with open(os.fsencode(f"{state.directory}/") + files[number].key[1:], "rb", 0) as file:
                    if _flush(file.fileno()):
                        return None
                if image.has_unsaved() or record.recovered or (record.saved and not saved):
                    ranges = list(image.ranges(UNSAVED if saved else WRITTEN))
                    written[files[number].key] = Written(image.size(), ranges)
        touched = KeySet(map(own_range, written))
        return Baseline(located=saved or mounted, idmap=record.id_ranges, touched=touched, written=written)

    def bytes_used(self, state: MountState, record: MountRecord) -> int:
        return sum(os.stat(f"{state.image(number)}.data").st_blocks * 512 for number in record.images or ())

    def bytes_unsaved(self, state: MountState, record: MountRecord) -> int:
        with _opened(state, record) as images:
            return sum(stop - start for image in images.values() for start, stop in image.ranges(UNSAVED))

    def save(self, saving: MountSave) -> SavedSnapshot:
        with _opened(saving.state, saving.record) as written:
            return _save(saving, written)


def _save(saving: MountSave, written: dict[int, WrittenBlocks]) -> SavedSnapshot:
    from vhs.save.sources.origins import open_sources
    from vhs.save.sources.patches import Patch, Patches, pack_ranges

    state, scan = saving.state, saving.scan
    files = saving.reader().read(images_in)
    names = {number: os.fsdecode(file.key[1:]) for number, file in files.items()}
    shown = {name: f"{state.directory}/{name}" for name in names.values()}
    with open_sources(None, shown) as sources:
        if not scan.sources.file_name:  # Or the caller has already.
            sources.warn_if_mounted(saving.frozen_device)
        held = {os.fsdecode(name): _flush(file) for name, file, _ in sources.origins}

    def choose(attempt: Attempt) -> Patches:
        # A power failure may have kept a block and lost its state, or the other way round.
        earlier = None if scan.rehash or saving.record.recovered else saving.last_saved(attempt)
        usable = earlier is not None and attempt.reuse.admit(earlier) is not None
        under = earlier if earlier and usable else saving.mounted(attempt)
        patches = {}
        for number, image in written.items():
            with suppress(OSError):  # The blocks that it does not reach stay dirty.
                image.begin_save()
            ranges = ranges_in(held[names[number]])
            patches[os.fsencode(names[number])] = Patch(
                ranges=pack_ranges([*image.ranges(UNSAVED if usable else WRITTEN), *ranges]),
                under=under,
                metadata=image.describe(files[number]),
                resizes=True,
            )
        return Patches(scan=scan, patches=patches, keeps_rest=True)

    stored = {name: f"{state.image(number)}.data" for number, name in names.items() if not held[name]}
    with open_sources(None, shown | stored) as sources:
        scan = scan.replace(sources=sources)
        saved = saving.run(choose)
    saving.count_as_saved(
        saved, [image.finish_save for image in written.values()], clean=_fingerprint(held.values())
    )
    return saved


def _fingerprint(reports: Iterable[bytes]) -> str | None:
    """Sum up what a server holds, in a text that changes with each write that it fails to store."""
    return " ".join(sorted(report.split()[0].decode() for report in reports if report)) or None


def _flush(image: int) -> bytes:
    """Send the server what was written through a mapping. Return its report of what it could not store."""
    try:
        os.fsync(image)
    except OSError:
        with suppress(OSError):
            os.fsync(image)  # The first may only have told of an earlier failure.
            return read_report(image)
        if not (report := read_report(image)):
            raise
        return report
    return read_report(image)
