"""Differences as git shows them: files and symlinks, with their lines, and with one bit of their modes."""

from __future__ import annotations

import hashlib
import os
import re
import stat
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from vhs.format.records import Record
from vhs.history.diff.binary_hunks import binary_hunk
from vhs.history.diff.differences import Found, Versions
from vhs.history.diff.side import Side
from vhs.history.lines import MAX_TEXT, Hunk, Lines, hunks_between, lines_of
from vhs.manifest.comparison import Unshared
from vhs.packs.fetcher import Fetcher
from vhs.results.names import Difference
from vhs.runtime.messages import some_of, warn
from vhs.snapshot.files import map_files

_CONTEXT = 3
_SHORT_ID = 7
_HEADING_SIZE = 80
_NEEDS_ESCAPE = re.compile(rb'[^ -~]|["\\]')
_ESCAPES = dict(zip(b'\a\b\t\n\v\f\r"\\', b'abtnvfr"\\', strict=True))
_HEADING = re.compile(rb"[A-Za-z_$]")


class _Blob(NamedTuple):
    """One version of a path."""

    mode: bytes
    data: bytes | None  # None if it was not read.


def with_patches(
    frames: Fetcher,
    sides: tuple[Side, Side],
    parts: tuple[Unshared, Unshared],
    shown: Sequence[tuple[Found, Difference]],
    text: bool,
    content_only: bool,
) -> Iterator[Difference]:
    """Yield those that git would show, in its order, with their counts of lines and perhaps their `text`."""
    files: list[tuple[Versions, Difference]] = []
    for ((before, after), aspects), item in sorted(shown, key=lambda pair: os.fsencode(pair[1].path)):
        old, new = (each if each and _mode_of(each) else None for each in (before, after))
        if content_only and old and new and "type" not in aspects:
            new = new._replace(mode=old.mode)
        if (old and _mode_of(old)) != (new and _mode_of(new)) or ((old or new) and "content" in aspects):
            files.append(((old, new), item))
    rows = [
        [
            side.row(file, part) if file and not file.target and _is_to_be_read(versions, item) else None
            for file, side, part in zip(versions, sides, parts, strict=True)
        ]
        for versions, item in files
    ]

    def describe(number: int, stored: list[bytes]) -> Difference:
        versions, item = files[number]

        def blob(at: int) -> _Blob | None:
            if not (file := versions[at]):
                return None
            if not _is_to_be_read(versions, item):
                return _Blob(_mode_of(file), None)
            if rows[number][at]:
                return _Blob(_mode_of(file), stored.pop(0))
            return _Blob(_mode_of(file), file.target or bytes(sides[at].read(file, 0, file.size)))

        return _described(item, blob(0), blob(1), text)

    yield from map_files(frames, [list(filter(None, pair)) for pair in rows], describe)
    if text and (huge := [item.path for versions, item in files if _has_data(item) and _is_huge(versions)]):
        warn(f"git cannot apply the patch: it lacks the data of {some_of(huge)}, over {MAX_TEXT >> 20} MiB")


def _mode_of(record: Record) -> bytes:
    if stat.S_ISREG(record.mode):
        return b"100755" if record.mode & stat.S_IXUSR else b"100644"
    return b"120000" if record.target else b""


def _has_data(item: Difference) -> bool:
    return item.change != "modified" or item.aspects[0] in ("type", "content")


def _is_huge(versions: Versions) -> bool:
    return any(each and each.size > MAX_TEXT for each in versions)


def _is_to_be_read(versions: Versions, item: Difference) -> bool:
    return _has_data(item) and not _is_huge(versions)


def _described(item: Difference, old: _Blob | None, new: _Blob | None, text: bool) -> Difference:
    path = os.fsencode(item.path)
    # git shows a change of type as a removal and an addition.
    steps = [(old, None), (None, new)] if "type" in item.aspects and old and new else [(old, new)]
    parts: list[bytes] = []
    added, removed, is_binary = 0, 0, False
    for before, after in steps:
        patch = _FilePatch(path, before, after, _has_data(item))
        parts += patch.parts() if text else ()
        added += sum(hunk.new_stop - hunk.new_start for hunk in patch.hunks)
        removed += sum(hunk.old_stop - hunk.old_start for hunk in patch.hunks)
        is_binary |= patch.is_binary
    return item.replace(
        lines_added=None if is_binary else added,
        lines_removed=None if is_binary else removed,
        patch=b"".join(parts).decode(errors="surrogateescape") if text else None,
    )


