"""`list`, `show`, `ls` and `cat`."""

from __future__ import annotations

from collections.abc import Mapping

from vhs.api.base import Ref, RepositoryBase, ref_text
from vhs.catalog.refs import resolve
from vhs.format.paths import InnerPath
from vhs.results import Entry, Page, Snapshot
from vhs.snapshot import entries
from vhs.snapshot.files import open_file
from vhs.snapshot.reader import Reader


class BrowseMethods(RepositoryBase):
    def list(
        self,
        *,
        name: str | None = None,
        tags: Mapping[str, str] | None = None,
        limit: int = 100,
        cursor: str | None = None,
    ) -> Page[Snapshot]:
        """A page of snapshots, newest first: those saved under `name` that have all of `tags`."""
        from vhs.history.log import list_snapshots

        with self._call() as call:
            return list_snapshots(call, name, tags, limit, cursor)

    def show(self, ref: Ref) -> Snapshot:
        """The snapshot that a name, an ID or a unique prefix of one stands for."""
        with self._call() as call:
            return entries.describe(call.repo, resolve(call.repo, ref_text(ref)))

    def ls(self, ref: Ref, path: InnerPath = "", *, recursive: bool = False) -> Page[Entry]:
        """The entries in a directory of a snapshot, or the one at any other path."""
        with self._call() as call:
            reader = Reader(call, resolve(call.repo, ref_text(ref)))
            return Page(items=tuple(entries.list_entries(reader, path, recursive)))

    def cat(self, ref: Ref, path: InnerPath | None = None) -> bytes:
        """All of one file. For a large one, use `show(ref).open(path)`."""
        with self._call() as call:
            located = resolve(call.repo, ref_text(ref))
            with open_file(call.repo, located, path) as file:
                return file.read()
