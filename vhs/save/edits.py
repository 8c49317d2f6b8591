"""The builder through which every source stores its data and says what its snapshot holds."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from vhs import _core
from vhs.catalog.refs import Located
from vhs.context import Call
from vhs.format.records import Record
from vhs.runtime.job import Tasks
from vhs.save.attempt import Attempt
from vhs.save.intake import Intake
from vhs.save.reuse import LEARNING_THRESHOLD

Data = tuple[_core.Table, int]  # The extents of the entry at an index.


class Edits:
    """Changes to the snapshot `base`, or else a whole tree with its top directory, given in key order.

    Data comes in by `capture` or `intake`, which note how old the hints were that deduplication followed.
    """

    def __init__(self, attempt: Attempt, base: Located | None = None) -> None:
        self._attempt = attempt
        self.base = base
        self.table = _core.Table()
        self.newly_read = self.table  # All other chunks of `table` are those of admitted snapshots.
        self.bytes_read = 0
        self.stamps: list[int] = []

    def capture(
        self,
        walk: _core.Walk,
        skipped: int | None = None,
        prepare: Callable[[int], None] | None = None,
        spare: Callable[[_core.Capture], None] | None = None,
    ) -> None:
        """Take all that a walk found changed, which every thread reads, deduplicates and compresses.

        A save whose cost must not follow its parent's size gives the bytes that its patches have `skipped`.
        Once `table` has the keys, `spare` may take files off the work, and `prepare` is told what is left.
        """
        call, reuse = self._attempt.call, self._attempt.reuse
        capture = _core.Capture(walk, self.table, call.repo.protection.hasher, call.repo.protection.gear)
        if spare:
            spare(capture)
        bytes_to_read = capture.counts()[2] - (skipped or 0)
        if prepare:
            prepare(bytes_to_read)
        # Patches are mostly scattered pages, which no unrelated snapshot has as chunks.
        if bytes_to_read >= LEARNING_THRESHOLD * (8 if skipped else 1):
            reuse.learn_from_newest()
        store = reuse.storer(capture, self._attempt.packs, None if skipped is None else bytes_to_read)
        self.stamps.append(run_capture(call, capture, store))
        self.bytes_read += capture.counts()[0]

    @contextmanager
    def intake(self, only_live: bool = False, bytes_to_read: int | None = None) -> Iterator[Intake]:
        """Store data that arrives in memory, in one block, for `put_new` to name after that.

        With `only_live`, cached hints into other packs are ignored, as those can make a save start again.
        A save whose cost must not follow its parent's size gives `bytes_to_read`.
        """
        attempt, protection = self._attempt, self._attempt.call.repo.protection
        self._chunks = _core.Intake(protection.hasher, protection.gear)
        store = attempt.reuse.storer(self._chunks, attempt.packs, bytes_to_read, only_live)
        with Tasks(attempt.call) as tasks:
            yield (intake := Intake(attempt.call.host, tasks, self._chunks, store))
            self.stamps.append(intake.finish())

    def restart(self, base: Located | None) -> _core.Table:
        """Return the entries so far, and begin again on `base`. Their data stays stored, to be put back."""
        so_far, self.base, self.table = self.table, base, _core.Table()
        return so_far

    def put(self, record: Record, data: Data | None = None) -> None:
        """Add or replace an entry. A file's `data` is in an admitted snapshot, or has been captured."""
        self.table.append(record, [])
        if data:
            _core.take_extents(self.table, data)

    def put_new(self, record: Record, extents: tuple[int, int]) -> None:
        """Add or replace a file, with what `Intake.store` returned."""
        self.table.append(record, [])
        self._chunks.attach(self.table, *extents)

    def put_patched(self, record: Record, under: Data, over: Data, ranges: bytes) -> None:
        """Add or replace a file whose data is that of `under`, but within `ranges` that of `over`."""
        self.table.append(record, [])
        _core.take_extents(self.table, under, over, ranges)

    def put_back(self, captured: _core.Table, start: int, stop: int) -> None:
        """Add a range of the entries that `restart` returned, as they are."""
        for index in range(start, stop):
            if (record := Record(*captured.entry(index))).flags & _core.ENTRY_SAME_DATA:
                self.put(record)  # `extend` would drop the flag.
            else:
                self.table.extend(captured, index, index + 1)

    def remove(self, key: bytes) -> None:
        """Remove one entry. Each of a directory's descendants needs its own call."""
        self.put(Record(key, 0, flags=_core.ENTRY_DELETE))


def run_capture(call: Call, capture: _core.Capture, store: Callable[[_core.Batch], None]) -> int:
    """Have every thread fill batches and `store` them. Return the oldest stamp relied on."""

    def step() -> bool:
        more = capture.fill(batch := call.host.batch())
        store(batch)
        return more

    call.phase("read", "bytes", lambda: capture.counts()[1:])
    call.repeat_cpu(step)
    while capture.next_round():
        call.repeat_cpu(step)
    return capture.finish()
