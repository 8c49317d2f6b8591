"""Three-way merges of plain values, and of what a snapshot has beside its files."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from vhs.format.snapshots import Exclusions
from vhs.history.lines import Prefer, lines_of, merge_lines
from vhs.runtime.messages import some_of, warn

Key = TypeVar("Key")
Item = TypeVar("Item")

_MISSING: Any = object()


def pick(ancestor: object, ours: Item, theirs: Item, settle: Callable[[Item, Item], Item]) -> Item:
    """Take whichever side has changed. If both have, and differently, ask `settle`."""
    if theirs in (ancestor, ours):
        return ours
    return theirs if ours == ancestor else settle(ours, theirs)


def pick_each(
    ancestor: Mapping[Key, Item],
    ours: Mapping[Key, Item],
    theirs: Mapping[Key, Item],
    settle: Callable[[Key, Item, Item], Item],
) -> dict[Key, Item]:
    """Merge mappings key by key. What `settle` is given may stand for a missing item, and be given back."""

    def merged(key: Key) -> Item:
        old, a, b = (each.get(key, _MISSING) for each in (ancestor, ours, theirs))
        return pick(old, a, b, lambda a, b: settle(key, a, b))

    return {key: item for key in {**ours, **theirs} if (item := merged(key)) is not _MISSING}


def merge_configs(ancestor: bytes, ours: bytes, theirs: bytes, prefer: Prefer) -> bytes:
    """Merge configs key by key. They never conflict, since forks are often told apart by a variable."""

    def by_key(ours: bytes, theirs: bytes) -> bytes:
        import json

        from vhs.format.snapshot_config import decode_config, encode_config

        disputed: list[str] = []

        def objects(where: str, old: Any, a: Any, b: Any) -> Any:
            # Python holds 1 and true equal.
            was, left, right = (
                None if each is _MISSING else json.dumps(each, sort_keys=True) for each in (old, a, b)
            )
            if right in (was, left) or left == was:
                return a if right in (was, left) else b
            if not (isinstance(a, dict) and isinstance(b, dict)):
                disputed.append(where[1:])
                return b if prefer == "theirs" else a
            old = old if isinstance(old, dict) else {}
            merged = {
                key: objects(f"{where}.{key}", *(each.get(key, _MISSING) for each in (old, a, b)))
                for key in a | b
            }
            return {key: value for key, value in merged.items() if value is not _MISSING}

        config = objects("", *map(decode_config, (ancestor, ours, theirs)))
        if disputed and not prefer:
            warn(f"both sides changed {some_of(disputed)} in the config, and ours was kept")
        return encode_config(config)

    return pick(ancestor, ours, theirs, by_key)


def merge_exclusions(
    ancestor: Exclusions, ours: Exclusions, theirs: Exclusions, prefer: Prefer
) -> Exclusions:
    """Merge the rules by which saves left paths out, as the ignore files themselves are merged."""

    def texts(old: bytes, a: bytes, b: bytes) -> bytes:
        x, y, z = (None if each is _MISSING else lines_of(each) for each in (old, a, b))
        if x is None or y is None or z is None:
            return b if prefer == "theirs" else a
        return merge_lines(x, y, z, prefer)[0]

    def patterns(a: bytes, b: bytes) -> bytes:
        known = {*a.split(b"\n"), *ancestor.patterns.split(b"\n")}
        return b"\n".join([a, *(line for line in b.split(b"\n") if line not in known)])

    old_files, our_files, their_files = (dict(each.ignore_files) for each in (ancestor, ours, theirs))
    files = pick_each(
        old_files, our_files, their_files, lambda key, a, b: texts(old_files.get(key, b""), a, b)
    )
    return Exclusions(
        patterns=pick(ancestor.patterns, ours.patterns, theirs.patterns, patterns),
        ignore_files=tuple(sorted(files.items())),
    )
