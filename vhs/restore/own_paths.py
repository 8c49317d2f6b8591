"""The guards that keep a restore away from vhs's own paths, where the walk cannot tell by their inodes."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator

from vhs import _core
from vhs.arguments.host_paths import (
    configured_state_folder,
    names_below,
    resolved,
    state_folder,
    unless_absent,
)
from vhs.arguments.patterns import escape
from vhs.catalog.bootstrap import default_location
from vhs.catalog.key_file import chosen_file
from vhs.context.own_paths import OwnPaths
from vhs.format import paths
from vhs.manifest.cursor import bounds_in, index_of
from vhs.runtime.messages import printable, warn

_LINE_ESCAPES = str.maketrans({"\n": "?", "\r": "?", " ": "\\ "})  # These end a line, or are trimmed from it.


def keep_patterns(own: OwnPaths, target: bytes) -> bytes:
    """Make patterns for the symlinks to vhs's own paths, and for the user's usual repository and key.

    The call itself uses neither of those two when it reads a bundle, or is given another repository.
    """
    usual = [default_location(), chosen_file(None, None)]
    lines = []
    for path in filter(None, [*own.folders(), configured_state_folder(), own.key_file, *usual]):
        if unless_absent(os.stat, path):
            for needed in (*_symlinks_to(path), resolved(path)):
                if names := names_below(target, needed):
                    lines.append("/" + escape("/".join(names)).translate(_LINE_ESCAPES))
    return os.fsencode("\n".join(lines))


def _symlinks_to(path: str) -> Iterator[str]:
    """Yield the path of each symlink that is followed on the way to a path."""
    folder = "/" if os.path.isabs(path) else "."
    for name in path.split("/"):
        step = os.path.join(resolved(folder), name or ".")
        # A folder above the working directory may be closed to this user.
        if (status := unless_absent(os.lstat, step)) and stat.S_ISLNK(status.st_mode):
            yield step
            yield from _symlinks_to(os.path.join(os.path.dirname(step), os.readlink(step)))
        folder = step


def without_state(wanted: _core.Table, target: bytes) -> _core.Table:
    """Drop the entries where this host's state folder belongs. If there are none, return `wanted` itself."""
    state = state_folder()
    names = [os.fsencode(name) for name in names_below(target, state) or ()]
    if not names or (at := index_of(wanted, paths.key_of(names))) is None:
        return wanted
    warn(f"did not restore {printable(state)}, which is vhs's state folder on this host")
    start, stop = bounds_in(wanted, paths.descendants_range(names))
    rest = _core.Table()
    for span in ((0, at), (at + 1, start), (stop, len(wanted))):
        rest.extend(wanted, *span)
    return rest
