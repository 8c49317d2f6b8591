"""The producer for an overlayfs upper directory, over the snapshot that is its lower layer."""

from __future__ import annotations

import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from vhs import _core
from vhs.cache.stats import CachedTree
from vhs.catalog.refs import Located, find_by_id
from vhs.catalog.syntax import short
from vhs.errors import DamagedError, SourceError, UsageError
from vhs.format.paths import key_of, names_of
from vhs.format.snapshots import Exclusions
from vhs.manifest.cursor import Cursor, Row, row_at
from vhs.runtime.messages import printable, warn
from vhs.save.attempt import Attempt
from vhs.save.edits import Edits
from vhs.save.producer import Content
from vhs.save.sources import overlay_marks
from vhs.save.sources.merged_view import IGNORE_FILE, FindOriginal, LayerError, MergedView
from vhs.save.sources.overlay_changes import STATS_PURPOSE, Increment, increment_of
from vhs.save.sources.overlay_marks import (
    MarkError,
    Marks,
    folder_at,
    folder_of,
    lower_key,
    read_xattrs,
    split_marks,
)
from vhs.save.sources.scan import Scan
from vhs.snapshot.files import FileReader
from vhs.snapshot.reader import Reader
from vhs.value import Value

_MAX_IGNORE_FILE = 1 << 20
_NOT_SAVED = _core.NODE_EXCLUDED | _core.NODE_OWN | _core.NODE_SOCKET | _core.NODE_MOUNT | _core.NODE_WHITEOUT


class OwnMount(Value):
    """One of vhs's own mounts. Its marks are the kernel's, and its upper has every name of a hard link."""

    identity: str  # Of the mount and its lower layer, for good.
    originals: Callable[[Cursor], FindOriginal]
    on_walked: Callable[[_core.Walk], None]  # Called before anything is read.


class Overlay(Value):
    """The producer for an overlayfs upper directory."""

    scan: Scan  # Of the upper directory.
    lower: Located | None = None  # By default, the save's parent.
    mount: OwnMount | None = None  # Only then can a save build on the last one.

    def produce(self, attempt: Attempt) -> Content:
        lower = self.lower or attempt.fixed_parent()
        upper = printable(self.scan.sources.host_path(b""))
        if b"" not in self.scan.sources.paths:
            raise UsageError("--overlay saves one directory: the overlay's upperdir")
        if lower is None or lower.snapshot.file_name:
            raise UsageError(
                f"{upper} needs a tree to lie on; give the snapshot of its lower layer as --parent"
            )
        try:
            with self.scan.explaining(), attempt.reuse.building_on(lower) as cursor:
                return _OverlayScan(self, attempt, lower, cursor).run()
        except LayerError as error:
            key, reason = error.args
            path = self.scan.sources.host_path(b"/".join(names_of(key)))
            raise SourceError(f"cannot save {printable(path)} as part of an overlay: {reason}") from None


