"""A cached listing is believed only if it is one that a walk could have made."""

import os

import pytest

from tests.support.trees import write_tree
from vhs import _core


@pytest.mark.parametrize(("spelling", "is_used"), [(b"two", True), (b"one", False), (b"abc", False)])
def test_one_whose_names_repeat_or_are_out_of_order_is_not_used(source, spelling, is_used):
    top = os.open(write_tree(source, {"folder/one": "", "folder/two": ""}), os.O_RDONLY)

    def walked(nodes, names):
        walk = _core.Walk([(b"", top, _core.TRUST_LEASE)], nodes, names, True, [], b"")
        while walk.step():
            pass
        return walk

    try:
        nodes, names = map(bytes, walked(b"", b"").listing())
        assert walked(nodes, names.replace(b"two", spelling)).has_cache() == is_used
    finally:
        os.close(top)
