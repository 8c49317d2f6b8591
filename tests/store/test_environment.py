"""Once a store has borrowed an environment, `os.environ` is a stand-in. Other code must not notice."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from vhs.store.environment import environment_to_borrow, seeing


@pytest.fixture
def borrowed(monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ)  # So that it is put back.
    monkeypatch.setenv("AWS_PROFILE", "own")
    return environment_to_borrow({"AWS_PROFILE": "borrowed"})


def test_the_stand_in_has_every_method_of_the_real_one(borrowed):
    assert set(dir(type(os.environb))) <= set(dir(os.environ))


def test_its_operators_give_what_a_dicts_do(borrowed):
    own, other = dict(os.environ), {"AWS_PROFILE": "other", "NEW": "1"}
    assert os.environ | other == own | other
    assert other | os.environ == other | own
    environ = os.environ
    environ |= {"AWS_PROFILE": "changed"}
    assert os.environb[b"AWS_PROFILE"] == b"changed"
    assert "'AWS_PROFILE': 'changed'" in repr(os.environ)


def test_only_the_thread_that_borrows_sees_the_settings(borrowed):
    with seeing(borrowed), ThreadPoolExecutor(1) as pool:
        assert (os.environ | {})["AWS_PROFILE"] == "borrowed"
        assert pool.submit(os.getenv, "AWS_PROFILE").result() == "own"
