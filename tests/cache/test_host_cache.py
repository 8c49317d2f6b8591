"""Whatever happens to the host's cache, only speed suffers."""

import os
import random
import shutil
import stat
from pathlib import Path

import pytest

import vhs
from tests.support.saves import assert_restores, at_phase, rewrite
from tests.support.trees import assert_same_tree, noise, write_tree
from vhs.cache.folder import CacheFolder


def flip_some(path):
    data = bytearray(path.read_bytes())
    # A segment's last bytes are checked when it is opened, which would hide the other flips.
    for at in random.Random(0).sample(range(max(0, len(data) - 16)), len(data) // 60):
        data[at] ^= 0x10
    path.write_bytes(data)


HARMS = {
    "emptied": lambda path: path.write_bytes(b""),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "halved": lambda path: os.truncate(path, path.stat().st_size // 2),
    "flipped": flip_some,
    "hollowed": lambda path: path.write_bytes(path.read_bytes()[-16:].rjust(path.stat().st_size, b"\0")),
    "deleted": os.unlink,
}


def cache_files():
    return [path for path in Path(os.environ["VHS_CACHE_DIR"]).rglob("*") if path.is_file()]


@pytest.fixture
def tree(source):
    return write_tree(source, {f"{n % 5}/{n}": noise(3000, n) for n in range(100)})


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize("which", ["every file", "segments"])
def test_damaged_files_are_rebuilt_silently(repo, tree, tmp_path, caplog, harm, which):
    repo.pack(tree, name="work")
    files = [
        path
        for path in cache_files()
        if which == "every file" or (path.parent.name == "index" and len(path.name) == 32)
    ]
    assert files
    for path in files:
        HARMS[harm](path)
    rewrite(tree / "0/0", b"edit")
    saved = repo.pack(tree, name="work", rehash=which == "segments")
    assert saved.bytes_stored < 20_000  # The parent's data is never stored again.
    assert_restores(repo, saved, tree)
    assert repo.pack(tree, name="work").bytes_read == 0
    assert caplog.messages == []


def test_damage_that_only_a_merge_meets_is_not_handed_down(repo, tree, tmp_path):
    repo.pack(tree, name="work")
    (segment,) = (path for path in cache_files() if path.parent.name == "index" and len(path.name) == 32)
    with vhs.Repository.open(repo.location, cache_dir=tmp_path / "other-cache") as other:
        other.pack(write_tree(tmp_path / "other", {str(n): str(n) for n in range(100)}), name="other")
    flip_some(segment)
    repo.restore("other", tmp_path / "target")
    assert repo.pack(tree, name="work", rehash=True).bytes_stored == 0


@pytest.mark.parametrize("phase", ["scan", "read", "commit", "compare", "write"])
def test_the_cache_may_vanish_during_a_call(repo, tree, tmp_path, phase):
    first = repo.pack(tree, name="work")
    repo.restore(first, tmp_path / "target")
    rewrite(tree / "0/0", b"edit")
    progress = at_phase(phase, lambda: shutil.rmtree(os.environ["VHS_CACHE_DIR"], ignore_errors=True))
    saved = repo.pack(tree, name="work", progress=progress)
    repo.restore(saved, tmp_path / "target", overwrite=True, progress=progress)
    assert_same_tree(tree, tmp_path / "target")


def test_without_a_usable_cache_the_parent_is_still_reused(repo, tree, tmp_path, caplog):
    repo.pack(tree, name="work")
    (tmp_path / "file").touch()
    with vhs.Repository.open(repo.location, cache_dir=tmp_path / "file/cache") as host:
        assert host.pack(tree, name="work").bytes_stored == 0
        host.restore("work", tmp_path / "target")
    assert_same_tree(tree, tmp_path / "target")
    assert len(caplog.messages) == 1 and "VHS_CACHE_DIR" in caplog.text


@pytest.mark.parametrize("limit", [0, 100_000])
def test_the_cache_keeps_to_its_size(tmp_path, limit):
    with vhs.Repository.open(tmp_path / "repo", create=True, cache_size=limit) as repo:
        for turn in range(12):
            tree = write_tree(tmp_path / str(turn), {str(n): f"{turn}-{n}" for n in range(100)})
            repo.pack(tree, name="work")
            assert sum(path.stat().st_size for path in cache_files()) <= limit + 16
        assert repo.pack(tree, name="work").bytes_stored == 0


def test_the_cache_is_private(repo, tree):
    repo.pack(tree)
    assert {stat.S_IMODE(path.stat().st_mode) for path in cache_files()} == {0o600}


def test_one_directory_may_be_saved_to_two_repositories(repo, tree, tmp_path):
    repo.pack(tree)
    with vhs.Repository.open(tmp_path / "second", create=True) as second:
        assert_restores(second, second.pack(tree), tree)


def test_a_scan_beside_a_write_does_not_lose_count_of_it(tmp_path, monkeypatch):
    limit = 400_000
    slow, quick = (CacheFolder(str(tmp_path / "cache"), limit) for _ in range(2))
    writev = os.writev

    def overtaken(file, parts):
        monkeypatch.setattr(os, "writev", writev)
        for number in range(5):
            quick.write(f"quick-{number}", [bytes(90_000)])
        return writev(file, parts)

    monkeypatch.setattr(os, "writev", overtaken)
    slow.write_many([(f"slow-{number}", [bytes(90_000)]) for number in range(3)])
    assert limit / 2 < sum(size for _, size, _ in slow.files()) <= limit
