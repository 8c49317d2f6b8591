"""`name list`, `name set` and `name delete`."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from itertools import islice

from vhs.arguments.checks import whole_number
from vhs.catalog.fence import admit
from vhs.catalog.names.adoption import adopt
from vhs.catalog.names.partial import partial_failure
from vhs.catalog.names.settings import Settings
from vhs.catalog.publication import Publication
from vhs.catalog.publish import Update, only_root, publish_stored
from vhs.catalog.refs import no_such, resolve
from vhs.catalog.removal import clear_name, discard_if_damaged, forget_snapshots, saved_under
from vhs.catalog.root_scan import BATCH, read_roots
from vhs.catalog.roots import StoredRoot, key_of_name, read_root, recent_control, update_root
from vhs.catalog.syntax import check_name_prefix, check_tags, short
from vhs.context import Call, Repo
from vhs.errors import ConflictError, DamagedError, NotFoundError, VhsError, wrong_value
from vhs.format import layout
from vhs.format.roots import Root
from vhs.results import Page
from vhs.results.names import DeletedName, Name
from vhs.runtime.messages import warn
from vhs.store.keys import is_component


def describe_name(root: Root) -> Name:
    assert root.snapshot
    return Name(
        name=root.name,
        id=root.snapshot.id,
        tags=root.tags,
        changed_ns=root.changed_ns,
        expires_ns=root.expires_ns,
        keep_last=root.keep_last,
        leased_until_ns=root.lease.expires_ns if root.lease and root.is_leased(time.time_ns()) else None,
    )


def list_names(
    call: Call, prefix: str, tags: Mapping[str, str] | None, limit: int, cursor: str | None
) -> Page[Name]:
    """List a page of names, in the order of their keys. If those are hashed, a prefix saves no reads."""
    wanted = check_tags(tags).items()
    whole_number(limit, "the limit", 1, 1 << 31)
    after = "" if cursor is None else _key_in(cursor)
    hashed = call.repo.protection.encrypted
    start = layout.NAMES if not check_name_prefix(prefix) or hashed else key_of_name(call.repo, prefix)
    batch = BATCH if wanted or (prefix and hashed) else min(limit + 1, BATCH)
    matching = (
        seen
        for seen in read_roots(call, start, after=after, batch=batch, skip_damaged=True)
        if seen.root.snapshot and seen.root.name.startswith(prefix) and wanted <= seen.root.tags.items()
    )
    # One more than is asked for says whether there is another page.
    found = list(islice(matching, limit + 1))
    return Page(
        items=tuple(sorted((describe_name(seen.root) for seen in found[:limit]), key=lambda name: name.name)),
        cursor=_cursor_at(found[limit - 1].key) if len(found) > limit else None,
    )


def _cursor_at(key: str) -> str:
    return key.encode().hex()


def _key_in(cursor: str) -> str:
    try:
        key = bytes.fromhex(cursor).decode()
    except (TypeError, ValueError):
        key = ""
    if not (key.startswith(layout.NAMES) and is_component(key.removeprefix(layout.NAMES))):
        raise wrong_value(
            cursor, f"{cursor!r} is not a cursor; pass one back just as `vhs name list` gave it"
        )
    return key


def set_name(
    call: Call,
    name: str,
    ref: str | None,
    settings: Settings,
    if_current: str | None,
    token: bytes | None,
    adopting: bool = False,
    if_unset: bool = False,
) -> Name:
    repo = call.repo
    stamp = 0 if ref is None else recent_control(repo).epoch
    source = None if ref is None else resolve(repo, ref)
    key, now_ns = key_of_name(repo, name), time.time_ns()

    def changed(root: Root) -> Root:
        arrived = root.snapshot and (source is None or root.snapshot.id == source.snapshot.id)
        if arrived and root.changed_ns == now_ns and settings.applied_to(root) == root:
            return root  # Our own write, whose reply was lost.
        if source is None and root.snapshot is None:
            raise no_such(repo.store, name)
        root = admit(root, name, token)
        if if_current and not (root.snapshot and root.snapshot.id.startswith(if_current)):
            where = f"at {short(root.snapshot.id)}" if root.snapshot else "not set"
            raise ConflictError(f"the name {name} is {where}, not at {short(if_current)}")
        if if_unset and root.snapshot and not arrived:
            raise ConflictError(f"the name {name} was set meanwhile, and is at {short(root.snapshot.id)}")
        return settings.applied_to(root).replace(name=name, changed_ns=now_ns)

    if source is None:
        return describe_name(update_root(repo, read_root(repo, key), changed).root)
    seen = read_root(repo, key) if if_current or token else _read_or_discard(repo, key)[0]
    if adopting:
        wanted = Publication(
            name=name, tags={}, if_current=if_current, token=token, settings=settings.applied_to
        )
        return describe_name(adopt(call, source, stamp, seen, wanted, changed).root)
    changed(seen.root)  # What is refused already need not be written first.
    return describe_name(only_root(publish_stored(call, source, stamp, [Update(seen, changed)])).root)


def _read_or_discard(repo: Repo, key: str) -> tuple[StoredRoot, bool]:
    """Read a name's root, discarding it first if it is unreadable. Say whether it was discarded."""
    try:
        return read_root(repo, key), False
    except DamagedError:
        discarded = discard_if_damaged(repo, key)
        return read_root(repo, key), discarded


def delete_names(call: Call, names: Sequence[str], token: bytes | None) -> Page[DeletedName]:
    deleted: list[DeletedName] = []
    failures: dict[str, VhsError] = {}
    for name in names:
        try:
            deleted.append(_delete(call, name, token))
        except VhsError as error:
            failures[name] = error
            if not isinstance(error, ConflictError | NotFoundError | DamagedError):
                break
    if failures:
        raise partial_failure(failures, [item.name for item in deleted], "deleted")
    return Page(items=tuple(deleted))


def _delete(call: Call, name: str, token: bytes | None) -> DeletedName:
    cleared = Root()

    def may_go(root: Root) -> bool:
        nonlocal cleared
        admit(root, name, token)
        cleared = root
        return True

    # Only a root can say which name its hashed key stands for, so an unreadable one may be given by key.
    is_key = name.startswith(layout.NAMES) and layout.is_hex(name.removeprefix(layout.NAMES))
    if is_key and call.repo.protection.encrypted and discard_if_damaged(call.repo, name):
        return DeletedName(name=name, forgotten=())
    while True:
        seen, discarded = _read_or_discard(call.repo, key_of_name(call.repo, name))
        # Found while the name stands, so that none belongs to a later name that is spelled the same.
        history = saved_under(call, name)
        if not (seen.root.snapshot or seen.root.lease or discarded or history):
            raise no_such(call.repo.store, name)
        if clear_name(call.repo, seen, may_go):
            settled = [own for own in history if not _spare_if_being_saved(own.root, cleared)]
            return DeletedName(name=name, forgotten=tuple(forget_snapshots(call.detached(), settled)))


def _spare_if_being_saved(own: Root, name: Root) -> bool:
    """Tell whether a writer is taking the name to this snapshot, and so will promise that it is kept.

    An intent has only packs. A save that changes nothing has the name's own, and is newer.
    """
    assert own.snapshot
    packs, held = frozenset(own.snapshot.packs()), name.snapshot
    if all(intent.packs != packs for intent in name.intents):
        return False
    if held and own.snapshot.time_ns <= held.time_ns and packs == frozenset(held.packs()):
        return False
    warn(
        f"kept snapshot {short(own.snapshot.id)}, whose save has not finished; "
        f"run `vhs name delete {own.name}` again to forget it"
    )
    return True
