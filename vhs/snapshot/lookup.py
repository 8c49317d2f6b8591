"""The lookup of a path in a snapshot, through its symlinks."""

from vhs.catalog.syntax import short
from vhs.errors import NotFoundError
from vhs.format import paths
from vhs.format.records import Record
from vhs.manifest.cursor import Cursor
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
