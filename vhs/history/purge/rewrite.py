"""The replacement of a snapshot by one that lacks some paths.

The new one has the old one's time, name, tags and expiry. Only once it is live is the old one forgotten. A
later run knows it again by its time and its manifest.
"""

from __future__ import annotations

import stat
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from vhs import _core
from vhs.catalog.fence import admit
from vhs.catalog.markers import marker_keys
from vhs.catalog.publish import Outcomes, PacksLostError, Update, found_again, publish, publish_stored
from vhs.catalog.refs import Located, find_by_id, located_in, own_root_of
from vhs.catalog.removal import forget_snapshots
from vhs.catalog.reservation import Reservation
from vhs.catalog.roots import StoredRoot, read_control, read_root, update_root
from vhs.context import Call
from vhs.errors import ConflictError, DamagedError, VhsError
from vhs.format import layout, paths
from vhs.format.frames import DEFAULT_LEVEL
from vhs.format.records import Record
from vhs.format.roots import Root, Stub
from vhs.format.snapshots import Exclusions, SnapshotRecord, time_after
from vhs.history.purge.survey import Survey, Tainted
from vhs.manifest.cursor import Cursor, Row
from vhs.manifest.key_set import KeySet
from vhs.manifest.writer import ManifestWriter
from vhs.packs.writer import PackWriter
from vhs.results.history import Rewritten
from vhs.runtime.job import Tasks
from vhs.save.hard_links import changed_groups, regrouped
from vhs.save.sources.merged_view import IGNORE_FILE
from vhs.snapshot.reader import Reader


