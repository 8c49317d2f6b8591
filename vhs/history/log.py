"""One page of snapshots, newest first."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import islice

from vhs.arguments.checks import whole_number
from vhs.catalog.markers import check_cursor, newest_first, position_of
from vhs.catalog.root_scan import BATCH
from vhs.catalog.syntax import check_name, check_tags
from vhs.context import Call
from vhs.results import Page, Snapshot
from vhs.snapshot.entries import describe


def list_snapshots(
    call: Call, name: str | None, tags: Mapping[str, str] | None, limit: int, cursor: str | None
) -> Page[Snapshot]:
    wanted = check_tags(tags).items()
    whole_number(limit, "the limit", 1, 1 << 31)
    check_cursor(cursor)
    batch = BATCH if wanted else min(limit + 1, BATCH)
    newest = newest_first(call, None if name is None else check_name(name), cursor, batch)
    # One more than is asked for says whether there is another page.
    found = list(islice((item for item in newest if wanted <= item.holder.root.tags.items()), limit + 1))
    return Page(
        items=tuple(describe(call.repo, located) for located in found[:limit]),
        cursor=position_of(found[limit - 1].snapshot) if len(found) > limit else None,
    )
