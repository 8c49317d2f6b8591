"""A forgotten snapshot that changes hands while gc runs keeps its ID and its place in the tree."""

from contextlib import closing
from itertools import count

import pytest

import vhs
from tests.catalog.model.scheduling import Stop
from tests.catalog.model.world import World
from vhs.catalog import refs


def prepared():
    """A line of three snapshots. The second is forgotten, and `held` is at the third, which is too."""
    world = World()
    line = [world.run(0, 0, "pack", "a", "old") for _ in range(3)]
    world.run(0, 0, "pack", "a", "elsewhere")
    repository = world.repository(0, 0)
    repository.name_set("held", line[2])
    repository.name_set("old", line[0])
    for snapshot in line[1:]:
        world.run(0, 0, "forget", 3 - line.index(snapshot))
    return world, line


def assert_in_its_place(world, line):
    repository = world.repository(2, 0)
    assert repository.show(line[2]).id == line[2]
    assert [(item.id, item.name) for item in repository.tree(line[2])] == [(saved, "old") for saved in line]


@pytest.mark.parametrize("heir", ["early", "elsewhere", "late"])
def test_a_name_takes_over_at_any_step_of_a_gc(heir):
    for step in count(1):
        world, line = prepared()
        with closing(world):
            gc = world.start(1, 0, "gc").advance(Stop("", step))
            if gc.done:
                break
            world.run(0, 0, "move", "held", heir)
            world.run(0, 0, "move", "old", "held")
            assert gc.advance().error is None
            assert_in_its_place(world, line)
    assert step > 10


def test_a_name_that_is_on_its_way_counts():
    world, line = prepared()
    with closing(world):
        move = world.start(0, 0, "move", "held", "heir").advance(Stop("swap names/", 2))
        world.run(1, 0, "move", "old", "held")
        world.run(1, 0, "gc", "1h")
        assert move.advance().error is None
        assert_in_its_place(world, line)


def test_an_id_finds_what_a_name_holds_though_the_stub_has_gone():
    world, line = prepared()
    with closing(world):
        move = world.start(0, 0, "move", "held", "heir").advance(Stop("swap names/"))
        world.run(1, 0, "move", "old", "held")
        world.run(1, 0, "gc")
        assert move.advance().error is None
        repository = world.repository(2, 0)
        assert repository.show(line[2]).id == repository.show(line[2][:8]).id == line[2]
        assert repository.forget(line[2])[0].names == ("heir",)


def test_gc_puts_back_a_stub_that_it_dropped_too_early(monkeypatch):
    monkeypatch.setattr(refs, "BATCH", 0)  # As if `heir` came after many other names.
    world, line = prepared()
    with closing(world):
        move = world.start(0, 0, "move", "held", "heir").advance(Stop("swap names/"))
        world.run(1, 0, "move", "old", "held")
        world.run(1, 0, "gc")
        assert move.advance().error is None
        world.run(1, 0, "gc")
        assert world.repository(2, 0).show(line[2]).id == line[2]


def test_an_unknown_id_does_not_cost_a_read_of_every_name(repo, source, monkeypatch):
    repo.fork(repo.pack(source), [f"agent-{number}" for number in range(refs.BATCH + 20)])
    read, keys = repo._store.read, []
    monkeypatch.setattr(repo._store, "read", lambda key: keys.append(key) or read(key))
    with pytest.raises(vhs.NotFoundError):
        repo.show("abcdef")
    assert len(keys) <= refs.BATCH
