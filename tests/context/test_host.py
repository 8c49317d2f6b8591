"""Repositories that share a host, and whose errors a call raises."""

import errno
import os
import threading

import pytest

import vhs
from tests.support.trees import noise, write_tree
from vhs.cache.folder import CacheFolder
from vhs.context import Host
from vhs.context.own_paths import OwnPaths
from vhs.format.layout import PACKS
from vhs.store.local import LocalStore
from vhs.store.memory import MemoryStore


def cpu_threads():
    return {thread for thread in threading.enumerate() if thread.name == "vhs-cpu"}


def test_repositories_share_a_hosts_threads_until_the_last_is_closed(tmp_path, source):
    write_tree(source, {f"file-{n}": noise(300_000, n) for n in range(8)})
    others, host = cpu_threads(), Host(CacheFolder.configured(), threads=2)
    first, second = (vhs.Repository._unopened(tmp_path / name, True, host) for name in "ab")
    first.pack(source)
    saved = second.pack(source)
    shared = cpu_threads() - others
    assert 0 < len(shared) <= 2

    first.close()
    first.close()
    assert all(thread.is_alive() for thread in shared)
    assert second.cat(saved, "file-3") == noise(300_000, 3)
    second.close()
    assert not cpu_threads() - others


def test_a_repository_is_not_served_what_another_has_decoded(source):
    host, whole, emptied = Host(CacheFolder.configured()), MemoryStore(), MemoryStore()
    emptied.location = "another place"
    with vhs.Repository(whole, True, host) as first, vhs.Repository(emptied, False, host) as second:
        saved = first.pack(write_tree(source, {"file": "secret"}))
        assert first.cat(saved, "file") == b"secret"
        for item in whole.list(""):
            if not item.key.startswith(PACKS):
                emptied.put(item.key, [whole.read(item.key).data])
        with pytest.raises(vhs.DamagedError, match="missing"):
            second.cat(saved, "file")


@pytest.mark.parametrize("callback", ["progress", "on_source_read"])
def test_a_callback_gets_its_own_error_back(repo, source, callback):
    mine = OSError(errno.EIO, "mine")

    def fail(*_):
        raise mine

    with pytest.raises(OSError) as caught:
        repo.pack(source, **{callback: fail})
    assert caught.value is mine


def test_a_progress_callback_gets_its_error_back_from_either_side_of_a_copy(repo, source, tmp_path):
    saved = repo.pack(write_tree(source, {"file": "text"}))
    with pytest.raises(OSError) as caught:
        repo.copy(saved, to=tmp_path / "other", progress=lambda _: os.stat(tmp_path / "missing"))
    assert caught.type is FileNotFoundError


@pytest.mark.parametrize(("code", "kind"), [(errno.EIO, vhs.VhsError), (errno.ENOSPC, vhs.NoSpaceError)])
def test_a_system_call_that_fails_unforeseen_is_explained(repo, source, monkeypatch, code, kind):
    def fail(_):
        raise OSError(code, os.strerror(code), "some/path")

    monkeypatch.setattr(OwnPaths, "inodes", fail)
    with pytest.raises(kind, match=f"some/path: {os.strerror(code)}"):
        repo.pack(source)


def test_a_stalled_copy_leaves_the_budgets_to_other_calls(repo, source, tmp_path, monkeypatch):
    saved = repo.pack(write_tree(source, {"file": noise(1 << 20, 0)}))
    held, put = [], LocalStore.put

    def note_budget(store, key, parts):
        if key.startswith(PACKS):
            held.append(repo._host.uploads._held)
        put(store, key, parts)

    monkeypatch.setattr(LocalStore, "put", note_budget)
    repo.copy(saved, to=tmp_path / "other")
    assert held == [0]
