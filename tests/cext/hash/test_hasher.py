"""The batched BLAKE3 equals the `blake3` package, at each vector width that this processor has."""

import random

import pytest
from blake3 import blake3

from vhs import _core

DATA = random.Random(0).randbytes(2 * _core.MAX_CHUNK)
WIDTHS = sorted({_core.Hasher(None, lanes).lanes() for lanes in (4, 8, 16)})


@pytest.fixture(params=[(lanes, key) for lanes in WIDTHS for key in (None, DATA[:32])], ids=lambda p: p[0])
def check(request):
    lanes, key = request.param

    def check(spans, data=DATA):
        expected = [blake3(data[start : start + length], key=key).digest() for start, length in spans]
        assert _core.Hasher(key, lanes).ids(data, spans) == b"".join(expected)

    return check


def test_every_length_up_to_five_leaves(check):
    check([(length % 67, length) for length in range(5 * 1024 + 2)])


def test_every_shape_of_tree(check):
    check([(3, leaves * 1024 - short) for leaves in range(1, 257) for short in (0, 1, 1023)])


def test_random_batches(check):
    dice = random.Random(1)
    for count in range(70):
        check([(dice.randrange(_core.MAX_CHUNK), int(2 ** dice.uniform(0, 18))) for _ in range(count)])


def test_more_small_chunks_than_a_group_holds(check):
    check([(start, 1025) for start in range(1500)] + [(start, 9) for start in range(3000)])


def test_a_chunk_that_ends_its_buffer(check):
    """Under a sanitizer, this shows that nothing past the end is read."""
    for length in (0, 1, 63, 64, 65, 1023, 1024, 1025):
        check([(0, length)], DATA[:length])


@pytest.mark.parametrize("span", [(0, _core.MAX_CHUNK + 1), (len(DATA), 1), (2**32 - 1, 2)])
def test_impossible_chunks_are_refused(span):
    with pytest.raises(ValueError, match="too long, or lies outside"):
        _core.Hasher(None).ids(DATA, [span])
