"""Reading a manifest, or just the pages that hold some keys."""

from __future__ import annotations

import stat
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence

from vhs import _core
from vhs.errors import DamagedError
from vhs.format import limits
from vhs.format.pages import MAX_LEVEL, Interior, PageRef, decode_refs, unwrap_page
from vhs.format.paths import own_range
from vhs.format.records import Record
from vhs.packs.fetcher import Fetcher
from vhs.runtime.messages import printable

Position = tuple[bytes, int]
KeyRange = tuple[bytes, bytes | None]


def position(ref: PageRef) -> Position:
    return ref.first_key, ref.first_offset


def overlapping(refs: Sequence[PageRef], start: Position, stop: Position | None) -> Sequence[PageRef]:
    """Those of some consecutive pages that may hold anything in a half-open range."""
    first = max(0, bisect_right(refs, start, key=position) - 1)
    return refs[first : len(refs) if stop is None else bisect_left(refs, stop, key=position)]


def malformed(failure: _core.Failure, what: str = "its manifest") -> DamagedError:
    _, reason, path = failure.args
    return DamagedError(f"{what} is malformed: {reason}" + (f" ({printable(path)})" if path else ""))


def check_tree(table: _core.Table, is_file: bool) -> None:
    """Refuse a whole manifest that a restore would refuse, such as one with a child under a symlink."""
    if is_file and (len(table) != 2 or not stat.S_ISREG(Record(*table.entry(1)).mode)):
        raise DamagedError("its manifest is malformed: it should hold exactly one file")
    try:
        _core.Target(table, [b""] if is_file else [], is_file)
    except _core.Failure as failure:
        raise malformed(failure) from None


class Manifest:
    """Keeps the interior pages that it has read. Threads may share one, except those of the I/O pool."""

    def __init__(self, frames: Fetcher, root: PageRef) -> None:
        self.frames = frames
        self.root = root
        self.interior: dict[PageRef, Interior] = {}

    def leaves(self, start: Position = (b"", 0), stop: Position | None = None) -> list[PageRef]:
        """The leaves that may hold anything in a half-open range, in order."""
        refs, level = [self.root], MAX_LEVEL + 1
        while level > 1 and refs:
            limits.check_pages_to_read(refs, 1)
            pages = self._interior_pages(refs)
            if any(found != pages[0][0] or found >= level for found, _ in pages):
                raise DamagedError("its manifest is malformed: its levels are out of order")
            level, refs = pages[0][0], []
            for _, children in pages:
                if refs and position(refs[-1]) >= position(children[0]):
                    raise DamagedError("its manifest is malformed: its pages are out of order")
                refs += overlapping(children, start, stop)
        limits.check_pages_to_read(refs, 0)
        return refs

    def _interior_pages(self, refs: list[PageRef]) -> list[Interior]:
        """Snapshots share most of these, so the repository keeps them from call to call."""
        unknown = [ref for ref in refs if ref not in self.interior]
        recent, scope = self.frames.call.host.interiors, self.frames.call.repo.scope
        if self.frames.cached:
            self.interior.update((ref, page) for ref in unknown if (page := recent.get((scope, ref))))
            unknown = [ref for ref in unknown if ref not in self.interior]
        self._read_interior(unknown)
        for ref in unknown if self.frames.cached else ():
            recent.add((scope, ref), self.interior[ref])
        return [self.interior[ref] for ref in refs]

    def _read_interior(self, refs: list[PageRef]) -> None:
        below: list[PageRef] = []
        for ref, level, content, placement in self.pages(refs):
            children = decode_refs(content, placement, ref.describe()) if level else []
            entries = sum(child.entries for child in children)
            if not children or position(children[0]) != position(ref) or entries != ref.entries:
                raise DamagedError(f"{ref.describe()} is malformed: it does not fit its parent")
            below += children
            if len(below) > limits.MAX_PAGES:
                limits.check_pages_to_read(below, level - 1)
            self.interior[ref] = Interior(level, tuple(children))

    def pages(self, refs: Iterable[PageRef]) -> Iterator[tuple[PageRef, int, bytes, bytes]]:
        """Yield each page, checked, with its level, content and placement."""
        for ref, plain in self.frames.each(refs, lambda ref: ref.frame):
            try:
                yield ref, *unwrap_page(ref, plain, self.frames.call.repo.protection)
            except DamagedError:
                self.frames.evict(ref.frame)
                raise

    def decode(self, leaves: Iterable[PageRef]) -> _core.Table:
        """The entries of some leaves. One that starts before the first leaf is marked as partial."""
        table = _core.Table()
        for page in self.pages(leaves):
            add_leaf(table, *page)
        return table

    def load(self) -> _core.Table:
        return self.decode(self.leaves())

    def select(self, ranges: Iterable[KeyRange]) -> _core.Table:
        """The whole entries whose keys lie in any of some half-open ranges."""
        selected = _core.Table()
        for start, stop in sorted(ranges, key=lambda keys: keys[0]):
            table = self.decode(self.leaves((start, 0), None if stop is None else (stop, 0)))
            if len(selected):  # Ranges may overlap.
                start = max(start, own_range(selected.key(len(selected) - 1))[1])
            first, end = table.lower_bound(start), len(table) if stop is None else table.lower_bound(stop)
            selected.extend(table, first, max(first, end))
        return selected

    def records(self, keys: KeyRange = (b"", None)) -> Iterator[Record]:
        """Yield the entries in a half-open range, without reading the further pages of large files."""
        start, stop = keys
        leaves = self.leaves((start, 0), None if stop is None else (stop, 0))
        for page in self.pages(leaf for leaf in leaves if leaf.entries):
            table = _core.Table()
            add_leaf(table, *page)
            for index in range(
                table.lower_bound(start), len(table) if stop is None else table.lower_bound(stop)
            ):
                record = Record(*table.entry(index))
                if not record.flags & _core.ENTRY_PARTIAL:
                    yield record

    def find(self, key: bytes) -> Record | None:
        table = self.decode(self.leaves((key, 0), (key, 1)))
        index = table.lower_bound(key)
        return Record(*table.entry(index)) if index < len(table) and table.key(index) == key else None


def add_leaf(table: _core.Table, ref: PageRef, level: int, content: bytes, placement: bytes) -> None:
    if level:
        raise DamagedError(f"{ref.describe()} is malformed: it is not a leaf")
    if ref.length > limits.MAX_LEAF:
        raise DamagedError(f"{ref.describe()} is malformed: it has over {limits.MAX_LEAF:,} bytes")
    before = len(table)
    try:
        table.add_page(content, placement, ref.first_key, ref.first_offset)
    except _core.Failure as failure:
        raise malformed(failure, ref.describe()) from None
    # Limits go by the declared count. A continuation may add a partial entry, which that leaves out.
    if len(table) - before - ref.entries not in (0, bool(ref.first_offset)):
        raise DamagedError(f"{ref.describe()} is malformed: it does not fit its parent")
