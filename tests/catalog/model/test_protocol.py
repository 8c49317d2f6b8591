"""Invariant 1 under any interleaving: nothing acknowledged is lost, whatever is paused, killed or unheard."""

import os

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tests.catalog.model.scheduling import Stop
from tests.catalog.model.world import HOSTS, LossError, World
from vhs.catalog.commit import Commit
from vhs.gc import sweep

EXAMPLES = int(os.environ.get("VHS_MODEL_EXAMPLES", "40"))
SEED = int(os.environ.get("VHS_MODEL_SEED", "1"))
WEEK = 7 * 24 * 3600

hosts = st.sampled_from(range(HOSTS))
names = st.sampled_from(["one", "two", "three"])
numbers = st.sampled_from(range(3))
refs = names | numbers
trees = st.sampled_from(["abc", "a", "ab", "cd", "bde"])
packs = st.tuples(st.just("pack"), trees, st.none() | names, st.sampled_from([None, None, None, "1d"]))
gcs = st.tuples(st.just("gc"), st.sampled_from(["0s", "1h"]), st.sampled_from([False, False, True]))
others = st.one_of(
    st.tuples(st.sampled_from(["fork", "move", "adopt", "configure"]), refs, names),
    st.tuples(st.sampled_from(["delete", "acquire", "release"]), names),
    st.tuples(st.sampled_from(["copy", "restore"]), refs),
    st.tuples(st.just("pull"), st.sampled_from(["abc", "cd"]), st.none() | names),
    st.tuples(st.just("edit"), refs, trees, st.none() | names),
)
histories = st.one_of(
    st.tuples(st.just("graft"), refs, refs, st.none() | names),
    st.tuples(
        st.just("merge"), st.tuples(refs, refs, refs), st.none() | names, st.sampled_from(["merge", "rebase"])
    ),
    st.tuples(st.just("purge"), st.sampled_from("abd")),
)
forgets = st.tuples(st.just("forget"), numbers)
# Any call can be stopped at, but those that the protocol turns on are likelier.
decisive_calls = [
    "swap gc",
    "read gc",
    "swap snapshots/",
    "swap names/",
    "list",
    "delete",
    "put",
    "read packs/",
]
stops = st.one_of(
    st.none(),
    st.builds(Stop, st.sampled_from(decisive_calls), st.sampled_from([1, 2, 3])),
    st.builds(Stop, st.just(""), st.sampled_from(range(1, 40))),
)


class Machine(RuleBasedStateMachine):
    world = None

    def build(self, **kind):
        """Build a world with garbage that host 0 remembers, which is what makes gc dangerous."""
        self.world = World(**kind)
        self.world.run(0, 0, "pack", "abc")
        self.world.run(0, 0, "forget", 0)

    def resume(self, which, stop, fate=None):
        self.world.actors[which % len(self.world.actors)].advance(stop, fate)

    @invariant()
    def nothing_is_lost(self):
        self.world.check()

    def teardown(self):
        if self.world:
            self.world.close()


class Fleet(Machine):
    @initialize(
        remote=st.booleans(), conditional=st.booleans(), forgetful=st.booleans(), small_packs=st.booleans()
    )
    def begin(self, remote, conditional, forgetful, small_packs):
        self.build(
            remote=remote, conditional_delete=conditional, forgetful=forgetful, small_packs=small_packs
        )
        self.world.run(1, 0, "pack", "bde", "one")

    # One rule for every kind of call, since Hypothesis leaves some rules out of each run.
    @rule(
        host=hosts,
        where=st.sampled_from([0, 0, 0, 1]),
        call=st.sampled_from(
            [packs, packs, gcs, gcs, forgets, histories, histories, others, others, others]
        ).flatmap(lambda s: s),
        stop=stops,
    )
    def start(self, host, where, call, stop):
        self.world.start(host, where, *call).advance(stop)

    @precondition(lambda self: self.world and self.world.actors)
    @rule(which=numbers, stop=stops, fate=st.sampled_from([None, None, None, "lose", "lose", "fail", "kill"]))
    def go_on(self, which, stop, fate):
        self.resume(which, stop, fate)

    @rule(host=hosts, seconds=st.sampled_from([0, 600, WEEK, -WEEK]), which=numbers)
    def jump_a_clock(self, host, seconds, which):
        self.world.clocks[host] = seconds
        if self.world.actors:
            self.resume(which, None)


class Race(Machine):
    """Just one save and two collectors, paused only before swaps, so that a rare order is met in seconds."""

    @initialize(stalls=st.booleans())
    def begin(self, stalls):
        self.build()
        for host in (1, 2):
            self.world.start(host, 0, "gc", "1h").advance(Stop("swap gc"))
        self.save = self.world.start(0, 0, "pack", "abc").advance(Stop("swap snapshots/"))
        self.stalls = stalls

    @rule(which=numbers)
    def step(self, which):
        actors = self.world.actors
        if actors:
            actor = actors[which % len(actors)]
            actor.advance(Stop("swap") if self.stalls or actor is not self.save else None)


def explore(machine, examples, steps, phases=(Phase.generate, Phase.shrink)):
    run_state_machine_as_test(
        seed(SEED)(type(machine.__name__, (machine,), {})),
        settings=settings(
            max_examples=examples,
            stateful_step_count=steps,
            phases=phases,
            deadline=None,
            database=None,
            report_multiple_bugs=False,
            suppress_health_check=list(HealthCheck),
        ),
    )


def test_a_fleet_loses_nothing():
    explore(Fleet, EXAMPLES, steps=40)


def test_saves_that_race_collectors_lose_nothing():
    explore(Race, 2 * EXAMPLES, steps=12)


@pytest.mark.parametrize(
    ("owner", "check", "stand_in"),
    [
        pytest.param(Commit, "_check_not_doomed", lambda *_: None, id="W3"),
        pytest.param(Commit, "_rescue", lambda *_: True, id="W4"),
        pytest.param(sweep, "_is_my_turn", lambda *_: True, id="G4"),
    ],
)
def test_without_a_check_the_machine_finds_a_loss(monkeypatch, owner, check, stand_in):
    monkeypatch.setattr(owner, check, stand_in)
    with pytest.raises(LossError):
        explore(Race, 3000, steps=12, phases=[Phase.generate])
