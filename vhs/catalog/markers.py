"""Markers: empty objects whose keys list the snapshots, newest first.

They are hints: each is confirmed against its snapshot's root before it is shown.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from vhs.catalog.refs import Located, find_by_id
from vhs.context import Call, Repo
from vhs.errors import DamagedError, wrong_value
from vhs.format import layout
from vhs.format.protection import Protection
from vhs.format.snapshots import SnapshotRecord
from vhs.runtime.messages import warn


def position_of(snapshot: SnapshotRecord) -> str:
    return layout.marker_position(snapshot.time_ns, snapshot.id)


def marker_keys(protection: Protection, snapshot: SnapshotRecord, name: str | None) -> list[str]:
    spellings = [None, protection.spell(name)] if name else [None]
    return [layout.marker_key(spelling, position_of(snapshot)) for spelling in spellings]


def image_marker(protection: Protection, snapshot: SnapshotRecord) -> str:
    """Give the key that only an import of the snapshot's image may write, having checked its layers."""
    return layout.image_marker_prefix(protection.spell(snapshot.annex.image)) + position_of(snapshot)


def imports_of(repo: Repo, digest: str) -> Iterator[Located]:
    """Yield the live snapshots that an image was imported as in this repository, newest first."""
    prefix = layout.image_marker_prefix(repo.protection.spell(digest))
    for marker in repo.store.list(prefix):
        if layout.is_marker_position(position := marker.key.removeprefix(prefix)):
            with suppress(DamagedError):
                if (found := find_by_id(repo, id_at(position))) and found.snapshot.annex.image == digest:
                    yield found


def marked_positions(repo: Repo, name: str | None, cursor: str | None = None) -> Iterator[str]:
    """Yield what the markers after `cursor` say, unconfirmed."""
    spelling = repo.protection.spell(name) if name else None
    after = layout.marker_key(spelling, cursor) if cursor else ""
    markers = repo.store.list(layout.marker_prefix(spelling), after)
    return filter(layout.is_marker_position, (layout.position_of_marker(spelling, m.key) for m in markers))


def id_at(position: str) -> str:
    return position.partition("-")[2]


def check_cursor(cursor: str | None) -> None:
    if cursor is not None and not (isinstance(cursor, str) and layout.is_marker_position(cursor)):
        raise wrong_value(cursor, f"{cursor!r} is not a cursor; pass one back just as a listing gave it")


def newest_first(
    call: Call, name: str | None = None, cursor: str | None = None, batch: int = 32
) -> Iterator[Located]:
    """Yield the live snapshots after `cursor`, reading `batch` roots at a time."""
    positions = marked_positions(call.repo, name, cursor)

    def confirm(position: str) -> Located | None:
        try:
            found = find_by_id(call.repo, id_at(position))
        except DamagedError as error:
            warn(f"{error}, so that snapshot is passed over; run `vhs verify`")
            return None
        genuine = found and position_of(found.snapshot) == position and name in (None, found.holder.root.name)
        return found if genuine else None

    while page := list(islice(positions, batch)):
        call.check()
        yield from filter(None, call.map_reads(confirm, page))
