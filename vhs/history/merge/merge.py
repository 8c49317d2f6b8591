"""The course of a merge or a rebase: find the three snapshots, merge them, and save the outcome."""

from __future__ import annotations

import io
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Literal, NamedTuple

from vhs.catalog.refs import Located, resolve
from vhs.catalog.syntax import short
from vhs.context import Call
from vhs.errors import ConflictError, NotFoundError, UsageError
from vhs.format.paths import names_of, path_of
from vhs.history.lines import Prefer
from vhs.history.merge.ancestor import common_ancestor, is_ancestor
from vhs.history.merge.trees import TreeMerge
from vhs.history.merge.values import merge_configs, merge_exclusions
from vhs.manifest.comparison import pieces_of
from vhs.manifest.cursor import Cursor, Row, row_at
from vhs.results import Change
from vhs.results.history import Conflict, Merged, MergePlan
from vhs.runtime.messages import printable, warn
from vhs.save.attempt import Attempt
from vhs.save.edits import Edits
from vhs.save.options import SaveOptions
from vhs.save.producer import Content
from vhs.save.save import save
from vhs.snapshot.reader import Reader

_CONFLICTS_SHOWN = 5


class _Three(NamedTuple):
    ancestor: Located
    ours: Located
    theirs: Located


class Merge:
    """One merge, and its producer. A rebase differs only in having theirs as its first parent."""

    def __init__(
        self, verb: Literal["merge", "rebase"], ours: str, theirs: str, ancestor: str | None, prefer: Prefer
    ) -> None:
        if prefer not in (None, "ours", "theirs"):
            raise UsageError(f"--prefer takes 'ours' or 'theirs', not {prefer!r}")
        self._verb, self._refs, self._prefer = verb, (ours, theirs, ancestor), prefer

    def plan(self, call: Call) -> MergePlan:
        three = self._find(call, lambda ref: resolve(call.repo, ref))
        first, second, third = readers = [Reader(call, each) for each in three]

        def work_out(_: Cursor) -> TreeMerge:
            (tree := self._merge(*(reader.cursor for reader in readers))).relink()
            return tree

        tree = first.read(work_out, second, third)
        return MergePlan(
            ours=three.ours.snapshot.id,
            theirs=three.theirs.snapshot.id,
            ancestor=three.ancestor.snapshot.id,
            resolved=tree.conflicts(),
            changes=tuple(_changes(tree)),
        )

    def save(self, call: Call, options: SaveOptions) -> Merged:
        saved = save(call, options, self)
        return Merged(**vars(saved), ancestor=self._ancestor, resolved=self._resolved)

    def produce(self, attempt: Attempt) -> Content:
        ancestor, ours, theirs = three = self._find(attempt.call, attempt.resolve)
        first, second = (ours, theirs) if self._verb == "merge" else (theirs, ours)
        attempt.parent, attempt.relatives = first, [first, second]
        edits = Edits(attempt, first)
        with attempt.reuse.building_on_all(three) as cursors:
            tree = self._merge(*cursors)
            _store_texts(tree, edits)
            tree.relink()
        for key, row in sorted(tree.rows.items()):
            if row is not tree.versions[key][three.index(first, 1)]:
                if row:
                    edits.put(row.record, row.data if stat.S_ISREG(row.record.mode) else None)
                else:
                    edits.remove(key)
        self._ancestor, self._resolved = ancestor.snapshot.id, tree.conflicts()
        old, a, b = (each.snapshot for each in three)
        return Content(
            edits=edits,
            file_name=a.file_name,
            exclusions=merge_exclusions(old.exclusions, a.exclusions, b.exclusions, self._prefer),
            config=merge_configs(old.annex.config, a.annex.config, b.annex.config, self._prefer),
            second_parent=None if a.id == b.id else second.snapshot,
        )

    def _find(self, call: Call, find: Callable[[str], Located]) -> _Three:
        ours, theirs = map(find, self._refs[:2])
        if (given := self._refs[2]) is None:
            ancestor = common_ancestor(
                call, ours, theirs, "--ancestor" if self._verb == "merge" else "--from"
            )
        else:
            ancestor = find(given)
            _warn_if_skipping(call, ancestor, *((ours, theirs) if self._verb == "merge" else (theirs, ours)))
        for other in (theirs, ancestor):
            if other.snapshot.file_name != ours.snapshot.file_name:
                raise UsageError(f"cannot {self._verb}: {_kind_of(ours)}, and {_kind_of(other)}")
        return _Three(ancestor, ours, theirs)

    def _merge(self, *cursors: Cursor) -> TreeMerge:
        ancestor, ours, theirs = cursors
        tree = TreeMerge(ancestor, ours, theirs, self._prefer)
        if not self._prefer and (conflicts := tree.conflicts()):
            raise self._refusal(conflicts)
        return tree

    def _refusal(self, conflicts: tuple[Conflict, ...]) -> ConflictError:
        listed = ", ".join(f"{printable(each.path)} ({each.kind})" for each in conflicts[:_CONFLICTS_SHOWN])
        more = f" and {rest:,} more" if (rest := len(conflicts) - _CONFLICTS_SHOWN) > 0 else ""
        error = ConflictError(
            f"the {self._verb} conflicts at {listed}{more}; nothing was saved, so edit a side or use --prefer"
        )
        error.conflicts = conflicts
        return error


def _warn_if_skipping(call: Call, given: Located, first: Located, second: Located) -> None:
    if is_ancestor(call, given, second) and not is_ancestor(call, given, first):
        with suppress(NotFoundError, UsageError):
            nearest = short(common_ancestor(call, first, given, "").snapshot.id)
            warn(
                f"the changes from {nearest} to {short(given.snapshot.id)} are left out, but will count as "
                f"merged; to bring them in later, give {nearest} as --ancestor"
            )


def _kind_of(located: Located) -> str:
    name = located.snapshot.file_name
    return f"{short(located.snapshot.id)} is {f'the one file {printable(name)}' if name else 'a tree'}"


def _store_texts(tree: TreeMerge, edits: Edits) -> None:
    """Store the merged texts, and give their rows that data."""
    if not (rows := {key: row for key in sorted(tree.texts) if (row := tree.rows[key])}):
        return
    with edits.intake(bytes_to_read=sum(row.record.size for row in rows.values())) as intake:
        extents = [intake.store_to_end(io.BytesIO(tree.text(key)).read) for key in rows]
    for row, stored in zip(rows.values(), extents, strict=True):
        edits.put_new(row.record, stored)
    table = edits.restart(edits.base)
    tree.rows.update((key, row_at(table, index)) for index, key in enumerate(rows))


def _changes(tree: TreeMerge) -> Iterator[Change]:
    def shown(row: Row) -> object:
        return row.record, pieces_of(*row.data)

    for key in sorted(tree.rows, key=names_of):
        old, new = tree.versions[key].ours, tree.rows[key]
        if (old and shown(old)) != (new and shown(new)):
            yield Change(path=path_of(key), action="update" if old and new else "create" if new else "remove")
