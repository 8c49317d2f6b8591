"""The restore of images by reflink from the host cache."""

import os
import shutil

import pytest

import vhs
from tests.support.file_systems import xfs
from tests.support.trees import assert_same_tree, noise

MIB, PAGE = 1 << 20, 4096
DATA, SIZE = 4 * MIB, 120 * MIB


@pytest.fixture(scope="module")
def disk(tmp_path_factory):
    with xfs(tmp_path_factory.mktemp("reflinks") / "disk") as directory:
        yield directory


@pytest.fixture
def host(disk, monkeypatch):
    """A folder on XFS, which has the cache too."""
    (disk / "host").mkdir()
    monkeypatch.setenv("VHS_CACHE_DIR", str(disk / "host/cache"))
    yield disk / "host"
    shutil.rmtree(disk / "host")


def write(path, writes, size=SIZE):
    with open(path, "r+b" if path.exists() else "wb") as file:
        for offset, data in writes.items():
            file.seek(offset)
            file.write(data)
        file.truncate(size)
    return path


@pytest.fixture
def image(source):
    return write(source / "image", {0: noise(DATA - MIB), 100 * MIB: noise(MIB, 1)})


def cached(host):
    return list((host / "cache").glob("*/*/images/*"))


def restored(repo, image, target):
    """Save and restore, and return how much had to be written."""
    result = repo.restore(repo.pack(image), target)
    assert_same_tree(image, target)
    return result.bytes_written


def test_a_child_is_the_base_plus_its_changed_chunks(host, repo, image):
    assert restored(repo, image, host / "base") == DATA
    write(host / "base", {0: b"a sandbox writes to its disk"})
    assert restored(repo, image, host / "again") == 0
    write(image, {MIB: bytes(PAGE), 2 * MIB: bytes(MIB // 2), 50 * MIB: b"new"}, size=101 * MIB - 1000)
    assert restored(repo, image, host / "child") == 2 * (64 << 10)
    with open(host / "child", "rb") as file:
        assert os.lseek(file.fileno(), 2 * MIB, os.SEEK_HOLE) == 2 * MIB
    assert len(cached(host)) == 1


def test_a_sparse_diff_over_a_cached_part(host, repo, image, tmp_path):
    repo.restore(repo.pack(parts={"memory": image}, name="vm"), host / "first")
    writes = {page * PAGE: noise(PAGE, page) for page in range(3, 700, 7)} | {PAGE: bytes(PAGE)}
    repo.pack(sparse_diffs={"memory": write(tmp_path / "diff", writes)}, name="vm")
    assert repo.restore("vm", host / "second").bytes_written == (len(writes) - 1) * PAGE
    with open(write(image, writes), "rb") as expected, open(host / "second/memory", "rb") as actual:
        assert actual.read(DATA) == expected.read(DATA)


DAMAGE = {
    "a byte": lambda path: write(path, {MIB + 5: b"!"}),
    "data in a hole": lambda path: write(path, {70 * MIB: b"!", (SIZE) - 1: b"!"}),
    "zeroed": lambda path: write(path, {0: bytes(DATA)}),
    "cut short": lambda path: os.truncate(path, MIB + 5),
    "emptied": lambda path: os.truncate(path, 0),
    "longer": lambda path: write(path, {SIZE: b"!"}, size=2 * SIZE),
    "deleted": lambda path: shutil.rmtree(path.parents[3]),
    "a FIFO": lambda path: (path.unlink(), os.mkfifo(path)),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_costs_only_speed_and_not_for_long(host, repo, image, damage):
    restored(repo, image, host / "base")
    DAMAGE[damage](*cached(host))
    restored(repo, image, host / "second")
    assert restored(repo, image, host / "third") <= 64 << 10


def test_damage_between_the_check_and_the_clone(host, repo, image):
    restored(repo, image, host / "base")
    (base,) = cached(host)

    def damage(progress):
        if progress.phase == "write" and not (host / "second").exists():
            write(base, {0: b"late", 70 * MIB: b"late"})

    assert repo.restore(repo.pack(image), host / "second", progress=damage).bytes_written == DATA
    assert_same_tree(image, host / "second")


def test_the_cache_stays_bounded(host, source, tmp_path):
    with vhs.Repository.open(tmp_path / "repo", create=True, cache_size=11 * MIB) as repo:
        for seed in range(4):
            restored(repo, write(source / "image", {0: noise(DATA, seed)}), host / f"image{seed}")
        assert len(cached(host)) == 2
        assert restored(repo, source / "image", host / "again") == 0


def test_another_file_system_takes_the_normal_path(host, repo, image, tmp_path):
    assert restored(repo, image, tmp_path / "first") == DATA
    assert not cached(host)
    restored(repo, image, host / "base")
    assert restored(repo, image, tmp_path / "second") == DATA


def test_an_encrypted_repository_caches_no_image(host, encrypted, repo, image):
    restored(repo, image, host / "base")
    assert not cached(host)
