"""The comparison of two sides, entry by entry, in the pages that they do not share."""

from __future__ import annotations

import stat
from collections.abc import Iterable, Iterator, Sequence
from heapq import merge
from itertools import groupby, zip_longest
from typing import NamedTuple

from vhs import _core
from vhs.format import paths
from vhs.format.records import Record
from vhs.history.diff.side import Leaf, Side
from vhs.manifest.cursor import KeyRange
from vhs.results.names import Aspect, Difference
from vhs.runtime.job import Job
from vhs.snapshot.entries import entry_of

_BLOCK = 4 << 20
_FIRST_BLOCK = 64 << 10

_Piece = tuple[int, int, int, int, bytes]  # The fields of an `Extent` that are content.


class _Seen(NamedTuple):
    """What one unshared page of one side says of an entry."""

    order: bytes
    side: int
    record: Record
    pieces: list[_Piece]


def differences(
    job: Job, sides: tuple[Side, Side], ranges: Sequence[KeyRange], content_only: bool
) -> Iterator[Difference]:
    """Yield what differs among the keys in `ranges`. Two lone files are compared whatever their names."""
    leaves = [side.leaves() for side in sides]
    shared = set(leaves[0]).intersection(leaves[1])
    lone_files = all(side.file_name for side in sides)
    has_top = not any(side.file_name for side in sides)

    def entries(number: int) -> Iterator[_Seen]:
        unshared = (leaf for leaf in _within(leaves[number], ranges) if leaf not in shared)
        for table in sides[number].tables(unshared):
            job.check()
            for index in range(len(table)):
                record = Record(*table.entry(index))
                if (record.key or has_top) and any(_holds(keys, record.key) for keys in ranges):
                    pieces = [extent[:5] for extent in table.extents(index)]
                    yield _Seen(b"" if lone_files else record.key, number, record, pieces)

    merged = merge(entries(0), entries(1), key=lambda seen: seen.order)
    for _, group in groupby(merged, key=lambda seen: seen.order):
        records: list[Record | None] = [None, None]
        pieces: tuple[list[_Piece], list[_Piece]] = ([], [])
        for seen in group:
            pieces[seen.side].extend(seen.pieces)
            if not seen.record.flags & _core.ENTRY_PARTIAL:
                records[seen.side] = seen.record
        if records == [None, None]:  # A large file, whose first page is shared.
            records = [sides[0].find(seen.record.key)] * 2
        before, after = records
        if before and after:
            aspects = _metadata_aspects(before, after, content_only)
            if "type" not in aspects and not _same_content(job, sides, (before, after), pieces):
                aspects.insert(0, "content")
            if aspects:
                yield _difference(before, after, aspects)
        elif before or after:
            yield _difference(before, after, [])


def _holds(keys: KeyRange, key: bytes) -> bool:
    return keys[0] <= key and (keys[1] is None or key < keys[1])


def _within(leaves: Sequence[Leaf], ranges: Sequence[KeyRange]) -> Iterator[Leaf]:
    for leaf, following in zip_longest(leaves, leaves[1:]):
        if any(
            (following is None or start <= following.first_key) and (stop is None or leaf.first_key < stop)
            for start, stop in ranges
        ):
            yield leaf


def _difference(before: Record | None, after: Record | None, aspects: Iterable[Aspect]) -> Difference:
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


def _same_content(
    job: Job,
    sides: tuple[Side, Side],
    records: tuple[Record, Record],
    pieces: tuple[list[_Piece], list[_Piece]],
) -> bool:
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
        if sides[0].read(a, start, length) != sides[1].read(b, start, length):
            return False
    return True


def _blocks(sorted_pieces: Iterable[_Piece]) -> Iterator[tuple[int, int]]:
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
