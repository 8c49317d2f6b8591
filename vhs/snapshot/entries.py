"""A snapshot and its entries as the public `Snapshot` and `Entry`."""

from __future__ import annotations

import os
import stat
from functools import partial

from vhs.catalog.refs import Located, own_root_of
from vhs.catalog.syntax import short
from vhs.context import Repo
from vhs.errors import DamagedError
from vhs.format import paths
from vhs.format.paths import AnyPath
from vhs.format.records import Record
from vhs.format.roots import Root
from vhs.format.xattrs import decode_xattrs
from vhs.manifest.cursor import Cursor
from vhs.results import ENTRY_TYPES, Entry, Snapshot
from vhs.runtime.messages import warn
from vhs.snapshot.files import open_file
from vhs.snapshot.lookup import look_up
from vhs.snapshot.reader import Reader


def describe(repo: Repo, located: Located) -> Snapshot:
    try:
        own = own_root_of(repo, located)
    except DamagedError as error:  # The root that it was found in has all that a reader needs.
        warn(f"the tags and expiry of snapshot {short(located.snapshot.id)} are lost: {error}")
        own = Root()
    return snapshot_of(repo, located, own)


def snapshot_of(repo: Repo, located: Located, own: Root) -> Snapshot:
    snapshot = located.snapshot
    return Snapshot(
        id=snapshot.id,
        parent=snapshot.parent,
        name=own.name or None,
        created_ns=snapshot.time_ns,
        expires_ns=own.expires_ns,
        tags=own.tags,
        file_name=os.fsdecode(snapshot.file_name) or None,
        entries=snapshot.manifest.entries,
        size=snapshot.manifest.file_bytes,
        excludes=tuple(os.fsdecode(line) for line in snapshot.exclusions.patterns.split(b"\n") if line),
        second_parent=snapshot.annex.second_parent,
        _config=snapshot.annex.config,
        _open=partial(open_file, repo, located),
    )


def entry_of(record: Record) -> Entry:
    is_device = stat.S_ISCHR(record.mode) or stat.S_ISBLK(record.mode)
    return Entry(
        path=paths.path_of(record.key),
        type=ENTRY_TYPES[stat.S_IFMT(record.mode)],
        mode=stat.S_IMODE(record.mode),
        uid=record.uid,
        gid=record.gid,
        mtime_ns=record.mtime * 10**9 + record.mtime_ns,
        size=record.size if stat.S_ISREG(record.mode) else len(record.target),
        links=record.link_count or 1,
        target=os.fsdecode(record.target) or None,
        device=divmod(record.size, 1 << 32) if is_device else None,
        xattrs=tuple((os.fsdecode(name), value) for name, value in decode_xattrs(record.xattrs).items()),
    )


def list_entries(reader: Reader, path: AnyPath, recursive: bool) -> list[Entry]:
    names = paths.split_path(path)

    def read(cursor: Cursor) -> list[Entry]:
        record = look_up(cursor, reader.snapshot.id, names, follow_last=os.fsencode(path).endswith(b"/"))
        if not stat.S_ISDIR(record.mode):
            return [entry_of(record)]
        keys = (paths.descendants_range if recursive else paths.children_range)(paths.names_of(record.key))
        return list(map(entry_of, sorted(cursor.records(keys), key=lambda child: paths.names_of(child.key))))

    return reader.read(read)
