import os

import pytest

from tests.support.trees import write_tree
from vhs import _core
from vhs.format.paths import children_range, descendants_range, key_of, own_range
from vhs.manifest.key_set import KeySet

_SAVED = 1


def own(*paths):
    return [own_range(key_of(path.split(b"/") if path else [])) for path in paths]


def walked(top, only):
    directory = os.open(top, os.O_RDONLY)
    try:
        walk = _core.Walk([(b"", directory, _core.TRUST_NEVER)], b"", b"", False, [], b"", only=only)
        while walk.step():
            pass
        return {path for path, _ in walk.notes(_SAVED)} - {b""}
    finally:
        os.close(directory)


@pytest.mark.parametrize(
    ("ranges", "expected"),
    [
        (own(b"a", b"a/b", b"a/missing"), {b"a", b"a/b"}),
        (own(b"a", b"a/x.log", b"a/y"), {b"a", b"a/y"}),
        ([*own(b"a"), children_range([b"a"])], {b"a", b"a/.vhsignore", b"a/b", b"a/y"}),
        ([*own(b"a", b"a/b"), descendants_range([b"a", b"b"])], {b"a", b"a/b", b"a/b/c"}),
        ([(key_of([b"b"]), key_of([b"e"]))], {b"d"}),
    ],
)
def test_only_some_keys_are_walked(source, ranges, expected):
    write_tree(source, dict.fromkeys(["a/b/c", "a/x.log", "a/y", "d", "e"], "") | {"a/.vhsignore": "*.log"})
    assert walked(source, KeySet([*own(b""), *ranges]).bounds) == expected


def test_bounds_must_be_sorted(source):
    with pytest.raises(ValueError, match="sorted"):
        walked(source, [b"b", b"a"])
