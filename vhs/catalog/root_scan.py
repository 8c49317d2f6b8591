"""Scans of many roots, a batch at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice

from vhs.catalog.roots import StoredRoot, read_root
from vhs.context import Call
from vhs.errors import DamagedError
from vhs.runtime.messages import warn

BATCH = 128


def list_roots(call: Call, prefixes: Sequence[str]) -> list[str]:
    """List the key of every root that exists throughout the call, for a caller that may miss none."""
    # Some file systems leave a file out of a listing during which it is replaced, so they are asked twice.
    asked = [*prefixes] * (1 if call.repo.store.remote else 2)
    listings = call.map_io(lambda prefix: [item.key for item in call.repo.store.list(prefix)], asked)
    return sorted({key for listing in listings for key in listing})


def read_roots(
    call: Call, prefix: str, *, after: str = "", batch: int = BATCH, skip_damaged: bool = False
) -> Iterator[StoredRoot]:
    """Yield the roots whose keys start with `prefix`, tombstones too. Not for threads of the I/O pool."""
    keys = (item.key for item in call.repo.store.list(prefix, after))

    def read(key: str) -> StoredRoot | None:
        try:
            return read_root(call.repo, key)
        except DamagedError as error:
            if not skip_damaged:
                raise
            warn(f"{error}, so it is passed over; run `vhs verify`")
            return None

    while page := list(islice(keys, batch)):
        call.check()
        yield from filter(None, call.map_reads(read, page))
