"""Orders of events that are too rare for the state machine, or that break promises other than invariant 1."""

from contextlib import closing, suppress
from itertools import count

import pytest

import vhs
from tests.catalog.model.scheduling import Stop
from tests.catalog.model.world import World, tree_of
from vhs.format import layout

SECRET = tree_of("e")["e"]


@pytest.fixture
def no_fencing(monkeypatch):
    """Keep gc from fencing: a paused actor stands for a slow one, which it would not take for dead."""
    monkeypatch.setattr("vhs.gc.stalled_writers.find_stalled", lambda *_: set())


def due_for_compaction():
    """One mostly dead pack, in which the last snapshot but one has the secret and the last has not."""
    world = World()
    for files in "abcdef", "de", "d":
        world.run(0, 0, "pack", files)
    world.run(0, 0, "forget", 2)
    return closing(world)


def has_secret(world):
    store = world.stores[0]
    return any(SECRET in store.read(key).data for key in store.keys(layout.PACKS))


def erased(world):
    with suppress(vhs.ConflictError):
        return bool(world.run(2, 0, "gc", "0s", True))
    return False


@pytest.mark.usefixtures("no_fencing")
@pytest.mark.parametrize("call", ["put packs/", "swap snapshots/", "delete writers/"])
def test_thorough_does_not_succeed_while_another_collector_has_a_copy(call):
    for step in count(1):
        with due_for_compaction() as world:
            other = world.start(1, 0, "gc").advance(Stop(call, step))
            if other.done:
                break
            world.run(0, 0, "forget", 1)
            if not erased(world):
                other.advance()
                assert erased(world)
            assert not has_secret(world)
            other.advance()
            assert not has_secret(world)
            world.check()


@pytest.mark.usefixtures("no_fencing")
@pytest.mark.parametrize("stop", [Stop("list packs/"), Stop("put packs/"), Stop("swap snapshots/")], ids=str)
def test_thorough_erases_the_copy_of_a_collector_that_overtakes_it(stop):
    with due_for_compaction() as world:
        other = world.start(1, 0, "gc").advance(Stop("put packs/"))
        world.run(0, 0, "forget", 1)
        thorough = world.start(2, 0, "gc", "0s", True).advance(stop)
        other.advance()
        assert thorough.advance().error is None
        assert not has_secret(world)
        world.check()


def test_a_collector_that_thorough_took_for_dead_does_not_bring_erased_bytes_back():
    with closing(World()) as world:
        for files in "abcde", "fghi", "e", "f":
            world.run(0, 0, "pack", files)
        for number in 2, 3:
            world.run(0, 0, "forget", number)
        # It has put the secret in one pack with the file of a snapshot that the erasure need not touch.
        other = world.start(1, 0, "gc").advance(Stop("put packs/"))
        world.run(0, 0, "forget", 1)
        assert erased(world)
        other.advance()
        assert not has_secret(world)
        world.check()


def test_compaction_takes_effect_after_the_run_has_trimmed_its_own_doomed_list():
    with due_for_compaction() as world, pytest.MonkeyPatch.context() as patch:
        patch.setattr("vhs.gc.sweep._REMEMBERED_PACKS", 0)
        world.run(0, 0, "pack", "x")
        world.run(0, 0, "forget", 0)
        assert world.run(1, 0, "gc").packs_compacted
        world.check()


def test_deleting_a_missing_name_does_not_empty_the_history_of_one_that_is_made_meanwhile():
    with closing(World()) as world:
        deletion = world.start(0, 0, "delete", "one").advance(Stop("list log/"))
        world.run(1, 0, "acquire", "one")
        saved = world.run(1, 0, "pack", "abc", "one")
        assert isinstance(deletion.advance().error, vhs.ConflictError)
        assert [snapshot.id for snapshot in world.repository(1, 0).list(name="one")] == [saved]


def test_thorough_deletes_the_paths_that_a_mount_of_a_name_read():
    with closing(World()) as world:
        world.run(0, 0, "pack", "de", "one")
        world.stores[0].put(layout.PREFETCH + layout.name_key("one"), [b"e"])
        world.run(0, 0, "pack", "d", "one")
        world.run(0, 0, "forget", 1)
        world.run(0, 0, "gc")
        assert world.stores[0].keys(layout.PREFETCH)
        assert erased(world)
        assert not world.stores[0].keys(layout.PREFETCH)
