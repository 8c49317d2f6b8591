"""The steps of a diff: find out what the two arguments are, and compare them."""

from __future__ import annotations

import os

from vhs.arguments.host_paths import host_path
from vhs.cache.stats import IdRanges
from vhs.catalog.refs import Located, check_ref, resolve
from vhs.context import Call, Repo
from vhs.errors import NotFoundError, UsageError
from vhs.format import paths
from vhs.format.paths import AnyPath
from vhs.history.diff.differences import difference_of, differences, unshared_parts
from vhs.history.diff.disk_side import Disk
from vhs.history.diff.side import Side, StoredSide
from vhs.manifest.comparison import unshared_leaves
from vhs.manifest.cursor import KeyRange
from vhs.restore.baseline import Baseline, FindBaseline
from vhs.restore.selection import chosen_paths
from vhs.results import Page
from vhs.results.names import Difference
from vhs.runtime.messages import printable, warn
from vhs.save.sources.origins import open_sources
from vhs.snapshot.reader import Reader
from vhs.value import Value


class DiffOptions(Value):
    paths: list[bytes]  # As the user gave them.
    ignore_files: bool
    content_only: bool
    idmap: IdRanges
    patch: bool = False
    stat: bool = False


def diff(
    call: Call, ref: str, other: AnyPath, options: DiffOptions, find_baseline: FindBaseline
) -> Page[Difference]:
    first = Reader(call, resolve(call.repo, ref))
    if found := _snapshot_meant_by(call.repo, other):
        if options.idmap:
            raise UsageError("--idmap says how IDs are shifted on disk, so it needs a directory to compare")
        second = Reader(call, found)
        return first.read(lambda _: _compare(first, *_stored_sides(first, second), options), second)
    other = host_path(other)
    if not os.path.lexists(other):
        raise NotFoundError(f"there is no name, snapshot or directory '{printable(other)}'")
    with open_sources(other, None) as sources:
        disk = Disk(sources=sources, idmap=options.idmap, ignore_files=options.ignore_files, other=first)
        baseline = find_baseline(call, path := os.fsencode(other))
        return first.read(lambda _: _compare(first, *_sides(disk, baseline), options, path))


def _stored_sides(first: Reader, second: Reader) -> tuple[Side, Side]:
    old, new = unshared_leaves(first.cursor, second.cursor)
    return StoredSide(first, old), StoredSide(second, new)


def _sides(disk: Disk, baseline: Baseline | None) -> tuple[Side, Side]:
    if baseline:
        from vhs.history.diff.mount_side import mount_sides

        if sides := mount_sides(disk, baseline):
            return sides
    return StoredSide(disk.other), disk.whole_side()


def _snapshot_meant_by(repo: Repo, other: AnyPath) -> Located | None:
    """Resolve text that is a REF of this repository. Return None for anything else, which is a path."""
    if not isinstance(other, str):
        return None
    try:
        check_ref(other)
    except UsageError:
        return None
    try:
        found = resolve(repo, other)
    except NotFoundError:
        return None
    if os.path.lexists(other):
        warn(f"{other} is taken as a snapshot; write ./{other} for the path")
    return found


def _compare(
    first: Reader, before: Side, after: Side, options: DiffOptions, directory: bytes | None = None
) -> Page[Difference]:
    call, sides = first.call, (before, after)
    parts = unshared_parts(call, sides, ranges := _ranges(sides, options.paths, directory))
    found = differences(call, sides, parts, ranges, options.content_only)
    described = ((each, difference_of(each)) for each in found)
    shown = [(each, item) for each, item in described if not f"{item.path}/".startswith(after.own_paths)]
    if options.patch or options.stat:
        from vhs.history.diff.patch import with_patches

        patched = with_patches(first.frames, sides, parts, shown, options.patch, options.content_only)
        return Page(items=tuple(patched))
    return Page(
        items=tuple(sorted((item for _, item in shown), key=lambda item: paths.split_path(item.path)))
    )


def _ranges(sides: tuple[Side, Side], given: list[bytes], directory: bytes | None) -> list[KeyRange]:
    def holds(key: bytes) -> bool:
        return any(side.find(key) for side in sides)

    ranges: list[KeyRange] = []
    for names in chosen_paths(given, directory, holds):
        if not holds(paths.key_of(names)):
            raise NotFoundError(f"there is no {printable(b'/'.join(names))} on either side")
        ranges += paths.own_range(paths.key_of(names)), paths.descendants_range(names)
    return ranges if ranges and not all(side.file_name for side in sides) else [(b"", None)]
