"""The save of a writable tree, from its upper layer."""

from __future__ import annotations

import errno
import os

from vhs.arguments.host_paths import names_below
from vhs.context.own_paths import OwnPaths
from vhs.mount import system
from vhs.mount.overlay import originals, upper
from vhs.mount.save import MountSave
from vhs.mount.state.folder import MountState
from vhs.results import SavedSnapshot
from vhs.runtime.messages import note, printable, some_of, warn
from vhs.save.attempt import Attempt
from vhs.save.producer import Content, Producer
from vhs.save.sources.origins import open_sources
from vhs.save.sources.overlay import Overlay

_MAX_SHOWN_PATH = 200  # What the record says of excluded files must fit the room that it has.
# A hard link's other names cannot be copied up: the disk is full, or the sandbox has made one immutable.
_CANNOT_COPY_UP = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EPERM, errno.EMLINK, errno.E2BIG)


def save_tree(saving: MountSave) -> SavedSnapshot:
    state, record, clean = saving.state, saving.record, None
    excluded: list[bytes] = []
    find_originals = originals.finder(saving)
    if covered := system.mounts_inside(state.directory):
        warn(f"did not enter other mounts: {some_of(covered)}")

    def choose(attempt: Attempt) -> Producer:
        nonlocal clean
        is_linked = _copy_up_links(saving)
        clean = upper.fingerprint(state, record, record.clean or "")
        if is_linked and _copy_up_links(saving):  # Again, for a link first written to in between.
            return Overlay(scan=scan, lower=saving.mounted(attempt), originals=find_originals)
        note(f"reading all of {printable(state.directory)}, since a changed hard link cannot be copied up")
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
        originals.copy_up_links(saving)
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
