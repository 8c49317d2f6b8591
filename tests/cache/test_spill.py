"""Large tables go to the cache of their own repository, and to memory if that is full."""

import os

import pytest

import vhs
from tests.support import file_systems
from tests.support.mounts import open_files
from tests.support.saves import assert_restores, at_phase
from tests.support.trees import assert_same_tree, noise, write_tree
from vhs import _core
from vhs.format.records import Record
from vhs.runtime.job import Job, Tasks


def spill_folders():
    """Make a table that is large enough to spill, and say where unlinked files are open meanwhile."""
    table = _core.Table()
    for number in range(9000):
        table.append(Record(key=b"\0%04d" % number, mode=0o120777, target=b"x" * 4000), [])
    folders = map(os.path.dirname, open_files("self").values())
    return {os.path.basename(os.path.dirname(folder)) for folder in folders if folder.endswith("-cache/v1")}


def test_each_repository_spills_into_its_own_cache(tmp_path, source):
    def opened(name):
        return vhs.Repository.open(tmp_path / name, create=True, cache_dir=tmp_path / f"{name}-cache")

    seen = []
    with opened("first") as first, opened("second") as second:
        second.pack(source)
        first.pack(source, progress=at_phase("scan", lambda: seen.append(spill_folders())))
        with first._call() as call, Tasks(Job()) as tasks:
            second.list()
            seen.append(spill_folders())
            on_the_pool = tasks.start(call.host.cpu, spill_folders)
    assert [*seen, on_the_pool.value] == [{"first-cache"}] * 3
    assert spill_folders() == set()


@pytest.mark.parametrize("limit", ["size=256k", "nr_inodes=40"])
@pytest.mark.parametrize("used_before", [False, True])
def test_a_full_cache_disk_stops_nothing(tmp_path, source, limit, used_before):
    write_tree(source, {f"{n % 5}/{n}": noise(n * 50, n) for n in range(200)})
    with (
        file_systems.mounted(tmp_path / "disk", "-t", "tmpfs", "-o", limit, "tmpfs") as disk,
        vhs.Repository.open(tmp_path / "repo", create=True, cache_dir=disk / "cache") as repo,
    ):
        if used_before:
            repo.pack(source, name="work")
        with pytest.raises(OSError, match="No space"):
            write_tree(disk, {str(n): bytes(4096) for n in range(100)})
        _core.configure_spill(os.fsencode(disk), 300)
        try:
            for turn in range(2):
                saved = repo.pack(write_tree(source, {"turn": noise(9000, turn)}), name="work")
                repo.restore(saved, tmp_path / "target", overwrite=True)
        finally:
            _core.configure_spill(b"", 0)
        assert_same_tree(source, tmp_path / "target")
        assert_restores(repo, saved, source)
