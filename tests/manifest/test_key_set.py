import random

import pytest

from vhs.manifest.key_set import KeySet

KEYS = [b"", *(bytes([letter]) for letter in range(8))]


@pytest.mark.parametrize("seed", range(5))
def test_it_agrees_with_a_plain_set(seed):
    chooser = random.Random(seed)

    def some():
        ranges = [(chooser.choice(KEYS), chooser.choice([*KEYS, None])) for _ in range(chooser.randrange(5))]
        held = {
            key for key in KEYS for start, stop in ranges if start <= key and (stop is None or key < stop)
        }
        return KeySet(ranges), held

    for _ in range(200):
        (a, in_a), (b, in_b) = some(), some()
        for keys, held in [(a, in_a), (~a, set(KEYS) - in_a), (a | b, in_a | in_b), (a & b, in_a & in_b)]:
            assert {key for key in KEYS if key in keys} == held
            assert keys.bounds == sorted(set(keys.bounds)) == KeySet(keys).bounds
