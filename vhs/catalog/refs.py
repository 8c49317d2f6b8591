"""The lookup of a REF: from a name or an ID to a root that holds its snapshot."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import TypeVar

from vhs.catalog.root_scan import BATCH, read_roots
from vhs.catalog.roots import StoredRoot, key_of_name, read_root
from vhs.catalog.syntax import check_name, looks_like_id, short
from vhs.context import Call, Repo
from vhs.errors import NotFoundError, UsageError
from vhs.format import layout
from vhs.format.roots import Root
from vhs.format.snapshots import SnapshotRecord
from vhs.store import Store
from vhs.value import Value

Result = TypeVar("Result")


class Located(Value):
    """A snapshot, and the root in which it was found alive."""

    snapshot: SnapshotRecord
    holder: StoredRoot


def check_ref(ref: str) -> str:
    return ref.lower() if isinstance(ref, str) and looks_like_id(ref) else check_name(ref)


def located_in(holder: StoredRoot) -> Located | None:
    snapshot = holder.root.snapshot
    return Located(snapshot=snapshot, holder=holder) if snapshot else None


def find_by_id(repo: Repo, snapshot_id: str) -> Located | None:
    return located_in(read_root(repo, layout.snapshot_key(snapshot_id)))


def own_root_of(repo: Repo, located: Located) -> Root:
    """Read the root that has a snapshot's name and tags, unless that is where it was found."""
    key = layout.snapshot_key(located.snapshot.id)
    return (located.holder if located.holder.key == key else read_root(repo, key)).root


def holders(call: Call) -> Iterator[Located]:
    """Yield what each name and pin holds. This reads every one of them, and passes over damaged ones."""
    for prefix in (layout.NAMES, layout.PINS):
        yield from filter(None, map(located_in, read_roots(call, prefix, skip_damaged=True)))


def _held(repo: Repo, id_prefix: str, most: int | None = None) -> Located | None:
    """Look for a forgotten snapshot in the names and pins, or in the first `most` of them."""
    held = islice(holders(Call(repo)), most)
    matches = (found for found in held if found.snapshot.id.startswith(id_prefix))
    if _is_whole(id_prefix):
        return next(matches, None)
    return _only(id_prefix, list({found.snapshot.id: found for found in matches}.values()))


def _is_whole(id_prefix: str) -> bool:
    return len(id_prefix) == 2 * layout.SNAPSHOT_ID_SIZE


def _only(id_prefix: str, matches: list[Result]) -> Result | None:
    if len(matches) > 1:
        raise UsageError(f"more than one snapshot starts with {id_prefix}; give more of its ID")
    return matches[0] if matches else None


def own_root(repo: Repo, id_prefix: str) -> StoredRoot | None:
    """The root of the snapshot, live or else forgotten, whose ID starts so."""
    key = layout.snapshot_key(id_prefix)
    roots = [read_root(repo, key)] if _is_whole(id_prefix) else list(read_roots(Call(repo), key))
    matches = [own for own in roots if own.root.snapshot] or [own for own in roots if own.root.stub]
    return _only(id_prefix, matches)


def no_such(store: Store, ref: str) -> NotFoundError:
    kind, command = ("snapshot", "list") if looks_like_id(ref) else ("name", "name list")
    return NotFoundError(f"there is no {kind} {ref} in {store.location}; see `vhs {command}`")


def resolve(repo: Repo, ref: str) -> Located:
    """Find a snapshot by a name, its ID or a unique prefix of that. Not for threads of the I/O pool."""
    ref = check_ref(ref)
    if looks_like_id(ref):
        own = own_root(repo, ref)
        id_prefix = own.key.removeprefix(layout.SNAPSHOTS) if own else ref
        # A stub that gc dropped too early is back after its next run, so a miss need not read every name.
        found = (located_in(own) if own else None) or _held(repo, id_prefix, None if own else BATCH)
    else:
        found = located_in(read_root(repo, key_of_name(repo, ref)))
    if found is None:
        raise no_such(repo.store, ref)
    return found


def relocate(repo: Repo, located: Located) -> Located | None:
    """Read a snapshot's root again. Return the snapshot if its data has been moved since."""
    snapshot = located.snapshot
    holder, own = (read_root(repo, key) for key in (located.holder.key, layout.snapshot_key(snapshot.id)))
    alive = [now for now in map(located_in, (holder, own)) if now and now.snapshot.id == snapshot.id]
    if not alive and (elsewhere := _held(repo, snapshot.id)):
        alive = [elsewhere]
    if not alive:
        raise NotFoundError(f"snapshot {short(snapshot.id)} was forgotten while it was being read")
    return next((now for now in alive if now.snapshot.manifest != snapshot.manifest), None)
