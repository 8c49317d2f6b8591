"""vhs's own folders and key file are never saved, wiped or shown as a difference."""

import os
import shutil
from contextlib import ExitStack

import pytest

import vhs
from benchmarks.compare import fingerprint
from tests.support import file_systems
from tests.support.keys import write_key
from tests.support.saves import assert_restores, paths_in
from tests.support.trees import assert_same_tree, write_tree

WRITES = {"mounts/one/upper/notes": "unsaved"}


@pytest.fixture
def home(tmp_path):
    return write_tree(tmp_path / "home", {"profile": "one"})


@pytest.fixture(params=["directly", "by a symlink", "by a bind mount"])
def alias(request, tmp_path):
    """A function that gives a path that leads to a folder."""
    with ExitStack() as stack:

        def make(folder):
            other = tmp_path / f"alias-of-{folder.name}"
            if request.param == "by a symlink":
                other.symlink_to(folder)
            elif request.param == "by a bind mount":
                stack.enter_context(file_systems.mounted(other, "--bind", folder))
            return other if other.exists() else folder

        yield make


def test_all_four_inside_a_tree(home, alias, monkeypatch):
    way = alias(home)
    monkeypatch.setenv("VHS_STATE_DIR", str(way / "state"))
    write_tree(home / "state", WRITES)
    write_key(home / "key")
    with vhs.Repository.open(
        way / "repo", create=True, cache_dir=way / "cache", key_file=way / "key"
    ) as repo:
        saved = repo.pack(home)
        assert paths_in(repo, saved) == ["profile"]
        state = fingerprint(write_tree(home / "state", {"mounts/two/upper/notes": "later"}))
        assert not repo.diff(saved, home)
        write_tree(home, {"extra": ""})
        assert repo.restore(saved, home, overwrite=True).removed == 1
    assert sorted(os.listdir(home)) == ["cache", "key", "profile", "repo", "state"]
    assert_same_tree(state, home / "state")


@pytest.mark.parametrize("own", ["repo", "repo/packs", "cache", "state", "state/mounts"])
def test_none_is_a_target(home, source, alias, monkeypatch, own):
    monkeypatch.setenv("VHS_STATE_DIR", str(write_tree(home / "state", WRITES)))
    with vhs.Repository.open(home / "repo", create=True, cache_dir=home / "cache") as repo:
        saved, target = repo.pack(source), alias(home / own)
        before = sorted(home.rglob("*"))
        with pytest.raises(vhs.UsageError, match="restore somewhere else"):
            repo.restore(saved, target, overwrite=True)
        assert sorted(home.rglob("*")) == before


def test_the_users_own_folders_may_lie_in_the_state_folder(repo, home, tmp_path, monkeypatch):
    monkeypatch.setenv("VHS_STATE_DIR", str(write_tree(tmp_path / "state", WRITES)))
    repo.restore(repo.pack(home), tmp_path / "state/boxes/one")
    assert_restores(repo, repo.pack(tmp_path / "state/boxes/one"), home)


def test_neither_a_restore_nor_an_export_replaces_the_key_or_the_config(home):
    write_key(key := home / "key")
    with vhs.Repository.open(home / "repo", create=True, key_file=key) as repo:
        saved = repo.pack(home)
        with pytest.raises(vhs.TargetError, match="key file"):
            repo.restore(saved, key, overwrite=True)
        for own in (key, home / "repo/config"):
            with pytest.raises(vhs.UsageError, match="own files"):
                repo.export(saved, own)
    with vhs.Repository.open(home / "repo", key_file=key) as repo:
        assert repo.cat(saved, "profile") == b"one"


@pytest.mark.parametrize("chosen", [None, "local/state/mounts/one"])
def test_a_state_folder_in_an_older_snapshot_is_left_out(repo, home, alias, monkeypatch, caplog, chosen):
    state = write_tree(home / "local/state", WRITES)
    write_tree(home, {"local/before": "x", "local/then/after": "x"})
    os.link(state / "mounts/one/upper/notes", home / "link")
    saved = repo.pack(home)
    (home / "link").unlink()
    monkeypatch.setenv("VHS_STATE_DIR", str(state))
    before = fingerprint(write_tree(state, {"mounts/one/upper/notes": "newer", "mounts/two": ""}))
    shutil.rmtree(home / "local/then")
    repo.restore(saved, alias(home), overwrite=True, path=chosen)
    assert "did not restore" in caplog.text
    assert_same_tree(before, state)
    if not chosen:
        assert (home / "link").read_text() == "unsaved"
        assert not repo.diff(saved, home, content_only=True)
        kept = ["link", "local", "local/before", "local/then", "local/then/after", "profile"]
        assert paths_in(repo, repo.pack(home, parent=saved)) == kept
        shutil.rmtree(state)
        assert not repo.diff(saved, home, content_only=True)


def test_a_rollback_keeps_the_symlinks_that_lead_to_them(home, source, tmp_path, monkeypatch):
    disk = write_tree(tmp_path / "disk", {"state/mounts/one": ""})
    write_key(disk / "key")
    links = {"[1] ": disk, "data": "[1] ", "key": disk / "key", "state": disk / "state"}
    for name, to in (links | {"other": disk}).items():
        (home / name).symlink_to(to)
    monkeypatch.setenv("VHS_STATE_DIR", str(home / "state"))
    with vhs.Repository.open(home / "data/repo", create=True, key_file=home / "key") as repo:
        repo.restore(repo.pack(source), home, overwrite=True)
    assert sorted(os.listdir(home)) == sorted(links)


def test_a_rollback_from_a_bundle_keeps_the_usual_repository(cli, home, tmp_path):
    usual = {"VHS_REPO": str(home / "repo")}
    cli("pack", home, "--name", "home", env=usual)
    cli("export", "home", tmp_path / "home.vhs", env=usual)
    cli("restore", tmp_path / "home.vhs", home, "--overwrite", env=usual)
    assert cli("cat", "home", "profile", env=usual).stdout == "one"


def test_a_rollback_that_cannot_place_the_usual_repository_says_why(repo, home, tmp_path, monkeypatch):
    saved = repo.pack(home)
    vhs.Repository.open(home / "usual", create=True).close()
    (gone := tmp_path / "gone").mkdir()
    monkeypatch.setenv("VHS_REPO", "../home/usual")
    monkeypatch.chdir(gone)
    gone.rmdir()
    with pytest.raises(vhs.TargetError, match="cannot examine the working directory, to restore to"):
        repo.restore(saved, home, overwrite=True)
    assert (home / "usual" / "config").exists()