class _OverlayScan:
    """One attempt. The upper is captured as any directory is, and only then are its marks followed."""

    def __init__(self, overlay: Overlay, attempt: Attempt, lower: Located, cursor: Cursor) -> None:
        self._overlay, self._attempt, self._lower = overlay, attempt, lower
        self._scan = scan = overlay.scan
        self._cursor = Cursor(cursor.pages, cursor.top, kept_leaves=None)
        top = scan.sources.origins[0][1]
        self._dialect = (
            overlay_marks.OWN_MOUNTS if overlay.mount else overlay_marks.dialect_of(read_xattrs(top))
        )
        self._stored_rules: dict[bytes, bytes] = {}  # The lower's ignore files, by folder.
        self._showing: dict[bytes, bytes | None] = {}  # The lower folder under each upper path.

    def run(self) -> Content:
        scan, attempt, mount = self._scan, self._attempt, self._overlay.mount
        stats = scan.stat_cache(attempt.call.repo, STATS_PURPOSE, mount.identity if mount else "")
        cached, earlier = scan.load_stats(attempt, stats)
        if scan.ignore_files:
            self._load_stored_rules()
        walk = scan.walk(attempt, cached, self._lower_rules, is_layer=bool(mount))
        if mount:
            mount.on_walked(walk)
        increment = self._increment(walk, cached, earlier) if mount else None
        # The marks are in no snapshot, so they are read again wherever the layers are merged.
        walk.read_marks_again(not increment)
        edits = Edits(attempt)
        edits.capture(walk, skipped=0, prepare=partial(self._offer_originals, edits.table))
        content = scan.conclude(edits, walk, stats)
        captured = edits.restart(increment.base if increment else self._lower)

        view = MergedView(self._cursor, self._dialect, mount.originals(self._cursor) if mount else None)
        entries = self._entries(captured, earlier)
        try:
            exclusions = (
                self._add(view, entries, increment) if increment else self._merge(view, entries, walk)
            )
        except LayerError as error:
            if not content.changed:
                raise
            reason = "the upper directory changed during the save; pause its writer, and save again"
            raise LayerError(error.args[0], reason) from None
        if not mount and not view.has_marks and len(captured) > 1 and not overlay_marks.can_see_trusted():
            raise LayerError(
                b"", "only root can see its trusted.overlay xattrs; run as root, or mount with userxattr"
            )
        with attempt.reuse.building_on(edits.base or self._lower):
            view.regroup_links(aliases_linked=bool(mount))
        view.write(edits)
        return content.replace(exclusions=exclusions)

    def _increment(self, walk: _core.Walk, cached: CachedTree, last: Located | None) -> Increment | None:
        """Say how to edit the save that the stat cache describes, if that is sure to equal a whole merge."""
        if last and last.snapshot.id != cached.snapshot_id:  # The same entries may come of other exclusions.
            try:
                last = find_by_id(self._attempt.call.repo, cached.snapshot_id)
            except DamagedError:
                return None
        if not (last and walk.has_cache() and self._attempt.reuse.admit(last)):
            return None
        with self._attempt.reuse.building_on(last) as saved:
            return increment_of(walk, last, saved, self._cursor, self._scan.excludes, self._stored_rules)

    def _merge(self, view: MergedView, entries: Iterator[Row], walk: _core.Walk) -> Exclusions:
        view.lay(entries, (key_of(path.split(b"/")) for path, _ in walk.notes(_NOT_SAVED)))
        return self._exclude(view, walk)

    def _add(self, view: MergedView, entries: Iterator[Row], increment: Increment) -> Exclusions:
        rows = list(entries)
        with self._attempt.reuse.building_on(increment.base) as cursor:
            cursor.prefetch(increment.replaced)
            view.lay_changes(rows, cursor, increment.replaced)
        return increment.exclusions

    def _offer_originals(self, captured: _core.Table, bytes_to_read: int) -> None:
        """Index the lower files that were copied up, whose chunks their copies share, if no others are."""
        self._cursor.prefetch(map(captured.key, range(len(captured))))
        if self._attempt.reuse.index_admitted(bytes_to_read):
            return
        records = (row_at(captured, index).record for index in range(len(captured)))
        originals = (self._cursor.row(record.key) for record in records if not record.flags)
        self._attempt.reuse.index_rows(filter(None, originals))

    def _entries(self, captured: _core.Table, earlier: Located | None) -> Iterator[Row]:
        """Yield the upper's entries. A file that is unchanged since the `earlier` save has its data there."""
        entries = [row_at(captured, index) for index in range(len(captured))]
        known = [row.record.key for row in entries if row.record.flags & _core.ENTRY_SAME_DATA]
        stored = self._find_all(earlier, known) if earlier and known else {}
        lower = self._lower.snapshot
        if (
            stored
            and earlier
            and earlier.snapshot.id == lower.id
            and lower.parent
            and not self._overlay.mount
        ):
            warn(
                f"the parent {short(earlier.snapshot.id)} is an earlier save of this upper directory; "
                "--parent must name the overlay's lower layer, or deleted files may come back"
            )
        for row in entries:
            if found := stored.get(row.record.key):
                yield Row(row.record._replace(flags=found.record.flags), found.data)
            elif not row.record.flags & _core.ENTRY_DELETE:
                yield row

    def _find_all(self, located: Located, keys: list[bytes]) -> dict[bytes, Row]:
        with self._attempt.reuse.building_on(located) as cursor:
            cursor.prefetch(keys)
            found = {key: row for key in keys if (row := cursor.row(key))}
            if len(found) < len(keys):
                raise DamagedError("it lacks files that were saved in it")
        return found

    def _load_stored_rules(self) -> None:
        recorded = {folder_at(path): text for path, text in self._lower.snapshot.exclusions.ignore_files}
        self._cursor.prefetch(folder + b"\0" + IGNORE_FILE for folder in recorded)
        for folder, text in recorded.items():
            found = self._cursor.row(folder + b"\0" + IGNORE_FILE)
            if found and stat.S_ISREG(found.record.mode):
                self._stored_rules[folder] = text

    def _lower_rules(self, path: bytes, directory: int, has_own: bool, is_marked: bool) -> bytes | None:
        """Give an upper directory's ignore file, if its text is in the lower. Runs on the walk's threads."""
        with suppress(MarkError):  # The merge reports it.
            folder: bytes | None = b""
            if path:
                outer, _, name = path.rpartition(b"/")
                key = lower_key(self._marks(directory) if is_marked else {}, self._showing.get(outer), name)
                folder = None if key is None else folder_of(key)
            self._showing[path] = folder
            if not has_own:
                return None if folder is None else self._stored_rules.get(folder)
            marks = self._marks(directory, IGNORE_FILE)
            if b"metacopy" in marks and (key := lower_key(marks, folder, IGNORE_FILE)):
                return self._read_lower(key)
        return None

    def _marks(self, directory: int, child: bytes = b".") -> Marks:
        return split_marks(read_xattrs(directory, child), self._dialect)[0]

    def _read_lower(self, key: bytes) -> bytes | None:
        record = self._cursor.find(key)
        if record is None or not stat.S_ISREG(record.mode) or record.size > _MAX_IGNORE_FILE:
            return None
        text = bytearray(record.size)
        FileReader(Reader(self._attempt.call, self._lower), record).read_into(memoryview(text), 0)
        return bytes(text)

    def _exclude(self, view: MergedView, walk: _core.Walk) -> Exclusions:
        before, patterns = self._lower.snapshot.exclusions, self._scan.excludes
        files = view.lower_ignore_files(self._stored_rules)
        files.update((folder_at(path), text) for path, text in walk.ignore_files())
        earlier = {folder_at(path): text for path, text in before.ignore_files}
        changed = {folder for folder in files | earlier if files.get(folder) != earlier.get(folder)}
        # Dropping a pattern can only exclude more if it made an exception.
        if patterns != before.patterns and (patterns or b"!" in before.patterns):
            changed = {b""}
        view.exclude([*sorted(files.items()), *([(b"", patterns)] if patterns else [])], changed)
        return Exclusions(
            patterns=patterns,
            ignore_files=tuple(
                (b"/".join(names_of(folder)), text)
                for folder, text in files.items()
                if view.has_directory(key_of(names_of(folder)))
            ),
        )
