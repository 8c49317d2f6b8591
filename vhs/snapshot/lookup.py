"""The lookup of a path in a snapshot: through its symlinks, or refusing them."""

import stat

from vhs.catalog.syntax import short
from vhs.errors import NotFoundError, UsageError
from vhs.format import paths
from vhs.format.records import Record
from vhs.manifest.cursor import Cursor
from vhs.results import ENTRY_TYPES
from vhs.runtime.messages import printable

_MAX_SYMLINKS = 40


def no_such_path(snapshot_id: str, names: list[bytes]) -> NotFoundError:
    return NotFoundError(f"there is no {printable(b'/'.join(names))} in snapshot {short(snapshot_id)}")


def look_up(cursor: Cursor, snapshot_id: str, names: list[bytes], follow_last: bool) -> Record:
    """Find a path, following symlinks as if the snapshot were the root file system."""
    if (direct := cursor.find(paths.key_of(names))) and not (follow_last and direct.target):
        return direct
    reached: list[bytes] = []
    ahead = names[::-1]
    followed = 0
    while ahead:
        name = ahead.pop()
        if name == b"..":
            del reached[-1:]
        elif name not in (b"", b"."):
            record = cursor.find(paths.key_of([*reached, name]))
            if record is None:
                raise no_such_path(snapshot_id, names)
            if not (record.target and (ahead or follow_last)):
                reached.append(name)
                continue
            if (followed := followed + 1) > _MAX_SYMLINKS:
                raise NotFoundError(f"{printable(b'/'.join(names))} leads into a loop of symlinks")
            ahead += record.target.split(b"/")[::-1]
            reached = [] if record.target.startswith(b"/") else reached
    if record := cursor.find(paths.key_of(reached)):
        return record
    raise no_such_path(snapshot_id, names)


def ancestors_of(key: bytes) -> list[bytes]:
    """List the keys of the directories above an entry, from the top down."""
    names = paths.names_of(key)
    return [paths.key_of(names[:depth]) for depth in range(len(names))]


def refuse_symlinks(verb: str, cursor: Cursor, key: bytes) -> None:
    """Raise if the way to a key leads through a symlink."""
    for above in ancestors_of(key)[1:]:
        if not (found := cursor.find(above)):
            return
        if found.target:
            raise in_the_way(verb, key, found)


def in_the_way(verb: str, key: bytes, found: Record) -> UsageError:
    what = "it" if found.key == key else printable(paths.path_of(found.key))
    advice = "; give the path that it leads to" if found.target else ""
    kind = ENTRY_TYPES[stat.S_IFMT(found.mode)]
    return UsageError(f"cannot {verb} {printable(paths.path_of(key))}: {what} is a {kind}{advice}")
