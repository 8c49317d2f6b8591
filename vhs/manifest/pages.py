"""The one place where stored manifest pages are fetched, checked and decoded."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, islice
from operator import attrgetter
from typing import NamedTuple

from vhs import _core
from vhs.errors import DamagedError, VhsError
from vhs.format import limits
from vhs.format.pages import Interior, PageRef, decode_refs, unwrap_page
from vhs.format.records import Extent, Frame
from vhs.packs.fetcher import Fetcher
from vhs.runtime.messages import printable

_Page = tuple[int, bytes, bytes]  # Its level, content and placement.


class Leaf(NamedTuple):
    ref: PageRef
    content: bytes
    table: _core.Table

    def extents(self) -> list[Extent]:
        return [Extent(*extent) for index in range(len(self.table)) for extent in self.table.extents(index)]


def malformed(failure: _core.Failure, what: str = "its manifest") -> DamagedError:
    _, reason, path = failure.args
    return DamagedError(f"{what} is malformed: {reason}" + (f" ({printable(path)})" if path else ""))


class PageReader:
    """A reader of any manifests' pages, many to a request. Threads may share one, but not the I/O pool's.

    A page that fails with a `tolerated` error is noted in `lost` and passed over.
    """

    def __init__(self, frames: Fetcher, tolerated: tuple[type[VhsError], ...] = ()) -> None:
        self.frames = frames
        self.interior: dict[PageRef, Interior] = {}  # Those that have been read.
        self.lost: dict[PageRef, VhsError] = {}
        self._tolerated = tolerated
        self._lost_frames: dict[Frame, VhsError] = {}

    def interiors(self, refs: Sequence[PageRef]) -> Iterator[tuple[PageRef, Interior]]:
        """Yield distinct interior pages in order. Snapshots share most, so the host keeps them too."""
        recent, scope = self.frames.call.host.interiors, self.frames.call.repo.scope
        unread = []
        for ref in refs:
            if ref not in self.interior and ref not in self.lost:
                if page := self.frames.cached and recent.get((scope, ref)):
                    self.interior[ref] = page
                else:
                    unread.append(ref)
        waiting, pages = set(unread), self._read(unread)
        for ref in refs:
            if ref in waiting and (read := next(pages)[1]):
                try:
                    self.interior[ref] = _decode_interior(ref, *read)
                    if self.frames.cached:
                        recent.add((scope, ref), self.interior[ref])
                except DamagedError as error:
                    self.fail(ref, error)
            if ref in self.interior:
                yield ref, self.interior[ref]

    def leaves(self, refs: Iterable[PageRef], into: _core.Table | None = None) -> Iterator[Leaf]:
        """Yield leaves in order, each decoded into a table of its own, or else added to `into`."""
        return self._decoded(self._read(ref for ref in refs if ref not in self.lost), into)

    def tables(self, runs: Sequence[Sequence[PageRef]]) -> Iterator[_core.Table]:
        """Yield a table for each run of leaves. An entry that starts before its run is marked as partial."""
        pages = self._read(ref for run in runs for ref in run)
        for run in runs:
            for _ in self._decoded(islice(pages, len(run)), table := _core.Table()):
                pass
            yield table

    def table(self, *leaves: PageRef) -> _core.Table:
        return next(self.tables([leaves]))

    def fail(self, ref: PageRef, error: VhsError) -> None:
        """Note a page as lost, or raise if that is not tolerated."""
        if not isinstance(error, self._tolerated):
            raise error
        self.lost[ref] = error

    def _decoded(
        self, pages: Iterable[tuple[PageRef, _Page | None]], into: _core.Table | None
    ) -> Iterator[Leaf]:
        for ref, page in pages:
            if page:
                try:
                    _decode_leaf(table := _core.Table() if into is None else into, ref, *page)
                except DamagedError as error:
                    self.fail(ref, error)
                else:
                    yield Leaf(ref, page[1], table)

    def _read(self, refs: Iterable[PageRef]) -> Iterator[tuple[PageRef, _Page | None]]:
        load = self._load_sound if self._tolerated else None
        for ref, plain in self.frames.each(refs, attrgetter("frame"), load):
            yield ref, self._unwrap(ref, plain, again=bool(self._tolerated) and self.frames.cached)

    def _unwrap(self, ref: PageRef, plain: bytes, again: bool) -> _Page | None:
        try:
            if ref.frame not in self._lost_frames:
                return unwrap_page(ref, plain, self.frames.call.repo.protection)
            self.fail(ref, self._lost_frames[ref.frame])
        except DamagedError as error:
            self.frames.evict(ref.frame)
            if again:  # Only a cache may have been at fault.
                return self._unwrap(ref, self._load_sound([ref.frame])[ref.frame], again=False)
            self.fail(ref, error)
        return None

    def _load_sound(self, wanted: Iterable[Frame], again: bool = True) -> dict[Frame, bytes]:
        """Load frames, giving no bytes for a lost one. Many share a request, so halving finds those."""
        frames = sorted(wanted)
        try:
            return dict.fromkeys(frames, b"") | self.frames.load(set(frames) - self._lost_frames.keys())
        except self._tolerated as error:
            if half := len(frames) // 2:
                return self._load_sound(frames[:half]) | self._load_sound(frames[half:])
            if not (again and self.frames.cached):  # The failure has evicted it.
                self._lost_frames[frames[0]] = error
            return self._load_sound(frames, again=False)


def _decode_interior(ref: PageRef, level: int, content: bytes, placement: bytes) -> Interior:
    children = tuple(decode_refs(content, placement, ref.describe()) if level else ())
    places = tuple(accumulate((child.entries for child in children), initial=0))
    if not children or children[0][:2] != ref[:2] or places[-1] != ref.entries:
        raise DamagedError(f"{ref.describe()} is malformed: it does not fit its parent")
    return Interior(level, children, places[:-1])


def _decode_leaf(table: _core.Table, ref: PageRef, level: int, content: bytes, placement: bytes) -> None:
    if level:
        raise DamagedError(f"{ref.describe()} is malformed: it is not a leaf")
    if ref.length > limits.MAX_LEAF:
        raise DamagedError(f"{ref.describe()} is malformed: it has over {limits.MAX_LEAF:,} bytes")
    before = len(table)
    try:
        table.add_page(content, placement, ref.first_key, ref.first_offset)
    except _core.Failure as failure:
        raise malformed(failure, ref.describe()) from None
    # Limits and places go by the declared count, which leaves out the partial entry of a continuation.
    may_be_partial = bool(ref.first_offset)
    if len(table) - before - ref.entries not in ((0, may_be_partial) if before else (may_be_partial,)):
        raise DamagedError(f"{ref.describe()} is malformed: it does not fit its parent")
