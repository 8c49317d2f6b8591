"""One call stopped at each of its steps in turn, while others run to their end."""

from contextlib import closing
from itertools import count

import pytest

import vhs
from tests.catalog.model.scheduling import Stop
from tests.catalog.model.world import World

WEEK = 7 * 24 * 3600
CALLS = [("pack", "abc", "one"), ("fork", "one", "two"), ("adopt", "one", "two"), ("gc",)]


def prepared(**kind):
    """Garbage that host 0 remembers, and a name whose snapshot lies in a mostly dead pack."""
    world = World(**kind)
    world.run(0, 0, "pack", "abc")
    world.run(0, 0, "forget", 0)
    world.run(1, 0, "pack", "def", "one")
    world.run(1, 0, "pack", "d", "one")
    world.run(1, 0, "forget", 1)
    return closing(world)


@pytest.mark.parametrize("call", CALLS, ids=lambda call: call[0])
def test_a_call_that_is_stopped_for_a_week_at_any_step_still_succeeds(call):
    for step in count(1):
        with prepared() as world:
            stopped = world.start(0, 0, *call).advance(Stop("", step))
            if stopped.done:
                break
            world.clocks = [WEEK] * 3
            world.run(1, 0, "gc", "1h")
            world.run(2, 0, "pack", "abce", "three")
            world.check()
            assert stopped.advance().error is None
            world.check()
    assert step > 5


@pytest.mark.parametrize(
    "rival", [[("forget", 0), ("gc",)], [("purge", "a"), ("gc",)]], ids=["forget", "purge"]
)
def test_a_pull_is_whole_though_the_earlier_one_goes_at_any_step(rival):
    for step in count(1):
        with closing(World()) as world:
            world.run(1, 0, "pull", "abc")
            pull = world.start(0, 0, "pull", "abc", "one").advance(Stop("", step))
            if pull.done:
                break
            for call in rival:
                world.run(2, 0, *call)
            assert pull.advance().error is None
            world.check()
    assert step > 5


@pytest.mark.parametrize("call", [*CALLS, ("copy", "one"), ("pull", "abc", "two")], ids=lambda call: call[0])
def test_gc_clears_all_that_a_call_left_when_it_was_killed_at_any_step(call):
    for step in count(1):
        with prepared(small_packs=call[0] != "gc") as world:
            killed = world.start(0, 0, *call).advance(Stop("", step))
            if killed.done:
                break
            killed.advance(fate="kill")
            world.check()
            where = int(call[0] == "copy")
            repository = world.repository(1, where)
            repository.gc(grace=0)
            for name in repository.name_list():
                repository.name_delete(name.name)
            for snapshot in repository.list():
                repository.forget(snapshot)
            repository.gc(grace=0)
            assert sorted(world.stores[where].keys("")) == ["config", "gc"], step
    assert step > 5


@pytest.mark.parametrize("small_packs", [False, True], ids=["small save", "long save"])
def test_a_save_succeeds_though_gc_runs_between_every_two_of_its_steps(small_packs, monkeypatch):
    with prepared(small_packs=small_packs) as world:
        # A writer whose every step is taken in its turn cannot show the signs of life that gc watches for.
        monkeypatch.setattr("vhs.gc.stalled_writers.find_stalled", lambda *_: set())
        save = world.start(0, 0, "pack", "abcx", "one")
        while not save.advance(Stop("")).done:
            world.run(1, 0, "gc")
        assert save.error is None
        world.check()


def test_thorough_says_so_when_a_running_save_keeps_forgotten_bytes(monkeypatch):
    with prepared() as world:
        monkeypatch.setattr("vhs.gc.stalled_writers.find_stalled", lambda *_: set())
        save = world.start(0, 0, "pack", "d", "one").advance(Stop("swap snapshots/", 2))
        with pytest.raises(vhs.ConflictError, match="running save"):
            world.run(1, 0, "gc", "0s", True)
        save.advance()
        world.run(1, 0, "gc", "0s", True)
        world.check()
