"""The format's limits on totals. Writers apply them as readers do, so whatever is saved can be read.

Limits on single fields stand beside their coding. docs/guarantees.md lists them all.
"""

from __future__ import annotations

from collections.abc import Sequence
from operator import attrgetter

from vhs.errors import DamagedError, SourceError, UnsupportedError
from vhs.format.pages import MAX_LEVEL, PageRef

MAX_ENTRIES = 1 << 26
MAX_PAGES = 1 << 19  # Of one level.
MAX_PACKS = 1 << 18
MAX_LEAF = 4 << 20
MAX_LEAF_BYTES = 4 << 30  # A page that is listed twice counts twice, so this bounds the decoded manifest.
MAX_INTERIOR_BYTES = 256 << 20  # Of one level.
# A page's length includes its placement, which a copy or gc may make longer.
READERS_HEADROOM = 4

# With the limits on tags, on exclusions and on packs, this keeps every root within MAX_OBJECT.
MAX_INTENDED_PACKS = 1 << 21
MAX_ITEMS = 1 << 16  # Intents, tags or doomed lists. Writers keep far fewer.
MAX_OBJECT = 60 << 20  # A root or the `gc` object.


def _excess(refs: Sequence[PageRef], level: int, headroom: int) -> str | None:
    most_bytes = (MAX_INTERIOR_BYTES if level else MAX_LEAF_BYTES) * headroom
    if sum(map(attrgetter("entries"), refs)) > MAX_ENTRIES:
        return f"over {MAX_ENTRIES:,} entries"
    if len(refs) > MAX_PAGES:
        return f"over {MAX_PAGES:,} manifest pages"
    if sum(map(attrgetter("length"), refs)) > most_bytes:
        return f"over {most_bytes:,} bytes of manifest pages"
    if level > MAX_LEVEL:
        return f"over {MAX_LEVEL} levels of manifest pages"
    return None


def too_large_to_save(excess: str) -> SourceError:
    return SourceError(f"the snapshot would have {excess}, which is the limit; save it in several parts")


def check_pages_to_save(refs: Sequence[PageRef], level: int) -> None:
    """Refuse to save a manifest if `refs`, all the pages of one level, pass a limit."""
    if excess := _excess(refs, level, 1):
        raise too_large_to_save(excess)


def check_pages_to_read(refs: Sequence[PageRef], level: int) -> None:
    """Refuse a level of pages that passes a limit, by what their parents say, so before any is read."""
    if excess := _excess(refs, level, READERS_HEADROOM):
        raise DamagedError(f"its manifest is malformed: it has {excess}, which is the limit")


def check_object(data: bytes, what: str) -> bytes:
    if len(data) > MAX_OBJECT:
        raise UnsupportedError(f"{what} would take over {MAX_OBJECT:,} bytes, so it was left as it is")
    return data
