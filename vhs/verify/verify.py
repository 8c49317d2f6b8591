"""`verify`: the check of snapshots, which names what is hit and keeps later saves off the damage."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

from vhs import _core
from vhs.catalog.refs import Located, located_in, resolve
from vhs.catalog.roots import read_control, read_root, update_control
from vhs.catalog.syntax import short
from vhs.context import Call
from vhs.errors import AccessDeniedError, DamagedError, NoSpaceError, NotFoundError
from vhs.format import layout, paths
from vhs.format.pages import PageRef
from vhs.format.records import Extent, Frame
from vhs.manifest.cursor import Cursor
from vhs.manifest.pages import PageReader
from vhs.packs.fetcher import Fetcher
from vhs.results import Damage, Verification
from vhs.runtime.messages import some_of, warn
from vhs.snapshot.reader import Reader
from vhs.verify.pack_check import CHUNK, PackReport, check_pack

_CHUNKS_PER_ROUND = 2_000_000  # Bounds the memory that the expected chunks take.
_PACKS_AT_ONCE = 6


def verify(call: Call, ref: str | None, read_data: bool) -> Verification:
    checker = _Checker(call, read_data)
    snapshots = [resolve(call.repo, ref)] if ref else list(checker.every_snapshot())
    verification = checker.check(snapshots)
    if verification.damage:
        error = DamagedError(_summary(verification.damage))
        error.verification = verification
        raise error
    return verification


def _summary(damage: Sequence[Damage]) -> str:
    first = next((item for item in damage if item.snapshot), damage[0])
    hit = sorted({short(item.snapshot) for item in damage if item.snapshot})
    if not hit:
        return f"{first.problem}; no snapshot that can be read is hit"
    where = f" ({some_of(first.paths)})" if first.paths else ""
    return f"{first.problem}{where}; damaged snapshots: {some_of(hit)}; save their sources again"


class _Checker:
    """One run of checks. Each page and each pack is checked once, however many snapshots share it."""

    def __init__(self, call: Call, read_data: bool) -> None:
        self._call, self._repo = call, call.repo
        self._read_data = read_data
        self._frames = Fetcher(call, cached=False)
        self._damage: list[Damage] = []
        self._seen: set[PageRef] = set()
        self._expected: dict[bytes, dict[Frame, bytearray]] = defaultdict(lambda: defaultdict(bytearray))
        self._waiting_chunks = 0
        self._checked: set[bytes] = set()
        self._problems: dict[bytes, str] = {}
        self._bad_frames: set[Frame] = set()
        self._leaves = PageReader(self._frames, (DamagedError,))
        self._bytes_read = 0

    def every_snapshot(self) -> Iterator[Located]:
        try:
            read_control(self._repo)
        except DamagedError as error:
            self._damage.append(Damage(problem=str(error), snapshot=None, paths=()))
        keys = [item.key for prefix in layout.ROOT_PREFIXES for item in self._repo.store.list(prefix)]
        found = filter(None, self._call.map_io(self._read_root, keys))
        yield from {(located.snapshot.id, located.snapshot.manifest): located for located in found}.values()

    def _read_root(self, key: str) -> Located | None:
        try:
            return located_in(read_root(self._repo, key))
        except DamagedError as error:
            snapshot = key.removeprefix(layout.SNAPSHOTS) if key.startswith(layout.SNAPSHOTS) else None
            self._damage.append(
                Damage(problem=str(error), snapshot=snapshot, paths=(".",) if snapshot else ())
            )
            return None

    def check(self, snapshots: list[Located]) -> Verification:
        count = len({located.snapshot.id for located in snapshots})
        self._call.phase(
            "verify", "objects", lambda: (len(self._checked), len(self._checked | self._expected.keys()))
        )
        blamed: set[bytes] = set()
        while snapshots:
            for located in snapshots:
                with suppress(DamagedError):  # `_find_damage` meets it again.
                    self._note_needs(located)
            self._check_packs()
            hit = [(located, damage) for located in snapshots if (damage := self._find_damage(located))]
            snapshots = []
            for located, damage in hit:
                # What gc moved or deleted meanwhile is not damage.
                with suppress(NotFoundError):
                    if (reader := Reader(self._call, located)).follow():
                        snapshots.append(reader.located)
                    else:
                        self._damage += damage
                        blamed |= located.snapshot.packs().keys() & self._problems.keys()
        self._record(blamed)
        return Verification(
            snapshots=count, packs=len(self._checked), bytes_read=self._bytes_read, damage=tuple(self._damage)
        )

    def _note_needs(self, located: Located) -> None:
        """Note every frame and chunk that a snapshot needs."""
        for pack in located.snapshot.packs().keys() - self._checked:
            self._expected[pack]  # Makes the entry, so that a pack with only pages is checked too.
        manifest = Cursor(PageReader(self._frames), located.snapshot.manifest)
        if manifest.top in self._seen:
            return
        self._seen.add(manifest.top)
        leaves = [leaf for leaf in manifest.leaves() if leaf not in self._seen]
        self._seen.update(leaves)
        for table in self._tables(leaves):
            for _, extent in _extents(table):
                frame = Frame(*extent.frame)
                self._expected[frame.pack][frame] += CHUNK.pack(
                    extent.frame_offset, extent.chunk_length, extent.chunk_id, extent.skip, extent.length
                )
            self._waiting_chunks += table.extent_count()
            if self._waiting_chunks > _CHUNKS_PER_ROUND:
                self._check_packs()

    def _tables(self, leaves: Sequence[PageRef]) -> Iterator[_core.Table]:
        """Yield each leaf that can be read, and note the packs of those that cannot."""
        yield from (leaf.table for leaf in self._leaves.leaves(leaves))
        for leaf in filter(self._leaves.lost.__contains__, leaves):
            self._problems.setdefault(leaf.frame.pack, str(self._leaves.lost[leaf]))

    def _check_packs(self) -> None:
        def check(pack: bytes) -> PackReport:
            return check_pack(self._frames, pack, self._expected[pack], self._read_data)

        at_once = _PACKS_AT_ONCE * (1 if self._read_data else 4)
        packs = sorted(self._expected)
        for start in range(0, len(packs), at_once):
            group = packs[start : start + at_once]
            for pack, report in zip(group, self._call.map_io(check, group), strict=True):
                self._checked.add(pack)
                self._bytes_read += report.bytes_read
                self._bad_frames |= report.bad_frames
                if report.problem:
                    self._problems[pack] = report.problem
        self._expected.clear()
        self._waiting_chunks = 0

    def _find_damage(self, located: Located) -> list[Damage]:
        snapshot = located.snapshot
        manifest = Cursor(PageReader(self._frames), snapshot.manifest)
        try:
            leaves = manifest.leaves()
        except DamagedError as error:
            self._problems.setdefault(snapshot.manifest.frame.pack, str(error))
            return [Damage(problem=str(error), snapshot=snapshot.id, paths=(".",))]
        hit: dict[bytes, dict[str, None]] = {pack: {} for pack in snapshot.packs() if pack in self._problems}
        for table in self._tables(leaves) if hit else ():
            for index, extent in _extents(table):
                if extent.frame in self._bad_frames:
                    hit.setdefault(extent.frame[0], {})[paths.path_of(table.key(index))] = None
        for leaf in leaves:
            if leaf in self._leaves.lost:
                # Its paths are lost with it. Only where it started is known.
                hit.setdefault(leaf.frame.pack, {})[paths.path_of(leaf.first_key)] = None
        return [
            Damage(problem=self._problems[pack], snapshot=snapshot.id, paths=tuple(found))
            for pack, found in sorted(hit.items())
        ]

    def _record(self, damaged: set[bytes]) -> None:
        """Tell later saves which packs to stay off, and clear those that have been put right."""
        healed = self._checked - self._problems.keys() if self._read_data else set()
        try:
            update_control(self._repo, lambda now: now.replace(damaged=now.damaged - healed | damaged))
        except (AccessDeniedError, DamagedError, NoSpaceError) as error:
            if damaged:
                warn(f"could not record the damage, so later saves may still reuse it: {error}")


def _extents(table: _core.Table) -> Iterator[tuple[int, Extent]]:
    for index in range(len(table)):
        for extent in table.extents(index):
            yield index, Extent(*extent)
