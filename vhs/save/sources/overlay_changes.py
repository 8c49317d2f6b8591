"""What has changed in one of vhs's own overlays since its last save, and whether to save only that."""

from collections.abc import Mapping
from typing import NamedTuple

from vhs import _core
from vhs.catalog.refs import Located
from vhs.format.snapshots import Exclusions
from vhs.manifest.cursor import Cursor
from vhs.save.sources.merged_view import IGNORE_FILE
from vhs.save.sources.overlay_marks import folder_at, folder_of

# Apart from a plain save's stat cache, since an upper layer is only a part of the snapshot that this names.
STATS_PURPOSE = "/upper"


class Changes:
    """The keys at which a walked layer may make the merged tree differ. None lies below a replaced one."""

    def __init__(self, walk: _core.Walk) -> None:
        self.touched: list[bytes] = []  # Directories whose own entries may differ.
        self.replaced: list[bytes] = []  # Here all that is below may differ too.
        self.uncovered: list[bytes] = []  # Those of `replaced` that the upper layer no longer has.
        self.has_moved = False  # Some lower directory may show in a new place.
        self._folders: set[bytes] = set()
        for key, kind in walk.layer_changes():
            self.has_moved |= kind == _core.LAYER_MOVED
            if key.rpartition(b"\0")[0] in self._folders:
                self._folders.add(folder_of(key))
            elif kind == _core.LAYER_TOUCHED:
                self.touched.append(key)
            else:
                self._folders.add(folder_of(key))
                self.replaced.append(key)
                if kind == _core.LAYER_UNCOVERED:
                    self.uncovered.append(key)

    def has_replaced(self, folder: bytes) -> bool:
        """Say whether a folder is that of a replaced key, or lies below one."""
        while folder and folder not in self._folders:
            folder = folder[: folder.rfind(b"\0", 0, -1) + 1]
        return folder in self._folders


class Increment(NamedTuple):
    """A save as edits to `base`, in which only what the walk has yet to read lies at or below `replaced`."""

    base: Located
    replaced: list[bytes]
    exclusions: Exclusions


def increment_of(
    walk: _core.Walk,
    last: Located,
    saved: Cursor,
    lower: Cursor,
    patterns: bytes,
    lower_rules: Mapping[bytes, bytes],
) -> Increment | None:
    """Plan a save on the `last` one, unless lower entries may have come into view, or must be judged anew.

    `saved` reads `last`. `lower_rules` are the lower layer's ignore files that count in this save, by folder.
    """
    changes = Changes(walk)
    if changes.has_moved or patterns != last.snapshot.exclusions.patterns:
        return None
    if changes.uncovered:
        lower.prefetch(changes.uncovered)
        if any(map(lower.find, changes.uncovered)):
            return None
    if any(key.endswith(b"\0" + IGNORE_FILE) for key in changes.replaced):
        return None
    before, walked = dict(last.snapshot.exclusions.ignore_files), dict(walk.ignore_files())
    if lower_rules and not before:  # Either all have been deleted, or the last save was told to follow none.
        in_place = (saved.find(folder + b"\0" + IGNORE_FILE) for folder in lower_rules)
        if any(in_place) or walk.notes(_core.NODE_RENAMED):
            return None
    kept = {path: text for path, text in before.items() if not changes.has_replaced(folder_at(path))}
    # An ignore file may exclude itself, and then only its text shows that it has changed.
    if any(
        kept.get(path) != text for path, text in walked.items() if not changes.has_replaced(folder_at(path))
    ):
        return None
    if not {text for path, text in kept.items() if path not in walked} <= set(lower_rules.values()):
        return None
    return Increment(
        last, changes.replaced, Exclusions(patterns=patterns, ignore_files=tuple((kept | walked).items()))
    )
