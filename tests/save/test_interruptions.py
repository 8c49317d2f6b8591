"""Saves that are killed or run out of room."""

import itertools
import os

import pytest

import vhs
from benchmarks.compare import fingerprint
from tests.support import file_systems
from tests.support.children import KILLED, die, in_child
from tests.support.saves import assert_restores
from tests.support.trees import noise, write_tree


def save_until(step, location, source):
    """Die just before the `step`th call that changes a name on disk or makes something durable."""
    calls = itertools.count()

    def counted(function):
        def call(*args, **kwargs):
            if next(calls) == step:
                die()
            return function(*args, **kwargs)

        return call

    for name in ("fsync", "fdatasync", "rename", "replace", "link", "unlink", "mkdir", "writev", "pwrite"):
        setattr(os, name, counted(getattr(os, name)))
    with vhs.Repository.open(location, create=True) as repo:
        return repo.pack(source, name="work").id


def test_a_save_killed_at_any_step_needs_no_repair(repo, source):
    write_tree(source, {"kept": noise(100_000)})
    repo.pack(source, name="work")
    for step in itertools.count():
        before = fingerprint(source)
        current = repo.show("work")
        write_tree(source, {"edited": noise(1000, step)})
        outcome = in_child(lambda step=step: save_until(step, repo.location, source))
        assert_restores(repo, "work", before if repo.show("work").id == current.id else source)
        assert repo.cat(repo.pack(source, name="work"), "edited") == noise(1000, step)
        if outcome != KILLED:
            break
    assert step > 10
    repo.verify(read_data=True)


def test_a_first_save_killed_at_any_step_needs_no_repair(tmp_path, source):
    write_tree(source, {"file": "x"})
    for step in itertools.count(0, 2):
        location = tmp_path / f"repo-{step}"
        outcome = in_child(lambda step=step, location=location: save_until(step, location, source))
        with vhs.Repository.open(location, create=True) as repo:
            assert repo.cat(repo.pack(source, name="work"), "file") == b"x"
            repo.verify(read_data=True)
        if outcome != KILLED:
            break
    assert step > 10


@pytest.mark.parametrize("mount", [file_systems.ext4, lambda folder: file_systems.tmpfs(folder, "32m")])
def test_a_full_repository_fails_clearly_and_keeps_what_it_has(tmp_path, source, cli, mount):
    write_tree(source, {"small": noise(100_000)})
    before = fingerprint(source)
    with mount(tmp_path / "small") as top, vhs.Repository.open(top / "repo", create=True) as repo:
        repo.pack(source, name="work")
        write_tree(source, {"large": noise(40 << 20)})
        with pytest.raises(vhs.NoSpaceError):
            repo.pack(source, name="work")
        error = cli("pack", source, "--name", "work", "--repo", top / "repo", status=1).stderr
        assert error.count("\n") == 1 and str(top) in error
        assert_restores(repo, "work", before)
        assert repo.verify(read_data=True).snapshots == 1


def test_a_full_cache_only_costs_speed(tmp_path, source):
    write_tree(source, {f"{n}": noise(100, n) for n in range(2000)})
    with (
        file_systems.tmpfs(tmp_path / "tiny", "32k") as cache,
        vhs.Repository.open(tmp_path / "repo", create=True, cache_dir=cache) as repo,
    ):
        repo.pack(source, name="work")
        write_tree(source, {"7": "edited"})
        saved = repo.pack(source, name="work")
        assert saved.bytes_stored < 100_000
        assert_restores(repo, saved, source)
