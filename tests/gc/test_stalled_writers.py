"""gc with no grace, beside writers that are slow and writers that are dead."""

import signal
import subprocess
import sys
import threading

import pytest

from tests.support.packs import objects
from tests.support.trees import assert_same_tree, noise, write_tree

MIB = 1 << 20
_KILLED_SAVE = """
import os, sys, vhs
with vhs.Repository.open(sys.argv[1]) as repo:
    repo.pack(sys.argv[2], name="a", on_source_read=lambda: os.kill(os.getpid(), 9))
"""


@pytest.fixture
def large(source):
    return write_tree(source, {"f": noise(20 * MIB)})


def test_a_slow_save_shows_that_it_is_alive(repo, large, tmp_path, monkeypatch):
    monkeypatch.setattr("vhs.catalog.reservation.HEARTBEAT_SECONDS", 0.05)
    collected = []

    def collect_meanwhile():
        for _ in range(200):  # Its first full pack may still be on its way.
            if not objects(repo, "writers/"):
                threading.Event().wait(0.05)
        collected.append(repo.gc(grace=0))

    repo.pack(large, name="a", on_source_read=collect_meanwhile)
    assert [(done.writers_cleared, done.packs_deleted) for done in collected] == [(0, 0)]
    assert objects(repo, "writers/") == {}
    repo.restore("a", tmp_path / "out")
    assert_same_tree(large, tmp_path / "out")


def test_all_that_a_killed_save_left_goes_once_past_the_grace(repo, large, tmp_path, monkeypatch):
    monkeypatch.setattr("vhs.gc.stalled_writers.STALL_SECONDS", 0.3)
    killed = subprocess.run([sys.executable, "-c", _KILLED_SAVE, repo.location, large])
    assert killed.returncode == -signal.SIGKILL
    temporary = write_tree(tmp_path / "repo", {"packs/.tmp-cut-short": b"x"}) / "packs/.tmp-cut-short"
    left = objects(repo)
    assert repo.gc().writers_cleared == 0
    assert objects(repo) == left and temporary.exists()
    assert repo.gc(grace=0).writers_cleared == 1
    assert objects(repo).keys() == {"config", "gc"} and not temporary.exists()
