"""Each fuzz target on its seeds and a few blind changes to them, with the ordinary core."""

import importlib
import random
import sys
from unittest import mock

import pytest

from tests.fuzz.bench import Bench
from tests.fuzz.targets import TARGETS, survive


def mutated(choice, seed):
    at = choice.randrange(len(seed))
    new = choice.choice([b"", b"\0", b"\xff", b"\xff" * 9 + b"\1", choice.randbytes(1)])
    return seed[:at] + new + seed[at + choice.choice([1, 1, 1, len(new), len(seed)]) :]


@pytest.mark.parametrize("name", TARGETS)
def test_a_target_accepts_its_seeds_and_survives_changes_to_them(name, tmp_path):
    bench = Bench(tmp_path)
    with bench.repo:
        seeds, run = TARGETS[name](bench)
        for seed in seeds:
            run(seed)  # One that is refused would lead the fuzzer nowhere.
        choice = random.Random(0)
        for _ in range(30):
            survive(run, mutated(choice, choice.choice(seeds)))


def test_the_engine_finds_every_parser_and_fails_if_one_has_moved(monkeypatch):
    monkeypatch.setitem(sys.modules, "atheris", mock.Mock())  # Only `make fuzz` and `make sanitize` have it.
    engine = importlib.import_module("tests.fuzz.engine")
    assert "vhs.runtime.mount_table" in engine.parser_modules()
    with pytest.raises(SystemExit, match="no module matches vhs/moved/"):
        engine.parser_modules(["vhs/format/*.py", "vhs/moved/*.py"])
