"""The comparison of two sides, entry by entry, in the pages that they do not share."""

import stat
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

from vhs import _core
from vhs.format import paths
from vhs.format.records import Record
from vhs.history.diff.side import Leaf, Read, Side
from vhs.manifest.comparison import Piece, Unshared, changed_keys, unshared_entries
from vhs.manifest.cursor import KeyRange
from vhs.results.names import Aspect, Difference
from vhs.runtime.job import Job
from vhs.snapshot.entries import entry_of

_BLOCK = 4 << 20
_FIRST_BLOCK = 64 << 10

Versions = tuple[Record | None, Record | None]


class Found(NamedTuple):
    records: Versions
    aspects: list[Aspect]


def unshared_parts(
    job: Job, sides: tuple[Side, Side], ranges: Sequence[KeyRange]
) -> tuple[Unshared, Unshared]:
    """Read the leaves of each side that may hold a key in `ranges`, and that the other side lacks."""
    leaves = [side.leaves() for side in sides]
    shared = set(leaves[0]).intersection(leaves[1])

    def tables(number: int) -> Iterator[_core.Table]:
        unshared = (leaf for leaf in _within(leaves[number], ranges) if leaf not in shared)
        for table in sides[number].tables(unshared):
            job.check()
            yield table

    return unshared_entries(tables(0), tables(1))


def differences(
    job: Job,
    sides: tuple[Side, Side],
    parts: tuple[Unshared, Unshared],
    ranges: Sequence[KeyRange],
    content_only: bool,
) -> Iterator[Found]:
    """Yield what differs among the keys in `ranges`. Two lone files are compared whatever their names."""
    old, new = parts
    has_top = not any(side.file_name for side in sides)
    changed = [key for key in changed_keys(old, new) if key or has_top]
    pairs = [(key, key) for key in sorted(changed) if any(_holds(keys, key) for keys in ranges)]
    if pairs and all(side.file_name for side in sides):
        pairs = [(paths.key_of([sides[0].file_name]), paths.key_of([sides[1].file_name]))]
    reads = sides[0].read, sides[1].read
    for old_key, new_key in pairs:
        before, after = old.record(old_key), new.record(new_key)
        if not (before or after):  # A large file, whose first page is shared.
            before = after = sides[0].find(old_key)
        if before and after:
            aspects = _metadata_aspects(before, after, content_only)
            pieces = old.pieces(old_key), new.pieces(new_key)
            if "type" not in aspects and not same_content(job, reads, (before, after), pieces):
                aspects.insert(0, "content")
            if aspects:
                yield Found((before, after), aspects)
        elif before or after:
            yield Found((before, after), [])


def _holds(keys: KeyRange, key: bytes) -> bool:
    return keys[0] <= key and (keys[1] is None or key < keys[1])


def _within(leaves: Sequence[Leaf], ranges: Sequence[KeyRange]) -> Iterator[Leaf]:
    for leaf, following in zip_longest(leaves, leaves[1:]):
        if any(
            (following is None or start <= following.first_key) and (stop is None or leaf.first_key < stop)
            for start, stop in ranges
        ):
            yield leaf


def difference_of(found: Found) -> Difference:
    (before, after), aspects = found
    either = after or before
    assert either
    return Difference(
        path=paths.path_of(either.key),
        change="modified" if before and after else "added" if after else "removed",
        aspects=tuple(aspects),
        before=entry_of(before) if before else None,
        after=entry_of(after) if after else None,
    )


def _metadata_aspects(a: Record, b: Record, content_only: bool) -> list[Aspect]:
    if stat.S_IFMT(a.mode) != stat.S_IFMT(b.mode):
        return ["type"]
    if content_only or a == b:
        return []
    differs: dict[Aspect, bool] = {
        "mode": a.mode != b.mode,
        "owner": (a.uid, a.gid) != (b.uid, b.gid),
        "mtime": (a.mtime, a.mtime_ns) != (b.mtime, b.mtime_ns),
        "xattrs": a.xattrs != b.xattrs,
        "links": (a.link_count or 1) != (b.link_count or 1),
    }
    return [aspect for aspect, does in differs.items() if does]


def same_content(
    job: Job,
    reads: tuple[Read, Read],
    records: tuple[Record, Record],
    pieces: tuple[list[Piece], list[Piece]],
) -> bool:
    """Tell whether two entries of one type have the same content, reading only where it is cut unalike."""
    a, b = records
    if (a.size, a.target) != (b.size, b.target):
        return False
    if pieces[0] == pieces[1]:
        return True
    unmatched = sorted(set(pieces[0]).symmetric_difference(pieces[1]))
    # Two whole chunks in one place, with different IDs, settle it without reading.
    whole = [(offset, length) for offset, length, _, chunk_length, _ in unmatched if length == chunk_length]
    if len(set(whole)) < len(whole):
        return False
    for start, length in _blocks(unmatched):
        job.check()
        if reads[0](a, start, length) != reads[1](b, start, length):
            return False
    return True


def _blocks(sorted_pieces: Iterable[Piece]) -> Iterator[tuple[int, int]]:
    """Ranges that cover the pieces. They start small, because most differences show at once."""
    start = stop = 0
    limit = _FIRST_BLOCK
    for offset, length, *_ in sorted_pieces:
        if offset > stop or stop - start >= limit:
            if stop > start:
                yield start, stop - start
                limit = min(2 * limit, _BLOCK)
            start = max(stop, offset)
        stop = max(stop, offset + length)
    if stop > start:
        yield start, stop - start
