"""The salvage of a damaged snapshot: entries that can all be restored, and a list of what is missing."""

from __future__ import annotations

import os
import stat
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import count

from vhs import _core
from vhs.format import paths, redaction
from vhs.format.records import Extent, Frame, Record
from vhs.format.redaction import Use
from vhs.manifest.cursor import index_of
from vhs.packs.fetcher import ranges
from vhs.restore.damaged_manifest import DamagedManifest, Gap, loss_errors
from vhs.results import Missing
from vhs.snapshot.lookup import no_such_path
from vhs.snapshot.reader import Reader

SUFFIX = b".vhs-damaged"

_RANGE_BYTES = 4 << 20


class Salvage:
    """The `table` that can be restored of a damaged snapshot, and what is `missing` from it.

    A file that lacks anything gets another name, so whatever is at a path of the snapshot is right.
    A snapshot of one file keeps its entry's name: there it is the target that has to take the suffix.
    """

    def __init__(self, reader: Reader, chosen: list[list[bytes]]) -> None:
        self._call = reader.call
        self._frames = reader.frames
        self._is_file = bool(reader.snapshot.file_name)
        self._chosen = [] if self._is_file or [] in chosen else chosen
        self._found = _core.Table()
        self._incomplete: dict[bytes, list[tuple[int, int]]] = {}
        self._uses: dict[Frame, set[Use]] = defaultdict(set)
        self._folders: set[bytes] = {b""}  # The keys of those that must exist.
        self._edits: dict[bytes, tuple[Record, list[Extent]]] = {}
        self.missing: list[Missing] = []

        gaps = self._read_manifest(DamagedManifest(self._frames, reader.snapshot.manifest))
        for names in chosen:
            if not gaps and not self._has(paths.key_of(names)):
                raise no_such_path(reader.snapshot.id, names)
        self._set_aside_damaged_files(self._find_bad_uses())
        self._add_missing_folders()
        if not (self._is_file and self.missing):
            self.missing += map(_lost_entries, filter(self._may_hold_chosen, gaps))
        edits = _core.Table()
        for _, (record, extents) in sorted(self._edits.items()):
            edits.append(record, extents)
        self.table = self._found.edited(edits, 0, len(edits))

    def _read_manifest(self, manifest: DamagedManifest) -> list[Gap]:
        for record, extents, lost in manifest.entries():
            names = paths.names_of(record.key)
            if not self._is_wanted(names):
                continue
            if lost:
                self._incomplete[record.key] = lost
            self._found.append(record._replace(flags=record.flags & ~_core.ENTRY_PARTIAL), extents)
            for extent in extents:
                self._uses[Frame(*extent.frame)].add(_use(extent))
            while names and (folder := paths.key_of(names := names[:-1])) not in self._folders:
                self._folders.add(folder)
        return manifest.gaps

    def _is_wanted(self, names: list[bytes]) -> bool:
        """Say whether a path is chosen, inside one that is, or above one."""
        return not self._chosen or any(names[: len(one)] == one[: len(names)] for one in self._chosen)

    def _may_hold_chosen(self, gap: Gap) -> bool:
        return not self._chosen or any(
            (stop is None or gap.start[0] < stop) and (gap.stop is None or (start, 0) < gap.stop)
            for names in self._chosen
            for start, stop in (paths.own_range(paths.key_of(names)), paths.descendants_range(names))
        )

    def _has(self, key: bytes) -> bool:
        return index_of(self._found, key) is not None

    def _find_bad_uses(self) -> dict[Frame, set[Use]]:
        checked: list[Frame] = []
        bad: dict[Frame, set[Use]] = {}

        def check(run: list[Frame]) -> None:
            if self._unserved(run):
                for frame in run:  # Each by itself, and not from a cache, which may be what is wrong.
                    if self._unserved([frame]):
                        self._frames.evict(frame)
                        bad.update(self._unserved([frame]))
            checked.extend(run)

        self._call.phase("verify", "objects", lambda: (len(checked), len(self._uses)))
        self._call.map_io(check, ranges(sorted(self._uses), _RANGE_BYTES))
        return bad

    def _unserved(self, run: Sequence[Frame]) -> dict[Frame, set[Use]]:
        unserved = {frame: self._uses[frame] for frame in run}
        protection = self._call.repo.protection
        with suppress(*loss_errors(self._frames)):
            for frame, stored in self._frames.fetch(run).items():
                plain = self._frames.decode(frame, stored)
                unserved[frame] = {
                    use for use in self._uses[frame] if not redaction.serves(protection, plain, [use])
                }
        return {frame: uses for frame, uses in unserved.items() if uses}

    def _set_aside_damaged_files(self, bad: dict[Frame, set[Use]]) -> None:
        for index in range(len(self._found) if bad or self._incomplete else 0):
            self._call.check()
            record = Record(*self._found.entry(index))
            kept, lost = [], list(self._incomplete.get(record.key, ()))
            for extent in (Extent(*item) for item in self._found.extents(index)):
                if _use(extent) in bad.get(Frame(*extent.frame), ()):
                    lost.append((extent.offset, extent.offset + extent.length))
                else:
                    kept.append(extent)
            if lost:
                self._set_aside(record, kept, lost)

    def _set_aside(self, record: Record, kept: list[Extent], lost: list[tuple[int, int]]) -> None:
        self._edits[record.key] = record._replace(flags=_core.ENTRY_DELETE), []
        key = None
        if kept:
            key = record.key if self._is_file else self._free_key(record.key)
            # What is left of a program must not run, least of all with its privileges.
            mode = stat.S_IFREG | record.mode & 0o600
            self._edits[key] = record._replace(key=key, mode=mode, xattrs=b""), kept
        self.missing.append(
            Missing(
                path=paths.path_of(record.key),
                what="data",
                ranges=redaction.merged(lost),
                kept_as=None if key is None else paths.path_of(key),
            )
        )

    def _free_key(self, key: bytes) -> bytes:
        *folder, name = paths.names_of(key)
        suffixes = (b".%d%s" % (number, SUFFIX) if number else SUFFIX for number in count())
        keys = (paths.key_of([*folder, name[: paths.MAX_NAME - len(end)] + end]) for end in suffixes)
        return next(new for new in keys if not (self._has(new) or new in self._edits or new in self._folders))

    def _add_missing_folders(self) -> None:
        for key in sorted(self._folders):
            if not self._has(key):
                self._edits[key] = Record(key, stat.S_IFDIR | 0o700, os.geteuid(), os.getegid()), []
                if not self._is_file:
                    self.missing.append(Missing(path=paths.path_of(key), what="metadata"))


def _use(extent: Extent) -> Use:
    return extent.frame_offset, extent.chunk_length, extent.chunk_id, extent.skip, extent.length


def _lost_entries(gap: Gap) -> Missing:
    until = None if gap.stop is None else paths.path_of(gap.stop[0])
    return Missing(path=paths.path_of(gap.start[0]), what="entries", until=until)
