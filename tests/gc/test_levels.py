"""Data that is moved into new frames stays as well compressed as it was saved."""

import random

import pytest

import vhs
from tests.support.trees import assert_same_tree, noise, write_tree
from vhs.format import frames


def prose(size, seed):
    """Text that higher levels make much smaller."""
    chance = random.Random(0)
    words = [chance.randbytes(3).hex().encode() for _ in range(30)]
    phrases = [b" ".join(chance.choices(words, k=8)) for _ in range(200)]
    return b" ".join(random.Random(seed).choices(phrases, k=size // 50))[:size]


def stored(repo):
    return sum(item.size for item in repo._store.list("packs/"))


@pytest.mark.parametrize("mover", ["gc", "copy"])
@pytest.mark.parametrize("kept", [2, 7], ids=["gathered", "in a frame of its own"])
def test_what_is_left_of_a_frame_keeps_its_level(repo, source, tmp_path, mover, kept):
    write_tree(source, {str(number): prose(60_000, number) for number in range(8)})
    first = repo.pack(source, name="work", level=12)
    for number in range(kept, 8):
        (source / str(number)).unlink()
    repo.pack(source, name="work", level=12)
    repo.forget(first)
    with (
        vhs.Repository.open(tmp_path / "fresh", create=True) as fresh,
        vhs.Repository.open(tmp_path / "far", create=True) as far,
    ):
        fresh.pack(source, level=12)
        if mover == "gc":
            assert repo.gc(thorough=True).packs_compacted
        else:
            repo.copy("work", to=far)
        moved = repo if mover == "gc" else far
        assert stored(moved) < stored(fresh) * 1.03
        moved.restore("work", tmp_path / "out")
    assert_same_tree(source, tmp_path / "out")


def test_a_quick_level_is_not_taken_for_a_slow_one():
    text = prose(300_000, 1)
    for plain, level in (text, 0), (text, 1), (b"short" * 9, 1), (noise(9000), 19):
        assert frames.matching_level(plain, len(frames.compress(plain, level))) == frames.DEFAULT_LEVEL
    assert frames.DEFAULT_LEVEL < frames.matching_level(text, len(frames.compress(text, 6))) <= 6
