"""The producer of an edit."""

from __future__ import annotations

import stat
from collections.abc import Sequence
from contextlib import nullcontext, suppress

from vhs import _core
from vhs.catalog.refs import Located
from vhs.catalog.syntax import short
from vhs.errors import NotFoundError, UsageError
from vhs.format.paths import key_of, split_path
from vhs.format.records import Record
from vhs.format.snapshots import SnapshotRecord
from vhs.history.edit.new_files import NewFile
from vhs.history.edit.plan import Plan, Planned
from vhs.history.edit.steps import Graft, Mkdir, Put, Remove, Step
from vhs.runtime.messages import printable
from vhs.save.attempt import Attempt
from vhs.save.edits import Edits
from vhs.save.producer import Content
from vhs.snapshot.lookup import no_such_path, refuse_symlinks
from vhs.value import Value


class Edit(Value):
    """Steps to take in the save's parent or, if it has none, in an empty tree."""

    steps: Sequence[Step]

    def produce(self, attempt: Attempt) -> Content:
        base = attempt.parent
        # All is planned before any data is read, so that a wrong path is refused at once.
        with attempt.reuse.building_on(base) if base else nullcontext() as cursor:
            if cursor and len(self.steps) > 1:
                cursor.prefetch(step.key for step in self.steps)
            plan = Plan(cursor)
            for step in self.steps:
                _take(step, plan, attempt)
            entries = plan.finished()
        if base and base.snapshot.file_name:
            _check_still_one_file(base.snapshot, entries)
        edits = Edits(attempt, base)
        files = {
            entry.data: entry.record for _, entry in entries if entry and isinstance(entry.data, NewFile)
        }
        extents = _store(attempt, edits, plan, files) if files else {}
        for key, entry in entries:
            if entry is None:
                edits.remove(key)
            elif isinstance(entry.data, NewFile):
                edits.put_new(entry.record._replace(size=entry.data.bytes_read), extents[entry.data])
            else:
                edits.put(entry.record, entry.data if stat.S_ISREG(entry.record.mode) else None)
        if base is None:
            return Content(edits=edits)
        return Content(edits=edits, file_name=base.snapshot.file_name, exclusions=base.snapshot.exclusions)


def _take(step: Step, plan: Plan, attempt: Attempt) -> None:
    match step:
        case Put(key, file):
            plan.put(key, file)
        case Mkdir(key):
            plan.mkdir(key)
        case Remove(key):
            plan.remove(key)
        case Graft(key, readings):
            source, path = _graft_source(attempt, readings)
            names = split_path(path or source.snapshot.file_name)
            with attempt.reuse.building_on(source) as cursor:
                if not (top := cursor.row(key_of(names))):
                    refuse_symlinks("graft", cursor, key_of(names))
                    raise no_such_path(source.snapshot.id, names)
                plan.graft(key, cursor, top)


def _graft_source(attempt: Attempt, readings: list[tuple[str, str]]) -> tuple[Located, str]:
    found: dict[str, tuple[Located, str]] = {}
    for ref, path in readings:
        with suppress(NotFoundError):
            found[ref] = attempt.resolve(ref), path
    if len(found) > 1:
        raise UsageError(f"the source of a graft could be {' or '.join(found)}; give the snapshot's ID")
    return next(iter(found.values()), None) or (attempt.resolve(readings[0][0]), readings[0][1])


def _is_image(record: Record) -> bool:
    return bool(record.flags & _core.ENTRY_ALIGNED)


def _check_still_one_file(base: SnapshotRecord, entries: list[tuple[bytes, Planned | None]]) -> None:
    for key, entry in entries:
        if key and not (key == key_of([base.file_name]) and entry and _is_image(entry.record)):
            raise UsageError(
                f"snapshot {short(base.id)} is the one file {printable(base.file_name)}, "
                "so an edit can only replace that, with a file that is put or an image that is grafted"
            )


def _store(
    attempt: Attempt, edits: Edits, plan: Plan, files: dict[NewFile, Record]
) -> dict[NewFile, tuple[int, int]]:
    if len(pipes := [id(file.stream) for file in files if file.size is None]) > len(set(pipes)):
        raise UsageError("a stream that cannot be read twice can be put at only one path")
    for file in files:
        file.rewind()
    size = None if any(file.size is None for file in files) else sum(file.size or 0 for file in files)
    if not attempt.reuse.index_admitted(size):
        attempt.reuse.index_rows(plan.rewritten[key] for key in sorted(plan.rewritten))
    attempt.call.phase("read", "bytes", lambda: (sum(file.bytes_read for file in files), size))
    with edits.intake(only_live=size is None, bytes_to_read=size) as intake:
        extents = {file: intake.store_to_end(file.read, _is_image(record)) for file, record in files.items()}
    edits.bytes_read = sum(file.bytes_read for file in files)
    return extents
