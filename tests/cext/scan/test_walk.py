"""The parallel walk and its comparison with the stat cache, against `os.lstat`."""

import os
import random
import stat

import pytest

import vhs
from tests.support.needs import need
from tests.support.trees import write_tree
from vhs import _core
from vhs.cache.stats import trust_of


@pytest.fixture
def tree(source):
    choice = random.Random(0)
    folders = [source]
    for number in range(5000):
        path = choice.choice(folders) / f"{choice.choice(['a', 'a.', 'B', 'é'])}{number}"
        if number % 10 == 0:
            path.mkdir()
            folders.append(path)
        elif number % 10 == 1:
            path.symlink_to(source)
        else:
            path.write_bytes(b"x" * (number % 3))
    return source


def reference(top):
    return {
        os.path.relpath(path := f"{folder}/{name}", top): os.lstat(path)
        for folder, folders, files in os.walk(top)
        for name in folders + files
    }


@pytest.mark.parametrize("threads", [1, 7])
def test_every_entry_is_found_once_with_its_stat(tree, tmp_path, threads):
    with vhs.Repository.open(tmp_path / "repo", create=True, threads=threads) as repo:
        entries = repo.ls(repo.pack(tree), recursive=True)
    assert sorted((e.path, e.mode, e.mtime_ns, e.size) for e in entries) == sorted(
        (path, stat.S_IMODE(s.st_mode), s.st_mtime_ns, 0 if stat.S_ISDIR(s.st_mode) else s.st_size)
        for path, s in reference(tree).items()
    )


def test_exactly_the_changed_files_are_read(repo, source):
    top = os.open(source, os.O_RDONLY)
    need(trust_of(top), "a file system whose ctime can be trusted")
    os.close(top)
    write_tree(source, {f"{n % 4}/{n}": bytes([1]) * 2**n for n in range(16)})
    repo.pack(source)
    for seed in range(4):
        changed = random.Random(seed).sample(range(16), seed)
        write_tree(source, {f"{n % 4}/{n}": bytes([2 + seed]) * 2**n for n in changed})
        assert repo.pack(source).bytes_read == sum(2**n for n in changed)


@pytest.fixture
def walked(source):
    """Walks `source` with a cached listing."""
    top = os.open(source, os.O_RDONLY)

    def run(nodes, names):
        walk = _core.Walk([(b"", top, _core.TRUST_LEASE)], nodes, names, True, [], b"")
        while walk.step():
            pass
        return walk

    yield run
    os.close(top)


def test_a_mangled_cached_listing_is_refused_or_harmless(source, walked):
    write_tree(source, {f"{n % 3}/{n % 2}/{n}": "x" for n in range(12)})
    choice = random.Random(0)
    listing = [bytes(part) for part in walked(b"", b"").listing()]
    assert walked(*listing).has_cache()
    refused = 0
    for _ in range(1500):
        parts = [bytearray(part) for part in listing]
        part = choice.choice([parts[0], parts[0], parts[1]])
        part[choice.randrange(len(part))] = choice.choice([0, 1, 47, 255])
        walk = walked(*map(bytes, parts))
        refused += not walk.has_cache()
        assert walk.has_cache() or walk.count() == 22
    assert refused > 100


@pytest.mark.parametrize(("spelling", "is_used"), [(b"two", True), (b"one", False), (b"abc", False)])
def test_a_cached_listing_whose_names_repeat_or_are_unsorted_is_not_used(source, walked, spelling, is_used):
    write_tree(source, {"folder/one": "", "folder/two": ""})
    nodes, names = map(bytes, walked(b"", b"").listing())
    assert walked(nodes, names.replace(b"two", spelling)).has_cache() == is_used
