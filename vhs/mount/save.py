"""Saving a writable mount by reading only what was written to it. It can be saved again and again."""

from __future__ import annotations

import errno
import os
from collections.abc import Callable, Collection
from contextlib import suppress

from vhs.arguments.host_paths import names_below
from vhs.catalog import pins
from vhs.catalog.refs import Located, find_by_id, resolve
from vhs.catalog.syntax import short
from vhs.context import Call, Repo
from vhs.errors import DamagedError, SourceError, UsageError, VhsError
from vhs.format import layout
from vhs.format.records import Record
from vhs.mount.backends import images
from vhs.mount.blocks import held_blocks
from vhs.mount.blocks.written_blocks import UNSAVED, WRITTEN, WrittenBlocks
from vhs.mount.overlay import originals, upper
from vhs.mount.state.folder import MountState
from vhs.mount.state.record import MountRecord, is_of
from vhs.mount.system import mounts_inside, status_of
from vhs.results import SavedSnapshot
from vhs.runtime.messages import note, printable, some_of, warn
from vhs.save.save import Attempt, Content, SaveOptions, save
from vhs.save.sources.origins import open_sources
from vhs.save.sources.scan import Scan
from vhs.snapshot.reader import Reader

_MAX_SHOWN_PATH = 200  # What the record says of excluded files must fit the room that it has.
# A hard link's other names cannot be copied up: the disk is full, or the sandbox has made one immutable.
_CANNOT_COPY_UP = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EPERM, errno.EMLINK, errno.E2BIG)


