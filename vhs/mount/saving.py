"""Saving a writable mount by reading only what was written to it. It can be saved again and again."""

from __future__ import annotations

import os
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager, suppress

from vhs.catalog.refs import Located, find_by_id, read_through_moves, resolve
from vhs.content.browsing import manifest_of
from vhs.context import Context
from vhs.errors import DamagedError, SourceError, UsageError
from vhs.format import layout
from vhs.format.records import Record
from vhs.mount import images, pins, upper
from vhs.mount.state import MountRecord, MountState
from vhs.mount.system import mounts_inside
from vhs.mount.unmounting import is_served
from vhs.mount.written_blocks import UNSAVED, WRITTEN, WrittenBlocks
from vhs.pack.save import Attempt, Content, SaveOptions, save
from vhs.pack.scan import Scan
from vhs.pack.sources import open_sources
from vhs.results import SavedSnapshot
from vhs.runtime.job import Job
from vhs.runtime.messages import printable, some_of, warn


@contextmanager
def held_for_saving(directory: str, source: str, job: Job) -> Iterator[MountSave | None]:
    """Keep other saves and unmounts away. None means that `source` is to be read like any other path."""
    state = MountState(directory)
    with state.locked(job.check):
        record = state.read()
        if record and record.writable and (source == directory or source == record.only_image):
            mounted = state.is_mounted()
            if mounted and is_served(state, record):
                yield MountSave(state, record, job)
                return
            # The bare directory must not be taken for a sandbox whose files were all deleted.
            if mounted or not (os.path.isdir(directory) and os.listdir(directory)):
                where = printable(directory)
                raise SourceError(
                    f"the mount on {where} has stopped, and its writes are kept; "
                    f"run `vhs mount {record.snapshot[:12]} {where} --writable`, then save again"
                )
    yield None


class MountSave:
    """The mount's history decides what the changes apply to. `--parent` and `--name` only give lineage."""

    def __init__(self, state: MountState, record: MountRecord, job: Job) -> None:
        self._state = state
        self._record = record
        self._job = job
        self.folder = state.folder  # Which a save writes to.

    def belongs_to(self, context: Context) -> bool:
        return self._record.scope == context.scope

    def run(self, context: Context, options: SaveOptions, scan: Scan, frozen: bytes | None) -> SavedSnapshot:
        """`scan` is that of the path that the user gave. `frozen` is a device that is being held still."""
        if scan.idmap:
            raise UsageError("a mount shows the snapshot's own user and group IDs, so leave out --idmap")
        try:
            if self._record.kind == "tree":
                return self._save_tree(context, options, scan)
            with images.opened(self._state, self._record) as written:
                return self._save_images(context, options, scan, frozen, written)
        except OSError as error:
            raise SourceError(f"cannot save {printable(self._state.directory)}: {error}") from error

    def _mounted(self, context: Context) -> Located:
        record = self._record
        return (pins.pinned(context, record.pin) if record.pin else None) or resolve(context, record.snapshot)

    def _mounted_for(self, attempt: Attempt) -> Located:
        return attempt.pinned or resolve(attempt.context, self._record.snapshot)

    def _last_saved(self, attempt: Attempt) -> Located | None:
        """Nothing pins it, so it may have been forgotten."""
        wanted = self._record.saved
        for relative in attempt.relatives:
            if relative.snapshot.id == wanted:
                return relative
        with suppress(DamagedError):
            return find_by_id(attempt.context, wanted) if wanted else None
        return None

    def _save(
        self, context: Context, options: SaveOptions, produce: Callable[[Attempt], Content]
    ) -> SavedSnapshot:
        def produce_with_lineage(attempt: Attempt) -> Content:
            attempt.parent = attempt.parent or self._last_saved(attempt) or self._mounted_for(attempt)
            return produce(attempt)

        pin = self._record.pin and layout.PINS + self._record.pin
        return save(context, self._job, options.replace(pin=pin), produce_with_lineage)

    def _mounted_images(self, context: Context) -> dict[int, Record]:
        return read_through_moves(
            context,
            self._mounted(context),
            lambda now: images.images_in(manifest_of(context, self._job, now)),
        )

    def _save_tree(self, context: Context, options: SaveOptions, scan: Scan) -> SavedSnapshot:
        from vhs.pack.overlay import Overlay

        state, record = self._state, self._record
        surveyed = None
        if covered := mounts_inside(state.directory):
            warn(f"did not enter other mounts: {some_of(covered)}")

        def find(numbers: Container[int]) -> list[tuple[int, bytes]]:
            return upper.find_nodes(context, self._job, self._mounted(context), numbers)

        def produce(attempt: Attempt) -> Content:
            nonlocal surveyed
            upper.link_up(state, find)
            surveyed = upper.survey(state.upper, record.clean or "")
            upper.link_up(state, find)  # For a link that was first written to between those two.
            return overlay.produce(attempt)

        with open_sources(state.upper, None) as sources:
            shown = sources.replace(paths={b"": os.fsencode(state.directory)})
            overlay = Overlay(scan=scan.replace(sources=shown), lower=self._mounted_for, aliases_linked=True)
            saved = self._save(context, options, produce)
        state.write(record.replace(saved=saved.id, clean=surveyed, recovered=False))
        return saved.replace(left_out=(*saved.left_out, *covered))

    def _save_images(
        self,
        context: Context,
        options: SaveOptions,
        scan: Scan,
        frozen: bytes | None,
        written: dict[int, WrittenBlocks],
    ) -> SavedSnapshot:
        from vhs.pack.patches import Patch, pack_ranges

        state = self._state
        files = self._mounted_images(context)
        names = {number: os.fsdecode(file.key[1:]) for number, file in files.items()}
        with open_sources(None, {name: f"{state.directory}/{name}" for name in names.values()}) as shown:
            if not scan.sources.file_name:  # Or the caller has already.
                shown.warn_if_mounted(frozen)
            for _, file, _ in shown.origins:
                os.fsync(file)  # What was written through a mapping has yet to reach the daemon.

        def produce(attempt: Attempt) -> Content:
            # A power failure may have kept a block and lost its state, or the other way round.
            earlier = None if scan.rehash or self._record.recovered else self._last_saved(attempt)
            usable = earlier is not None and attempt.reuse.admit(earlier) is not None
            under = earlier if earlier and usable else self._mounted_for(attempt)
            patches = {}
            for number, image in written.items():
                image.begin_save()
                patches[os.fsencode(names[number])] = Patch(
                    ranges=pack_ranges(image.ranges(UNSAVED if usable else WRITTEN)),
                    under=lambda: under,
                    metadata=image.describe(files[number]),
                    resizes=True,
                )
            return scan.replace(sources=sources, patches=patches, keeps_rest=True).produce(attempt)

        with open_sources(
            None, {names[number]: f"{state.image(number)}.data" for number in written}
        ) as sources:
            saved = self._save(context, options, produce)
        # In this order, a crash only leaves blocks to be saved once more.
        state.write(self._record.replace(saved=saved.id, recovered=False))
        for image in written.values():
            image.finish_save()
        return saved
