"""The course of a restore: find the snapshot, choose its entries, and start again if gc moves them."""

from __future__ import annotations

import os
import stat
from contextlib import suppress
from typing import TYPE_CHECKING

from vhs.arguments.host_paths import unless_absent
from vhs.catalog.refs import resolve
from vhs.catalog.roots import recent_control
from vhs.catalog.syntax import short
from vhs.context import Call
from vhs.errors import DamagedError, UsageError
from vhs.format.paths import key_of, own_range, split_path
from vhs.manifest.cursor import Cursor
from vhs.restore.baseline import Baseline, FindBaseline
from vhs.restore.destination import check_target, examining
from vhs.restore.own_paths import keep_patterns, without_state
from vhs.restore.selection import chosen_paths, select
from vhs.restore.stages import RestoreOptions, Stages, nothing_done
from vhs.results import Restored
from vhs.runtime.messages import printable, some_of
from vhs.snapshot.reader import Reader

if TYPE_CHECKING:
    from vhs.restore.region import Region


def restore(call: Call, ref: str, options: RestoreOptions, find_baseline: FindBaseline) -> Restored:
    call.check()
    if options.salvage:
        return _salvage(call, ref, options)
    stamp = 0
    with suppress(DamagedError):  # Only the host index needs it.
        stamp = recent_control(call.repo).epoch
    reader = Reader(call, resolve(call.repo, ref))
    overwrite = options.overwrite
    with examining(options.target):
        status = unless_absent(os.stat, options.target) if overwrite else None
        if in_use := bool(status and stat.S_ISDIR(status.st_mode)):
            own = keep_patterns(call.repo.own, options.target)
            options = options.replace(keep=options.keep + b"\n" + own)

    def attempt(cursor: Cursor) -> Restored:
        nonlocal overwrite
        is_file = bool(reader.snapshot.file_name)
        exists = check_target(call.repo.own, options.target, is_file, overwrite)
        overwrite = True  # A second attempt finds what the first has written.
        chosen = chosen_paths(options.paths, options.target, lambda key: cursor.find(key) is not None)
        # Asked in each attempt, since an earlier one has changed the target.
        baseline = find_baseline(call, options.target) if exists and not options.rehash else None
        region = _region(baseline, reader, options, chosen) if baseline else None
        selected, partial = select(reader, chosen, region.keys if region else None)
        wanted = selected if is_file else without_state(selected, options.target)
        stages = Stages(
            call, reader.snapshot, options, wanted, partial, stamp if wanted is selected else None, region
        )
        return stages.run(exists, in_use)

    try:
        return reader.read(attempt)
    except DamagedError as error:
        raise DamagedError(f"{error}, and --salvage restores the rest to a new target") from error


def _region(
    baseline: Baseline, reader: Reader, options: RestoreOptions, chosen: list[list[bytes]]
) -> Region | None:
    from vhs.restore.region import region_of, region_of_image

    if reader.snapshot.file_name:
        return region_of_image(baseline, reader, os.path.basename(options.target))
    return region_of(baseline, reader, options.idmap, [own_range(key_of(names)) for names in chosen])


def _salvage(call: Call, ref: str, options: RestoreOptions) -> Restored:
    from vhs.restore.salvage import SUFFIX, Salvage

    if options.overwrite:
        raise UsageError(
            "--salvage cannot go with --overwrite, since the target may hold the only good copy of "
            "what is lost; choose a missing or empty target"
        )
    reader = Reader(call, resolve(call.repo, ref))
    is_file = bool(reader.snapshot.file_name)
    check_target(call.repo.own, options.target, is_file, overwrite=False)
    chosen = list(map(split_path, options.paths))
    found = Salvage(reader, chosen)
    while found.missing and reader.follow():  # What gc has moved is not lost.
        found = Salvage(reader, chosen)

    missing = tuple(found.missing)
    if is_file and missing and missing[0].kept_as:
        options = options.replace(target=options.target.rstrip(b"/") + SUFFIX)
        missing = (missing[0].replace(kept_as=os.fsdecode(os.path.basename(options.target))),)
    exists = check_target(call.repo.own, options.target, is_file, overwrite=False)
    stages = Stages(call, reader.snapshot, options, found.table, [b""] if is_file else [], None)
    if is_file and len(found.table) < 2:
        done = nothing_done(reader.snapshot.id, options.target)
    else:
        done = stages.run(exists)
    if not missing:
        return done
    error = DamagedError(
        f"snapshot {short(done.id)} is damaged, so {printable(done.target)} "
        f"{'would lack' if options.dry_run else 'lacks'} all or part of "
        f"{some_of(list(dict.fromkeys(item.path for item in missing)))}"
    )
    error.restored = done.replace(missing=missing)
    raise error
