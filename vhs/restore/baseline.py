"""What a mount says of itself, so that a restore or a diff need not look at all of it."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from vhs.cache.stats import IdRanges
from vhs.catalog.refs import Located
from vhs.context import Call
from vhs.manifest.key_set import KeySet
from vhs.value import Value


class Written(NamedTuple):
    """An image's length now, and the half-open ranges of bytes outside of which it has not changed."""

    size: int
    ranges: Sequence[tuple[int, int]]


class Baseline(Value):
    """A snapshot that a mount shows exactly, with its IDs shifted by `idmap`, but at the keys given."""

    located: Located
    idmap: IdRanges
    changed: KeySet = KeySet()  # Anything may be there.
    touched: KeySet = KeySet()  # The metadata may differ, and the data as far as `written` says.
    written: Mapping[bytes, Written] = {}


FindBaseline = Callable[[Call, bytes], Baseline | None]  # Given the path of a mount, or of one of its images.
