"""The save of a writable tree, from its upper layer."""

from __future__ import annotations

import errno
import os

from vhs import _core
from vhs.arguments.host_paths import names_below, resolved
from vhs.context.own_paths import OwnPaths
from vhs.mount import system
from vhs.mount.overlay import originals, upper
from vhs.mount.overlay.changes import identity_of, try_copy_up_links
from vhs.mount.save import MountSave
from vhs.mount.state.folder import MountState
from vhs.results import SavedSnapshot
from vhs.runtime.messages import note, printable, some_of, warn
from vhs.save.attempt import Attempt
from vhs.save.producer import Content, Producer
from vhs.save.sources.origins import open_sources
from vhs.save.sources.overlay import Overlay, OwnMount
from vhs.save.sources.scan import Scan

_MAX_SHOWN_PATH = 200  # What the record says of excluded files must fit the room that it has.


def save_tree(saving: MountSave) -> SavedSnapshot:
    state = saving.state
    if covered := system.mounts_inside(state.directory):
        warn(f"did not enter other mounts: {some_of(covered)}")
    with open_sources(state.upper, None) as sources:
        shown = sources.replace(paths={b"": os.fsencode(state.directory)})
        scan = saving.scan.replace(sources=shown, also_own=_own_inodes_in(state, saving.call.repo.own))
        tree = _TreeSave(saving, scan)
        saved = saving.run(lambda _: tree, tree.inspect)
    summary = some_of([os.fsdecode(path[:_MAX_SHOWN_PATH]) for path in tree.excluded], 3) or None
    saving.count_as_saved(saved, clean=tree.clean, excluded=summary)
    return saved.replace(left_out=tuple(dict.fromkeys((*saved.left_out, *covered))))


class _TreeSave:
    """The producer of a tree, and what its last attempt has covered and left out."""

    def __init__(self, saving: MountSave, scan: Scan) -> None:
        self._saving, self._scan = saving, scan
        self._originals = originals.finder(saving)
        self._taking: upper.Fingerprinting | None = None
        self._reads_upper = False
        self.clean: str | None = None
        self.excluded: list[bytes] = []

    def produce(self, attempt: Attempt) -> Content:
        shares_walk = has_originals = True
        while True:
            try:
                return self._choose(attempt, shares_walk, has_originals).produce(attempt)
            except OSError as error:
                if error.errno == errno.ENAMETOOLONG and shares_walk:
                    # Another kind of fingerprint is needed, and it must be older than the walk that is saved.
                    shares_walk = False
                elif error.errno == errno.ESTALE and has_originals:
                    has_originals = False
                else:
                    raise

    def _choose(self, attempt: Attempt, shares_walk: bool, has_originals: bool) -> Producer:
        saving, self._taking = self._saving, None
        state, record = saving.state, saving.record
        is_linked = has_originals and try_copy_up_links(saving)
        if shares_walk and is_linked and upper.is_walkable(state, record):
            self._taking = upper.Fingerprinting(state, record.clean or "")
        else:
            self.clean = upper.fingerprint(state, record, record.clean or "")
        # Again, for a link first written to in between.
        self._reads_upper = is_linked and try_copy_up_links(saving)
        if self._reads_upper:
            mount = OwnMount(
                identity=identity_of(state, record), originals=self._originals, on_walked=self._walked
            )
            return Overlay(scan=self._scan, lower=saving.mounted(attempt), mount=mount)
        if self._taking:
            self._walked(upper.walked(state))
        cause = "a changed hard link cannot be copied up" if has_originals else "its images are lost"
        note(f"reading all of {printable(state.directory)}, since {cause}")
        return saving.scan

    def _walked(self, walk: _core.Walk) -> None:
        if self._taking:
            self.clean = self._taking.finish(walk)

    def inspect(self, content: Content) -> None:
        if self._taking and content.changed:
            self.clean = self._taking.failed()
        top = os.fsencode(self._saving.state.upper)
        paths = content.excluded()
        self.excluded = [path for path in paths if self._reads_upper or upper.type_of(b"%b/%b" % (top, path))]


def _own_inodes_in(state: MountState, own: OwnPaths) -> list[tuple[int, int]]:
    """Find vhs's own folders and key file in a tree's upper layer, where they have other inodes."""
    paths = map(resolved, filter(None, [*own.folders(), own.key_file]))
    inside = filter(None, (names_below(state.directory, path) for path in paths))
    found = filter(None, (system.status_of(os.path.join(state.upper, *names)) for names in inside))
    return [(status.st_dev, status.st_ino) for status in found]