class MountSave:
    """One save of a mount, whose own history decides what the changes apply to, whatever the parent."""

    def __init__(self, state: MountState, record: MountRecord) -> None:
        self._state = state
        self._record = record
        self._where = printable(state.directory)
        self.folder = state.folder  # Which a save writes to.

    def belongs_to(self, repo: Repo) -> bool:
        return is_of(repo, self._record)

    def run(self, call: Call, options: SaveOptions, scan: Scan, frozen: bytes | None) -> SavedSnapshot:
        """`scan` is that of the path that the user gave. `frozen` is a device that is being held still."""
        if scan.idmap:
            raise UsageError("a mount shows the snapshot's own user and group IDs, so leave out --idmap")
        try:
            if self._record.kind == "tree":
                return self._save_tree(call, options, scan)
            with images.opened(self._state, self._record) as written:
                return self._save_images(call, options, scan, frozen, written)
        except OSError as error:
            raise SourceError(f"cannot save {self._where}: {error.strerror}") from error

    def _mounted(self, repo: Repo) -> Located:
        record = self._record
        return (pins.pinned(repo, record.pin) if record.pin else None) or resolve(repo, record.snapshot)

    def _mounted_for(self, attempt: Attempt) -> Located:
        return attempt.pinned or resolve(attempt.call.repo, self._record.snapshot)

    def _last_saved(self, attempt: Attempt) -> Located | None:
        """Nothing pins it, so it may have been forgotten."""
        wanted = self._record.saved
        for relative in attempt.relatives:
            if relative.snapshot.id == wanted:
                return relative
        with suppress(DamagedError):
            return find_by_id(attempt.call.repo, wanted) if wanted else None
        return None

    def _save(self, call: Call, options: SaveOptions, produce: Callable[[Attempt], Content]) -> SavedSnapshot:
        attempts: list[Attempt] = []

        def produce_with_lineage(attempt: Attempt) -> Content:
            attempts[:] = [attempt]
            attempt.parent = attempt.parent or self._last_saved(attempt) or self._mounted_for(attempt)
            return produce(attempt)

        pin = self._record.pin and layout.PINS + self._record.pin
        saved = save(call, options.replace(pin=pin), produce_with_lineage)
        if name := options.publication.name:
            replaced, pinned = attempts[0].named, attempts[0].pinned
            if replaced and not options.publication.if_current:
                self._warn_if_foreign(name, replaced.snapshot.id)
            try:
                if pinned:
                    pins.add_name(
                        call.repo, pinned.holder, [*(self._record.with_name(name, saved.id).names or ())]
                    )
            except VhsError as error:
                warn(f"{name} may expire although it is mounted: {error}")
        return saved

    def _warn_if_foreign(self, name: str, replaced: str) -> None:
        if replaced not in self._record.own_snapshots():
            warn(
                f"{name} was at {short(replaced)}, which did not come from the mount on {self._where}, and "
                "whose changes are not in this save; that snapshot is kept, and --if-current would refuse"
            )

    def _count_as_saved(self, record: MountRecord, finish: Callable[[], None] = lambda: None) -> None:
        """Note that a save has covered the writes. The snapshot stands even if this fails."""
        try:
            self._state.write(record.replace(recovered=False))
            finish()  # In this order, a crash only leaves blocks to be saved once more.
        except OSError as error:
            warn(
                f"{self._where} was saved, but may still count as unsaved, since its state cannot be written "
                f"({error.strerror}); save it again, or unmount it with --discard"
            )

    def _mounted_images(self, call: Call) -> dict[int, Record]:
        return Reader(call, self._mounted(call.repo)).read(images.images_in)

    def _save_tree(self, call: Call, options: SaveOptions, scan: Scan) -> SavedSnapshot:
        from vhs.save.sources.overlay import Overlay

        state, record = self._state, self._record
        surveyed, excluded = None, []
        if covered := mounts_inside(state.directory):
            warn(f"did not enter other mounts: {some_of(covered)}")

        def find(numbers: Collection[int]) -> list[tuple[int, bytes]]:
            return originals.find_nodes(call, self._mounted(call.repo), numbers)

        def link_up() -> bool:
            try:
                originals.link_up(state, find)
            except OSError as error:
                if error.errno not in _CANNOT_COPY_UP:
                    raise
                return False
            return True

        def produce(attempt: Attempt) -> Content:
            nonlocal surveyed, excluded
            is_linked = link_up()
            surveyed = upper.survey(state, record, record.clean or "")
            if is_linked and link_up():  # Again, for a link that was first written to between those two.
                content = overlay.produce(attempt)
            else:
                note(f"reading all of {self._where}, since a changed hard link cannot be copied up")
                content = scan.produce(attempt)
            top = os.fsencode(state.upper)
            excluded = [path for path in content.excluded() if upper.was_written(b"%b/%b" % (top, path))]
            return content

        with open_sources(state.upper, None) as sources:
            shown = sources.replace(paths={b"": os.fsencode(state.directory)})
            overlay = Overlay(
                scan=scan.replace(sources=shown, also_own=_own_inodes_in(state, call.repo)),
                lower=self._mounted_for,
                originals=originals.Originals,
            )
            saved = self._save(call, options, produce)
        summary = some_of([os.fsdecode(path[:_MAX_SHOWN_PATH]) for path in excluded], 3) or None
        record = record.with_name(options.publication.name, saved.id)
        self._count_as_saved(record.replace(saved=saved.id, clean=surveyed, excluded=summary))
        return saved.replace(left_out=tuple(dict.fromkeys((*saved.left_out, *covered))))

    def _save_images(
        self,
        call: Call,
        options: SaveOptions,
        scan: Scan,
        frozen: bytes | None,
        written: dict[int, WrittenBlocks],
    ) -> SavedSnapshot:
        from vhs.save.sources.patches import Patch, pack_ranges

        state = self._state
        files = self._mounted_images(call)
        names = {number: os.fsdecode(file.key[1:]) for number, file in files.items()}
        shown = {name: f"{state.directory}/{name}" for name in names.values()}
        with open_sources(None, shown) as sources:
            if not scan.sources.file_name:  # Or the caller has already.
                sources.warn_if_mounted(frozen)
            held = {os.fsdecode(name): _flush(file) for name, file, _ in sources.origins}

        def produce(attempt: Attempt) -> Content:
            # A power failure may have kept a block and lost its state, or the other way round.
            earlier = None if scan.rehash or self._record.recovered else self._last_saved(attempt)
            usable = earlier is not None and attempt.reuse.admit(earlier) is not None
            under = earlier if earlier and usable else self._mounted_for(attempt)
            patches = {}
            for number, image in written.items():
                with suppress(OSError):  # The blocks that it does not reach stay dirty.
                    image.begin_save()
                ranges = held_blocks.ranges_in(held[names[number]])
                patches[os.fsencode(names[number])] = Patch(
                    ranges=pack_ranges([*image.ranges(UNSAVED if usable else WRITTEN), *ranges]),
                    under=lambda: under,
                    metadata=image.describe(files[number]),
                    resizes=True,
                )
            return scan.replace(sources=sources, patches=patches, keeps_rest=True).produce(attempt)

        def finish() -> None:
            for image in written.values():
                image.finish_save()

        stored = {name: f"{state.image(number)}.data" for number, name in names.items() if not held[name]}
        with open_sources(None, shown | stored) as sources:
            saved = self._save(call, options, produce)
        record = self._record.with_name(options.publication.name, saved.id)
        self._count_as_saved(record.replace(saved=saved.id, clean=images.survey(held.values())), finish)
        return saved


def _own_inodes_in(state: MountState, repo: Repo) -> list[tuple[int, int]]:
    """Find vhs's own folders and key file in a tree's upper layer, where they have other inodes."""
    paths = map(os.path.realpath, filter(None, [*repo.own.folders(), repo.own.key_file]))
    inside = filter(None, (names_below(state.directory, path) for path in paths))
    found = filter(None, (status_of(os.path.join(state.upper, *names)) for names in inside))
    return [(status.st_dev, status.st_ino) for status in found]


def _flush(image: int) -> bytes:
    """Send the daemon what was written through a mapping. Return its report of what it could not store."""
    try:
        os.fsync(image)
    except OSError:
        with suppress(OSError):
            os.fsync(image)  # The first may only have told of an earlier failure.
            return held_blocks.read_report(image)
        if not (report := held_blocks.read_report(image)):
            raise
        return report
    return held_blocks.read_report(image)
