"""The course of a purge: survey, rewrite, and survey again until nothing is left."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from vhs.catalog.pins import describe_pin
from vhs.catalog.publish import ATTEMPTS
from vhs.context import Call
from vhs.errors import ConflictError, DamagedError, NotFoundError, UsageError, wrong_value
from vhs.format.paths import AnyPath, key_of, path_of, split_path
from vhs.history.purge.rewrite import Rewriter
from vhs.history.purge.survey import Search, Survey, Tainted
from vhs.results.history import Purged, Rewritten
from vhs.runtime.messages import some_of, warn


def purged_keys(paths: Iterable[AnyPath]) -> list[bytes]:
    keys = set()
    for path in paths:
        if not (key := key_of(split_path(path))):
            raise wrong_value(
                path, "the top directory cannot be purged; use `vhs forget` or `vhs name delete`"
            )
        keys.add(key)
    if not keys:
        raise UsageError("give at least one path")
    return sorted(keys)


def purge(call: Call, keys: Sequence[bytes], names: Collection[str], dry_run: bool) -> Purged:
    survey = Survey(call, search := Search(call, keys), names)
    survey.require_names(call)
    for key, refusal in search.behind_symlinks.items():
        if key not in search.found:
            raise refusal
        warn(f"in some snapshots: {refusal}")  # Refusing would let a sandbox stop a purge with a symlink.
    done = list(map(_foreseen, survey.work)) if dry_run else []
    other_links: set[bytes] = set()
    damaged: dict[str, DamagedError] = {}

    def left() -> list[Tainted]:
        return [] if dry_run else [each for each in survey.work if each.located.snapshot.id not in damaged]

    for _ in range(ATTEMPTS):
        if not (work := left()):
            break
        rewriter = Rewriter(call, keys, survey, other_links)
        call.phase("rewrite", "objects", lambda: (len(done), None))
        for tainted in work:
            call.check()
            try:
                done.extend(filter(None, [rewriter.rewrite(tainted)]))
            except NotFoundError:  # It has been forgotten since.
                pass
            except DamagedError as error:
                damaged[tainted.located.snapshot.id] = error
        survey = Survey(call, search, names)
    if damage := next(iter(damaged.values()), search.damage):
        raise DamagedError(f"{damage}; it may still have the paths, so forget it and purge again")
    if left():
        raise ConflictError(
            "saves keep bringing the paths back; remove or exclude them there, and purge again"
        )
    if missing := [path_of(key) for key in keys if key not in search.found]:
        warn(
            f"no snapshot{' of those names' if names else ''} has {some_of(missing)}; "
            "a path counts from a snapshot's top, and is no pattern"
        )
    if other_links:
        warn(
            f"other hard links keep the bytes that were purged: {some_of(sorted(map(path_of, other_links)))}"
        )
    return Purged(
        items=tuple(done),
        dry_run=dry_run,
        pins=tuple(map(describe_pin, survey.pins)),
        leases=tuple(sorted(survey.leases)),
        names=tuple(sorted(survey.other_names)),
    )


def _foreseen(tainted: Tainted) -> Rewritten:
    own = tainted.names[0] if tainted.stays else tainted.own
    return Rewritten(
        old_id=tainted.located.snapshot.id,
        id=None,
        name=(own and own.root.name) or None,
        names=tuple(sorted(seen.root.name for seen in tainted.names)),
    )