class _FilePatch:
    """All that follows one `diff --git`."""

    def __init__(self, path: bytes, old: _Blob | None, new: _Blob | None, has_data: bool) -> None:
        self._old, self._new, self._has_data = old, new, has_data
        self._names = _quoted(b"a/" + path), _quoted(b"b/" + path)
        self._data = [blob.data or b"" if blob else b"" for blob in (old, new)]
        self._is_unread = has_data and any(blob and blob.data is None for blob in (old, new))
        before, after = map(lines_of, self._data)
        self.is_binary = self._is_unread or before is None or after is None
        self._lines = before or [], after or []
        self.hunks = [] if self.is_binary else hunks_between(*self._lines)

    def parts(self) -> Iterator[bytes]:
        old, new = self._old, self._new
        yield b"diff --git %b %b\n" % self._names
        if old and new:
            yield b"old mode %b\nnew mode %b\n" % (old.mode, new.mode) if old.mode != new.mode else b""
        elif only := old or new:
            yield b"%b file mode %b\n" % (b"new" if new else b"deleted", only.mode)
        labels = [name if blob else b"/dev/null" for name, blob in zip(self._names, (old, new), strict=True)]
        if self._is_unread:
            yield b"Binary files %b and %b differ\n" % tuple(labels)
        elif self._has_data:
            ids = (_blob_id(blob)[: None if self.is_binary else _SHORT_ID] for blob in (old, new))
            yield b"index %b%b\n" % (
                b"..".join(ids),
                b" " + old.mode if old and new and old.mode == new.mode else b"",
            )
            if self.is_binary:
                yield b"GIT binary patch\n"
                yield binary_hunk(*self._data)
                yield binary_hunk(*reversed(self._data))
            elif self.hunks:
                yield b"--- %b\n+++ %b\n" % tuple(label + b"\t" * (b" " in label) for label in labels)
                yield from _unified(*self._lines, self.hunks)


def _quoted(path: bytes) -> bytes:
    def escape(found: re.Match[bytes]) -> bytes:
        byte = found[0][0]
        return b"\\%c" % _ESCAPES[byte] if byte in _ESCAPES else b"\\%03o" % byte

    escaped = _NEEDS_ESCAPE.sub(escape, path)
    return path if escaped == path else b'"%b"' % escaped


def _blob_id(blob: _Blob | None) -> bytes:
    if blob is None:
        return b"0" * 40
    state = hashlib.sha1(b"blob %d\0" % len(blob.data or b""), usedforsecurity=False)
    state.update(blob.data or b"")
    return state.hexdigest().encode()


def _unified(old: Lines, new: Lines, hunks: list[Hunk]) -> Iterator[bytes]:
    groups: list[list[Hunk]] = []
    for hunk in hunks:
        if not groups or hunk.old_start - groups[-1][-1].old_stop > 2 * _CONTEXT:
            groups.append([])
        groups[-1].append(hunk)
    heading, searched = b"", 0
    for group in groups:
        span = group[0].through(group[-1])
        lead, trail = min(_CONTEXT, span.old_start), min(_CONTEXT, len(old) - span.old_stop)
        at = span.old_start - lead
        if above := next(filter(_HEADING.match, reversed(old[searched:at])), None):
            heading = b" " + above[:_HEADING_SIZE].rstrip()
        searched = at
        ranges = _range(at, span.old_stop + trail), _range(span.new_start - lead, span.new_stop + trail)
        yield b"@@ -%b +%b @@%b\n" % (*ranges, heading)
        for hunk in group:
            yield from _marked(b" ", old[at : hunk.old_start])
            yield from _marked(b"-", old[hunk.old_start : hunk.old_stop])
            yield from _marked(b"+", new[hunk.new_start : hunk.new_stop])
            at = hunk.old_stop
        yield from _marked(b" ", old[at : at + trail])


def _range(start: int, stop: int) -> bytes:
    return b"%d" % stop if stop - start == 1 else b"%d,%d" % (start + (stop > start), stop - start)


def _marked(mark: bytes, lines: Lines) -> Iterable[bytes]:
    if not lines:
        return ()
    return mark, mark.join(lines), b"" if lines[-1].endswith(b"\n") else b"\n\\ No newline at end of file\n"
