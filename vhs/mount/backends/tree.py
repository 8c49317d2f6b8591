"""A writable tree: an overlay on a read-only mount of the snapshot, saved from its upper layer."""

from __future__ import annotations

import errno
import os
from functools import partial
from typing import TYPE_CHECKING

from vhs.arguments.host_paths import names_below
from vhs.context.own_paths import OwnPaths
from vhs.mount import system
from vhs.mount.backends.protocol import Backend, Serve
from vhs.mount.overlay import lower, originals, upper
from vhs.mount.overlay.kernel import await_overlay_end, mount_overlay
from vhs.mount.state import quota
from vhs.mount.state.folder import MountState
from vhs.mount.state.record import MountRecord
from vhs.results import SavedSnapshot
from vhs.runtime.messages import note, printable, some_of, warn
from vhs.snapshot.reader import Reader

if TYPE_CHECKING:
    from vhs.mount.save import MountSave
    from vhs.save.attempt import Attempt
    from vhs.save.producer import Content, Producer

_MAX_SHOWN_PATH = 200  # What the record says of excluded files must fit the room that it has.
# A hard link's other names cannot be copied up: the disk is full, or the sandbox has made one immutable.
_CANNOT_COPY_UP = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EPERM, errno.EMLINK, errno.E2BIG)


class Tree(Backend):
    kind = "tree"
    outlives_server = True

    def suits(self, reader: Reader, writable: bool) -> bool:
        return writable

    def create(self, state: MountState, record: MountRecord, reader: Reader) -> MountRecord:
        return record.replace(unused=True)

    def attach(self, state: MountState, record: MountRecord, reader: Reader, serve: Serve) -> MountRecord:
        directory, lower_id = lower.join(state, record, partial(serve, under_overlay=True), reader.call.check)
        if not system.status_of(state.upper):
            upper.create(state, directory)
            record = record.replace(clean=upper.fingerprint(state, record))
        state.write(record := record.replace(lower_id=lower_id, unused=False))
        with originals.originals_cached(state, directory, reader):
            mount_overlay(state, directory, record.suid)
        return record

    def is_served(self, state: MountState, record: MountRecord) -> bool:
        return lower.is_served(record)

    def await_end(self, state: MountState, seconds: float) -> bool:
        return await_overlay_end(state, seconds)

    def has_unsaved(self, state: MountState, record: MountRecord) -> bool:
        if record.unused or not system.status_of(state.upper):
            return False
        return record.clean is None or upper.fingerprint(state, record) != record.clean

    def bytes_used(self, state: MountState, record: MountRecord) -> int:
        if record.quota or not system.status_of(state.upper):
            return quota.used(state.folder, record.quota) if record.quota else 0
        return sum(
            {status.st_ino: status.st_blocks * 512 for _, status in upper.statuses(state.upper)}.values()
        )

    def release(self, state: MountState, record: MountRecord) -> None:
        lower.leave(state, record)

    def save(self, saving: MountSave) -> SavedSnapshot:
        from vhs.save.sources.origins import open_sources
        from vhs.save.sources.overlay import Overlay

        state, record, clean = saving.state, saving.record, None
        excluded: list[bytes] = []
        if covered := system.mounts_inside(state.directory):
            warn(f"did not enter other mounts: {some_of(covered)}")

        def choose(attempt: Attempt) -> Producer:
            nonlocal clean
            is_linked = _copy_up_links(saving)
            clean = upper.fingerprint(state, record, record.clean or "")
            if is_linked and _copy_up_links(saving):  # Again, for a link first written to in between.
                return Overlay(scan=scan, lower=saving.mounted(attempt), originals=originals.Originals)
            note(
                f"reading all of {printable(state.directory)}, since a changed hard link cannot be copied up"
            )
            return saving.scan

        def note_excluded(content: Content) -> None:
            top = os.fsencode(state.upper)
            excluded[:] = (path for path in content.excluded() if upper.was_written(b"%b/%b" % (top, path)))

        with open_sources(state.upper, None) as sources:
            shown = sources.replace(paths={b"": os.fsencode(state.directory)})
            scan = saving.scan.replace(sources=shown, also_own=_own_inodes_in(state, saving.call.repo.own))
            saved = saving.run(choose, note_excluded)
        summary = some_of([os.fsdecode(path[:_MAX_SHOWN_PATH]) for path in excluded], 3) or None
        saving.count_as_saved(saved, clean=clean, excluded=summary)
        return saved.replace(left_out=tuple(dict.fromkeys((*saved.left_out, *covered))))


def _copy_up_links(saving: MountSave) -> bool:
    """Copy up the other names of changed hard links, and say whether that was possible."""
    try:
        originals.copy_up_links(saving.state, saving.reader)
    except OSError as error:
        if error.errno not in _CANNOT_COPY_UP:
            raise
        return False
    return True


def _own_inodes_in(state: MountState, own: OwnPaths) -> list[tuple[int, int]]:
    """Find vhs's own folders and key file in a tree's upper layer, where they have other inodes."""
    paths = map(os.path.realpath, filter(None, [*own.folders(), own.key_file]))
    inside = filter(None, (names_below(state.directory, path) for path in paths))
    found = filter(None, (system.status_of(os.path.join(state.upper, *names)) for names in inside))
    return [(status.st_dev, status.st_ino) for status in found]
