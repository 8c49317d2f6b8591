"""The producer for an overlayfs upper directory, over the snapshot that is its lower layer."""

from __future__ import annotations

import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from vhs import _core
from vhs.catalog.refs import Located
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
from vhs.save.sources.overlay_marks import MarkError, Marks, folder_of, lower_key, read_xattrs, split_marks
from vhs.save.sources.scan import Scan
from vhs.snapshot.files import FileReader
from vhs.snapshot.reader import Reader
from vhs.value import Value

_MAX_IGNORE_FILE = 1 << 20
_NOT_SAVED = _core.NODE_EXCLUDED | _core.NODE_OWN | _core.NODE_SOCKET | _core.NODE_MOUNT


class Overlay(Value):
    """The producer for an overlayfs upper directory."""

    scan: Scan  # Of the upper directory.
    lower: Located | None = None  # By default, the save's parent.
    # Given for vhs's own mounts, whose marks are the kernel's, and whose upper has every name of a hard link.
    originals: Callable[[Cursor], FindOriginal] | None = None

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
            overlay_marks.OWN_MOUNTS if overlay.originals else overlay_marks.dialect_of(read_xattrs(top))
        )
        self._stored_rules: dict[bytes, bytes] = {}  # The lower's ignore files, by folder.
        self._showing: dict[bytes, bytes | None] = {}  # The lower folder under each upper path.

    def run(self) -> Content:
        scan, attempt = self._scan, self._attempt
        # Apart from a plain save's, since here the upper is only a part of the snapshot that it names.
        stats, cached, earlier = scan.load_stats(attempt, "/upper")
        if scan.ignore_files:
            self._load_stored_rules()
        # The marks are in no snapshot, so every entry's metadata is read again; only data is taken as known.
        walk = scan.walk(attempt, cached.replace(same_ids=False), self._lower_rules)
        edits = Edits(attempt)
        edits.capture(walk, skipped=0, prepare=partial(self._offer_originals, edits.table))
        content = scan.conclude(edits, walk, stats)
        captured = edits.restart(self._lower)

        originals = self._overlay.originals
        view = MergedView(self._cursor, self._dialect, originals(self._cursor) if originals else None)
        hidden = (key_of(path.split(b"/")) for path, _ in walk.notes(_NOT_SAVED))
        try:
            view.lay(self._entries(captured, earlier), hidden)
        except LayerError as error:
            if not content.changed:
                raise
            reason = "the upper directory changed during the save; pause its writer, and save again"
            raise LayerError(error.args[0], reason) from None
        if not view.has_marks and len(captured) > 1 and not overlay_marks.can_see_trusted():
            raise LayerError(
                b"", "only root can see its trusted.overlay xattrs; run as root, or mount with userxattr"
            )
        exclusions = self._exclude(view, walk)
        view.regroup_links(aliases_linked=bool(originals))
        view.write(edits)
        return content.replace(exclusions=exclusions)

    def _offer_originals(self, captured: _core.Table, bytes_to_read: int) -> None:
        """Index the lower files that were copied up, whose chunks their copies share, if no others are."""
        self._cursor.prefetch(map(captured.key, range(len(captured))))
        if self._attempt.reuse.index_admitted(bytes_to_read):
            return
        originals = _core.Table()
        for index in range(len(captured)):
            record = row_at(captured, index).record
            found = None if record.flags else self._cursor.row(record.key)
            if found and found.record.size:
                table, at = found.data
                originals.extend(table, at, at + 1)
        self._attempt.reuse.index_entries(originals)

    def _entries(self, captured: _core.Table, earlier: Located | None) -> Iterator[Row]:
        """Yield the upper's entries. A file that is unchanged since the `earlier` save has its data there."""
        entries = [row_at(captured, index) for index in range(len(captured))]
        known = [row.record.key for row in entries if row.record.flags & _core.ENTRY_SAME_DATA]
        stored = self._find_all(earlier, known) if earlier and known else {}
        lower = self._lower.snapshot
        if stored and earlier and earlier.snapshot.id == lower.id and lower.parent:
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
        recorded = {_folder(path): text for path, text in self._lower.snapshot.exclusions.ignore_files}
        self._cursor.prefetch(folder + b"\0" + IGNORE_FILE for folder in recorded)
        for folder, text in recorded.items():
            found = self._cursor.row(folder + b"\0" + IGNORE_FILE)
            if found and stat.S_ISREG(found.record.mode):
                self._stored_rules[folder] = text

    def _lower_rules(self, path: bytes, directory: int, has_own: bool) -> bytes | None:
        """Give an upper directory's ignore file, if its text is in the lower. Runs on the walk's threads."""
        with suppress(MarkError):  # The merge reports it.
            folder: bytes | None = b""
            if path:
                outer, _, name = path.rpartition(b"/")
                key = lower_key(self._marks(directory), self._showing.get(outer), name)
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
        files.update((_folder(path), text) for path, text in walk.ignore_files())
        earlier = {_folder(path): text for path, text in before.ignore_files}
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


def _folder(path: bytes) -> bytes:
    return path.replace(b"/", b"\0") + b"\0" if path else b""