class Rewriter:
    """The rewriter of one survey's snapshots, which must come oldest first."""

    def __init__(self, call: Call, keys: Sequence[bytes], survey: Survey, other_links: set[bytes]) -> None:
        """`other_links` gets the names that stay of the hard links that go."""
        self._call, self._other_links = call, other_links
        below = (paths.descendants_range(paths.names_of(key)) for key in keys)
        self._keys, self._purged = keys, KeySet([*map(paths.own_range, keys), *below])
        self._successors = dict(survey.lineage.successors)
        self._by_time: dict[int, list[Located]] = defaultdict(list)
        for located in survey.snapshots:
            self._by_time[located.snapshot.time_ns].append(located)
        # Relatives differ in few pages, so the last one written has most of what the next needs.
        self._last: tuple[Located, int] | None = None

    def rewrite(self, tainted: Tainted) -> Rewritten | None:
        """Replace a snapshot. Return None if gc or another writer came between, so that it must be redone."""
        call, last = self._call, self._last
        old, stamp = found_again(call.repo, tainted.located)
        outcomes: Outcomes = {}
        self._last = None
        with suppress(PacksLostError), Reservation(call.repo) as reservation, Tasks(call) as uploads:
            packs = PackWriter(call.repo, uploads, reservation.writer, DEFAULT_LEVEL, reservation.hold)
            reader = Reader(call, tainted.located.replace(snapshot=old))
            snapshot = reader.read(partial(self._write, tainted, packs, last and last[0]))
            if twin := self._twin_of(snapshot, tainted):
                snapshot, stamp = found_again(call.repo, twin)
            else:
                packs.flush()
            own, updates = self._updates(tainted, snapshot)
            publish(
                call,
                snapshot,
                min(stamp, last[1]) if last else stamp,
                updates,
                writer=reservation.writer,
                markers=marker_keys(call.repo.protection, snapshot, own.name) if own else (),
                await_packs=lambda _: uploads.wait(),
                outcomes=outcomes,
            )
        for outcome in outcomes.values():
            if isinstance(outcome, VhsError) and not isinstance(outcome, ConflictError):
                raise outcome
        live = [
            each for seen in outcomes.values() if isinstance(seen, StoredRoot) and (each := located_in(seen))
        ]
        if not live:
            return None
        self._last = live[0], stamp
        return self._finish(tainted, live)

    def _finish(self, tainted: Tainted, live: list[Located]) -> Rewritten | None:
        old, new = tainted.located.snapshot, live[0].snapshot
        own = next((each.holder for each in live if each.holder.key == layout.snapshot_key(new.id)), None)
        if tainted.own and not own:
            return None
        if tainted.own and own:
            forget_snapshots(self._call.detached(), [tainted.own], successor=new.id)
            if winner := self._rival(tainted.own, new):
                forget_snapshots(self._call.detached(), [own], successor=winner)
                self._successors[old.id] = winner
                self._hand_over([each.holder for each in live if each.holder is not own], new, winner)
                return None
        elif not own:  # A stub is how an ID finds a snapshot that only names hold.
            missing = StoredRoot(key=layout.snapshot_key(new.id))
            update_root(
                self._call.repo, missing, lambda root: Root(stub=Stub.of(new)) if root == Root() else root
            )
        if not tainted.stays:
            self._successors[old.id] = new.id
            self._by_time[new.time_ns].insert(0, live[0])
        moved = (each.holder.root.name for each in live if each.holder is not own)
        return Rewritten(
            old_id=old.id, id=new.id, name=(own and own.root.name) or None, names=tuple(sorted(moved))
        )

    def _twin_of(self, new: SnapshotRecord, tainted: Tainted) -> Located | None:
        """Find what an earlier run has written in the place of the same snapshot, for the same paths."""
        for located in self._by_time[new.time_ns]:
            is_listed = located.holder.key.startswith(layout.SNAPSHOTS)
            fits = not (is_listed and tainted.own) or located.holder.root.name == (
                tainted.own and tainted.own.root.name
            )
            if (
                fits
                and _content(located.snapshot) == _content(new)
                and located.snapshot.id not in self._successors
            ):
                return located
        return None

    def _rival(self, old: StoredRoot, new: SnapshotRecord) -> str | None:
        """Name what another purge has put in a snapshot's place first. That is then the one to go on from."""
        stub = read_root(self._call.repo, old.key).root.stub
        if not (stub and stub.ancestor) or stub.ancestor == new.id:
            return None
        root = read_root(self._call.repo, layout.snapshot_key(stub.ancestor)).root
        return (
            stub.ancestor if (other := root.snapshot or root.stub) and other.time_ns == new.time_ns else None
        )

    def _hand_over(self, names: list[StoredRoot], lost: SnapshotRecord, winner_id: str) -> None:
        """Move names on to a rival's replacement, if that holds just what ours did."""
        stamp = read_control(self._call.repo)[0].epoch
        winner = find_by_id(self._call.repo, winner_id)
        if names and winner and _content(winner.snapshot) == _content(lost):
            updates = [Update(seen, partial(_moved, lost.id, winner_id)) for seen in names]
            publish_stored(self._call, winner, stamp, updates)

    def _updates(self, tainted: Tainted, new: SnapshotRecord) -> tuple[Root | None, list[Update]]:
        """List the roots that are to hold the new snapshot, after the model for its own if it has one."""
        updates = [
            Update(seen, partial(_moved, tainted.located.snapshot.id, new.id)) for seen in tainted.names
        ]
        if tainted.stays:
            tags = own_root_of(self._call.repo, tainted.located).tags
            model = Root(name=tainted.names[0].root.name, tags=tags, changed_ns=new.time_ns)
        elif tainted.own:
            model = tainted.own.root.replace(snapshot=None)
        else:
            return None, updates
        own = StoredRoot(key=layout.snapshot_key(new.id))
        return model, [
            Update(own, lambda root: root if root.snapshot else model.replace(intents=root.intents)),
            *updates,
        ]

    def _write(
        self, tainted: Tainted, packs: PackWriter, last: Located | None, cursor: Cursor
    ) -> SnapshotRecord:
        old, is_child = tainted.located.snapshot, tainted.stays
        writer = ManifestWriter(self._call, packs)
        with suppress(DamagedError):
            if last:
                writer.offer(Reader(self._call, last).cursor)
        parent, second = (each and self._latest(each) for each in (old.parent, old.annex.second_parent))
        return SnapshotRecord.create(
            self._call.repo.protection,
            writer.write(self._removals(cursor), cursor),
            old.id if is_child else parent,
            time_after(old.time_ns) if is_child else old.time_ns,
            b"" if old.file_name and paths.key_of([old.file_name]) in self._purged else old.file_name,
            self._without_ignore_files(old.exclusions),
            old.annex.replace(second_parent=None if is_child else second, image=""),
        ).replace(slack=old.slack)

    def _removals(self, cursor: Cursor) -> _core.Table:
        gone = {record.key: record for record in filter(None, map(cursor.find, self._keys))}
        for directory in [record for record in gone.values() if stat.S_ISDIR(record.mode)]:
            inside = cursor.records(paths.descendants_range(paths.names_of(directory.key)))
            gone.update((record.key, record) for record in inside)
        links: dict[bytes, Row] = {}
        for group in changed_groups(cursor, gone, {}):
            links |= regrouped(group)
        self._other_links.update(links)
        edits = _core.Table()
        for key in sorted(gone.keys() | links.keys()):
            if row := links.get(key):
                edits.append(row.record, row.data[0].extents(row.data[1]))
            else:
                edits.append(Record(key, 0, flags=_core.ENTRY_DELETE), [])
        return edits

    def _without_ignore_files(self, exclusions: Exclusions) -> Exclusions:
        """Drop the copies that a snapshot keeps of the ignore files that go."""
        kept = (
            (folder, text)
            for folder, text in exclusions.ignore_files
            if paths.key_of([*filter(None, folder.split(b"/")), IGNORE_FILE]) not in self._purged
        )
        return exclusions.replace(ignore_files=tuple(kept))

    def _latest(self, snapshot_id: str) -> str:
        seen = set()
        while snapshot_id in self._successors and snapshot_id not in seen:
            seen.add(snapshot_id)
            snapshot_id = self._successors[snapshot_id]
        return snapshot_id


def _content(snapshot: SnapshotRecord) -> object:
    return snapshot.manifest.content_id, snapshot.file_name, snapshot.annex.config


def _moved(old_id: str, new_id: str, name: Root) -> Root:
    if not (name.snapshot and name.snapshot.id in (old_id, new_id)):
        raise ConflictError("the name has moved on")
    return name if name.snapshot.id == new_id else admit(name, name.name, None)
