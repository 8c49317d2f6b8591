"""The course of a restore: find the snapshot, choose its entries, and start again if gc moves them."""

from __future__ import annotations

import os
from contextlib import suppress

from vhs.catalog.refs import Located, read_through_moves, relocate, resolve
from vhs.catalog.roots import recent_control
from vhs.catalog.syntax import short
from vhs.context import Call
from vhs.errors import DamagedError, UsageError
from vhs.format.paths import split_path
from vhs.restore.destination import check_target
from vhs.restore.own_paths import keep_patterns, without_state
from vhs.restore.selection import chosen_paths, select
from vhs.restore.stages import RestoreOptions, Stages, nothing_done
from vhs.results import Restored
from vhs.runtime.messages import printable, some_of
from vhs.snapshot.entries import manifest_of


def restore(call: Call, ref: str, options: RestoreOptions) -> Restored:
    call.check()
    if options.salvage:
        return _salvage(call, ref, options)
    stamp = 0
    with suppress(DamagedError):  # Only the host index needs it.
        stamp = recent_control(call.repo).epoch
    located = resolve(call.repo, ref)
    overwrite = options.overwrite
    in_use = overwrite and os.path.isdir(options.target)
    if in_use:
        options = options.replace(keep=options.keep + b"\n" + keep_patterns(call.repo, options.target))

    def attempt(located: Located) -> Restored:
        nonlocal overwrite
        is_file = bool(located.snapshot.file_name)
        exists = check_target(call.repo, options.target, is_file, overwrite)
        overwrite = True  # A second attempt finds what the first has written.
        manifest = manifest_of(call, located)
        chosen = chosen_paths(options.paths, options.target, lambda key: manifest.find(key) is not None)
        selected, partial = select(manifest, located, chosen)
        wanted = selected if is_file else without_state(selected, options.target)
        stages = Stages(call, located, options, wanted, partial, stamp if wanted is selected else None)
        return stages.run(exists, in_use)

    try:
        return read_through_moves(call.repo, located, attempt)
    except DamagedError as error:
        raise DamagedError(f"{error}, and --salvage restores the rest to a new target") from error


def _salvage(call: Call, ref: str, options: RestoreOptions) -> Restored:
    from vhs.restore.salvage import SUFFIX, Salvage

    if options.overwrite:
        raise UsageError(
            "--salvage cannot go with --overwrite, since the target may hold the only good copy of "
            "what is lost; choose a missing or empty target"
        )
    located = resolve(call.repo, ref)
    is_file = bool(located.snapshot.file_name)
    check_target(call.repo, options.target, is_file, overwrite=False)
    chosen = list(map(split_path, options.paths))
    found = Salvage(call, located, chosen)
    while found.missing and (moved := relocate(call.repo, located)):  # What gc has moved is not lost.
        located, found = moved, Salvage(call, moved, chosen)

    missing = tuple(found.missing)
    if is_file and missing and missing[0].kept_as:
        options = options.replace(target=options.target.rstrip(b"/") + SUFFIX)
        missing = (missing[0].replace(kept_as=os.fsdecode(os.path.basename(options.target))),)
    exists = check_target(call.repo, options.target, is_file, overwrite=False)
    writer = Stages(call, located, options, found.table, [b""] if is_file else [], None)
    if is_file and len(found.table) < 2:
        done = nothing_done(located.snapshot.id, options.target)
    else:
        done = writer.run(exists)
    if not missing:
        return done
    error = DamagedError(
        f"snapshot {short(done.id)} is damaged, so {printable(done.target)} "
        f"{'would lack' if options.dry_run else 'lacks'} all or part of "
        f"{some_of(list(dict.fromkeys(item.path for item in missing)))}"
    )
    error.restored = done.replace(missing=missing)
    raise error
