"""What is done for one mount does not depend on how many others there are."""

import os
import subprocess
from contextlib import contextmanager

import pytest

from tests.support.file_systems import tmpfs
from tests.support.mounts import bound
from tests.support.trees import write_tree
from vhs import _core
from vhs.mount import system
from vhs.mount.service.client import Service
from vhs.mount.state.places import mounts_folder
from vhs.runtime import mount_table


@pytest.fixture
def first(mounts, repo, source):
    repo.pack(write_tree(source, {"file": "old", "inner place/file": "old"}), name="work")
    return mounts("work", writable=True)


@pytest.fixture
def new_kernel(first):
    os.stat(first)
    if not _core.stat_mount(_core.unique_mount_id_at(os.fsencode(first))):
        pytest.skip("this kernel cannot describe one mount")


@contextmanager
def old_kernel():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_core, "stat_mount", lambda _: None)
        yield


@pytest.fixture
def long_reads(monkeypatch):
    """Each reading of the mount table, and each listing of all mounts' folders."""
    seen = []

    def count(module, name, wanted):
        real = getattr(module, name)

        def counting(path):
            seen.extend([path] * (path == wanted()))
            return real(path)

        monkeypatch.setattr(module, name, counting)

    count(mount_table, "read_whole", lambda: b"/proc/self/mountinfo")
    count(os, "listdir", mounts_folder)
    return seen


def test_a_siblings_life_reads_neither_all_mounts_nor_all_folders(mounts, repo, new_kernel, long_reads):
    for _ in range(5):  # A mount by any other process may send a lookup to the table.
        long_reads.clear()
        shown = write_tree(mounts("work", writable=True), {"file": "new"})
        repo.pack(shown)
        repo.unmount(shown)
        if not long_reads:
            break
    assert not long_reads


def test_the_list_does_not_read_the_table_for_each_mount(mounts, repo, first, long_reads):
    for _ in range(5):
        mounts("work", writable=True)
    long_reads.clear()
    with old_kernel():
        assert [mount.state for mount in repo.mounts()] == ["running"] * 6
    assert len(long_reads) <= 3


def test_a_server_is_offered_a_local_repository_once(mounts, repo, first, monkeypatch):
    offers, hold = [], Service.hold

    def counting(service, key, *rest, **more):
        offers.append(key.startswith("access-"))
        return hold(service, key, *rest, **more)

    monkeypatch.setattr(Service, "hold", counting)
    mounts("work", writable=True)
    assert sum(offers) == 0
    server = repo.host_restart().pid
    mounts("work", writable=True)
    assert (sum(offers), mounts.last.pid) == (1, server)


def test_a_mount_is_saved_and_unmounted_on_an_old_kernel(mounts, repo, first):
    with old_kernel():
        shown = write_tree(mounts("work", writable=True), {"file": "new"})
        mounts.save_and_compare(shown)
        repo.unmount(shown)
    assert [mount.directory for mount in repo.mounts()] == [str(first)]


def answers_about(path):
    file = os.open(path, os.O_PATH)
    try:
        return mount_table.visible_mount(os.fsencode(path)), mount_table.mount_of(file)
    finally:
        os.close(file)


def test_the_table_gives_the_same_answers(mounts, first, new_kernel, tmp_path):
    inner, read_only = first / "inner place", mounts("work")
    with (
        tmpfs(inner),
        tmpfs(inner / "deeper, \\ still"),
        tmpfs(covered := tmp_path / "covered"),
        bound(first / "inner place/deeper, \\ still", covered),
    ):
        subprocess.run(["mount", "-o", "remount,sync", inner], check=True)
        paths = [first, first / "file", inner, inner / "deeper, \\ still", covered, read_only, tmp_path]

        def answers():
            return [*map(answers_about, paths), system.mounts_inside(str(first))]

        new = answers()
        with old_kernel():
            assert answers() == new
    assert new[-1] == ["inner place", "inner place/deeper, \\ still"]


def test_asking_does_not_wait_for_a_server(mounts, first, tmp_path):
    (silent := tmp_path / "silent").mkdir()
    device = system.mount_fuse("silent", str(silent), ["default_permissions"], read_only=True)
    try:
        assert system.source_at(str(silent)) == "silent"
        assert system.source_at(f"{silent}/never looked up") is None
        assert system.mounts_inside(str(silent)) == []
    finally:
        os.close(device)
