"""Text as lines: what counts as text, where two texts differ, and the merge of three.

RapidFuzz aligns the lines. Its work is quadratic at worst, which the limits here bound.
"""

from __future__ import annotations

import io
from collections.abc import Iterator
from itertools import count
from typing import Literal, NamedTuple

Lines = list[bytes]  # Each with its newline, but perhaps the last.
Prefer = Literal["ours", "theirs"] | None

MAX_TEXT = 8 << 20
MAX_LINE = 1 << 20
MAX_LINES = 1 << 18

_SNIFFED = 8000  # git takes a file for binary if it has a NUL this early.
_MOST_CELLS = 1 << 28  # A longest common subsequence takes a bit for each pair of lines.
_MOST_EDITS = 1 << 14  # With more pairs, so many edits are looked for. If that fails, all is one hunk.


class Hunk(NamedTuple):
    """A half-open range of the old lines, and that of the new lines which take their place."""

    old_start: int
    old_stop: int
    new_start: int
    new_stop: int

    def moved(self, distance: int) -> Hunk:
        return Hunk(*(each + distance for each in self))

    def through(self, later: Hunk) -> Hunk:
        return Hunk(self.old_start, later.old_stop, self.new_start, later.new_stop)


def lines_of(data: bytes) -> Lines | None:
    """Split a file into lines, unless it is binary or passes a limit."""
    if len(data) > MAX_TEXT or data.find(0, 0, _SNIFFED) >= 0:
        return None
    if len(data) > MAX_LINES and data.count(b"\n") > MAX_LINES:
        return None
    lines = io.BytesIO(data).readlines()
    return None if len(data) > MAX_LINE and max(map(len, lines)) > MAX_LINE else lines


def hunks_between(old: Lines, new: Lines) -> list[Hunk]:
    """List the differences in order. No two touch."""
    head = _common_start(old, new)
    tail = _common_start(old[head:][::-1], new[head:][::-1])
    old_stop, new_stop = len(old) - tail, len(new) - tail
    hunks, old_at, new_at = [], head, head
    for old_line, new_line in [*_matches(old[head:old_stop], new[head:new_stop], head), (old_stop, new_stop)]:
        if (old_line, new_line) != (old_at, new_at):
            hunks.append(Hunk(old_at, old_line, new_at, new_line))
        old_at, new_at = old_line + 1, new_line + 1
    return _settled(old, new, hunks)


def _common_start(a: Lines, b: Lines) -> int:
    shorter = min(len(a), len(b))
    if a[:shorter] == b[:shorter]:
        return shorter
    return next(at for at, x, y in zip(count(), a, b) if x != y)


def _matches(old: Lines, new: Lines, first: int) -> Iterator[tuple[int, int]]:
    """Yield the pairs of equal lines that stay, numbered from `first`."""
    if not (numbers := dict(zip(set(old).intersection(new), count()))):
        return
    from rapidfuzz.distance import LCSseq, Levenshtein

    places = [[at for at, line in enumerate(lines, first) if line in numbers] for lines in (old, new)]
    a, b = ([numbers[line] for line in lines if line in numbers] for lines in (old, new))
    if len(a) * len(b) <= _MOST_CELLS:
        edits = LCSseq.editops(a, b)
    elif (distance := Levenshtein.distance(a, b, score_cutoff=_MOST_EDITS)) <= _MOST_EDITS:
        edits = Levenshtein.editops(a, b, score_hint=distance)
    else:
        return
    for block in edits.as_matching_blocks():
        kept = places[0][block.a : block.a + block.size], places[1][block.b : block.b + block.size]
        yield from zip(*kept, strict=True)


def _settled(old: Lines, new: Lines, hunks: list[Hunk]) -> list[Hunk]:
    """Choose a place for lines that were only added or only removed, where several give the same text.

    They join a neighbouring hunk if they can, and else go last. So one change is found in one place,
    whatever else its side has changed.
    """
    done: list[Hunk] = []
    ahead = hunks[::-1]
    while ahead:
        hunk = ahead.pop()
        if hunk.old_start < hunk.old_stop and hunk.new_start < hunk.new_stop:
            done.append(hunk)
            continue
        lines, start, stop = (new, *hunk[2:]) if hunk.old_start == hunk.old_stop else (old, *hunk[:2])
        room_above = hunk.old_start - done[-1].old_stop if done else 0
        room_below = (ahead[-1].old_start if ahead else len(old)) - hunk.old_stop
        down = next((at for at in range(room_below) if lines[start + at] != lines[stop + at]), room_below)
        if done and all(lines[start - at] == lines[stop - at] for at in range(1, room_above + 1)):
            ahead.append(done.pop().through(hunk.moved(-room_above)))
        elif ahead and down == room_below:
            ahead.append(hunk.moved(down).through(ahead.pop()))
        else:
            done.append(hunk.moved(down))
    return done


def merge_lines(ancestor: Lines, ours: Lines, theirs: Lines, prefer: Prefer) -> tuple[bytes, bool]:
    """Merge two texts, and say whether they conflict: if their changes touch, and are not the same.

    A conflict takes the lines of the side that is preferred, or else ours.
    """
    texts = ours, theirs
    changes = sorted((hunk, side) for side in (0, 1) for hunk in hunks_between(ancestor, texts[side]))
    merged: Lines = []
    at = done = 0
    has_conflict = False
    while at < len(changes):
        start = stop = changes[at][0].old_start
        spans: dict[int, Hunk] = {}  # By side.
        while at < len(changes) and changes[at][0].old_start <= stop:
            hunk, side = changes[at]
            spans[side] = spans.get(side, hunk).through(hunk)
            stop, at = max(stop, hunk.old_stop), at + 1
        versions = {
            side: texts[side][span.new_start - span.old_start + start : span.new_stop - span.old_stop + stop]
            for side, span in spans.items()
        }
        has_conflict |= len(versions) == 2 and versions[0] != versions[1]
        merged += ancestor[done:start] + versions[(max if prefer == "theirs" else min)(versions)]
        done = stop
    return b"".join(merged + ancestor[done:]), has_conflict
