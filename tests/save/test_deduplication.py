"""What is never stored twice."""

import os
import random
import shutil

import pytest

from tests.support.saves import assert_restores, cold, manifest_root
from tests.support.trees import noise, write_tree

DATA = noise(3 << 20)
LITTLE = 20_000


def test_within_a_save(repo, source):
    write_tree(
        source, {f"large-{n}": DATA for n in range(6)} | {f"small-{n}": DATA[:50_000] for n in range(200)}
    )
    saved = repo.pack(write_tree(source, {"zeros": bytes(9 << 20)}))
    assert saved.bytes_stored < len(DATA) + 50_000 + LITTLE * 2
    assert_restores(repo, saved, source)


@pytest.mark.parametrize("relation", [{"name": "first"}, {"parent": "first"}, {"base": ["other", "first"]}])
def test_against_relatives_on_a_cold_host(repo, source, tmp_path, relation):
    repo.pack(source, name="other")
    repo.pack(write_tree(source, {"file": DATA, "not-merged": "x"}), name="first")
    moved = write_tree(tmp_path / "elsewhere", {"renamed": DATA})
    with cold(repo) as host:
        saved = host.pack(moved, **relation)
    assert saved.bytes_stored < LITTLE
    assert (saved.parent is None) == ("base" in relation)
    assert_restores(repo, saved, moved)


@pytest.mark.parametrize("seen_by", ["pack", "restore"])
def test_against_what_the_host_has_seen(repo, source, tmp_path, seen_by):
    first = repo.pack(write_tree(source, {"file": DATA}))
    with cold(repo) as other:
        other.restore(first, tmp_path / "target")
        host = repo if seen_by == "pack" else other
        for number in range(12):  # So that segments are merged.
            host.pack(write_tree(tmp_path / f"between-{number}", {"file": noise(200_000, number + 1)}))
        assert host.pack(write_tree(tmp_path / "unrelated", {"copy": DATA})).bytes_stored < LITTLE


def test_a_large_save_on_a_cold_host_learns_from_the_newest(repo, source):
    repo.pack(write_tree(source, {"file": noise(17 << 20)}))
    with cold(repo) as host:
        assert host.pack(source).bytes_stored < LITTLE


def test_an_insertion_costs_a_chunk_or_two(repo, source):
    repo.pack(write_tree(source, {"file": DATA}))
    assert (
        repo.pack(write_tree(source, {"file": DATA[:999_999] + b"new" + DATA[999_999:]})).bytes_stored
        < 300_000
    )


def test_the_first_save_after_a_restore_reads_only_what_changed(repo, source, tmp_path):
    write_tree(source, {f"{n % 9}/{n}": noise(100, n) for n in range(3000)})
    os.link(source / "0/0", source / "link")
    first = repo.pack(source, name="work")
    with cold(repo) as host:
        host.restore(first, tmp_path / "target")
        saved = host.pack(write_tree(tmp_path / "target", {"4/4": "edited"}), name="work")
    assert saved.bytes_read == 6 and saved.bytes_stored < first.bytes_stored / 8
    assert_restores(repo, saved, tmp_path / "target")


def test_a_repository_that_was_put_back_from_a_copy_is_not_trusted_to_have_later_data(repo, source, tmp_path):
    shutil.copytree(repo.location, tmp_path / "backup")
    repo.pack(write_tree(source, {"file": DATA}), name="work")
    shutil.rmtree(repo.location)
    shutil.copytree(tmp_path / "backup", repo.location)
    with type(repo).open(repo.location) as reopened:
        assert_restores(reopened, reopened.pack(source, name="work"), source)


def test_pages_that_are_cut_for_their_size_do_not_depend_on_history(repo, source):
    choice = random.Random(0)
    for _ in range(12):
        for number in choice.sample(range(400), 3 if os.listdir(source) else 300):
            link = source / f"{number:03}"
            link.unlink() if link.is_symlink() else link.symlink_to("t" * 4000)
        saved = repo.pack(source, name="work")
        with cold(repo) as host:
            assert manifest_root(host, host.pack(source)).content_id == manifest_root(repo, saved).content_id
    assert_restores(repo, saved, source)
