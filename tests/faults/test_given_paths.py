"""Faults at the paths that a command is given, which the sweeps leave alone or sample too thinly."""

import errno
import itertools
import os
from functools import partial
from pathlib import Path

import pytest

import vhs
from benchmarks.compare import fingerprint
from tests.support.archives import member, tar_of
from tests.support.keys import write_key
from tests.support.trees import assert_same_tree, write_tree
from vhs.store.local import LocalStore


def fail_stats_of(path, monkeypatch):
    def failing(real):
        def examine(*arguments, **options):
            if os.path.samestat(status := real(*arguments, **options), before):
                raise OSError(errno.EIO, os.strerror(errno.EIO))
            return status

        return examine

    before = os.stat(path)
    monkeypatch.setattr(os, "stat", failing(os.stat))
    monkeypatch.setattr(os, "fstat", failing(os.fstat))


def test_an_archive_that_cannot_be_examined_is_named(repo, tmp_path, monkeypatch):
    archive = write_tree(tmp_path, {"a.tar": tar_of(member("file"))}) / "a.tar"
    fail_stats_of(archive, monkeypatch)
    with pytest.raises(vhs.SourceError, match=r"a\.tar: Input/output error"):
        repo.import_(archive)


def test_a_folder_that_cannot_be_examined_is_not_taken_for_a_file(repo, source, tmp_path, monkeypatch):
    saved = repo.pack(write_tree(source, {"file": "saved"}))
    (folder := tmp_path / "folder").mkdir()
    fail_stats_of(folder, monkeypatch)
    with pytest.raises(vhs.StoreUnavailableError, match="Input/output error"):
        LocalStore(folder).prepare()
    with pytest.raises(vhs.TargetError, match="Input/output error"):  # It may be the repository.
        repo.restore(saved, folder / "target")


def errors_of_each_failing_stat(call, monkeypatch):
    """Make a call once for each of its stats, which then fails. Yield the error of each, or None."""
    for number in itertools.count():
        calls = itertools.count()

        def failing(real, path, *, number=number, calls=calls, **options):
            if next(calls) == number:
                raise OSError(errno.EIO, os.strerror(errno.EIO), path)
            return real(path, **options)

        raised = None
        with monkeypatch.context() as patch:
            for name in ("stat", "lstat"):
                patch.setattr(os, name, partial(failing, getattr(os, name)))
            try:
                call()
            except (vhs.VhsError, OSError) as error:  # One that is raised here is not taken for vhs's own.
                raised = error
        yield raised
        if next(calls) <= number:
            return


def test_no_failing_stat_lets_a_rollback_remove_vhss_own_files(source, monkeypatch):
    own = {"cache_dir": source / "cache", "key_file": write_key(source / "key")}
    with vhs.Repository.open(source / "repo", create=True, **own) as repo:
        saved = repo.pack(write_tree(source, {"file": "saved"}))
        write_tree(source, {"cache/marker": "", "usual/config": ""})
        (source / "link").symlink_to("usual")
        monkeypatch.setenv("VHS_REPO", str(source / "link"))
        kept, errors = ("repo/config", "cache/marker", "key", "link/config"), []
        roll_back = partial(repo.restore, saved, source, overwrite=True)
        for error in errors_of_each_failing_stat(roll_back, monkeypatch):
            assert all((source / path).exists() for path in kept)
            errors.append(error)
        repo.verify(read_data=True)
    assert errors[-1] is None and sum(map(bool, errors)) >= 3


def test_no_failing_stat_lets_an_export_or_a_restore_replace_the_key(source, tmp_path, monkeypatch):
    before = (key := write_key(tmp_path / "key")).read_bytes()
    with vhs.Repository.open(tmp_path / "repo", create=True, key_file=key) as repo:
        saved = repo.pack(write_tree(source, {"file": "saved"}) / "file")
        for call in (partial(repo.export, saved, key), partial(repo.restore, saved, key, overwrite=True)):
            for error in errors_of_each_failing_stat(call, monkeypatch):
                assert error and key.read_bytes() == before


def test_no_failing_stat_lets_a_symlink_lead_into_the_repository(repo, source, tmp_path, monkeypatch):
    saved = repo.pack(write_tree(source, {"file": "saved"}))
    (tmp_path / "config").symlink_to(f"{repo.location}/config")
    (tmp_path / "packs").symlink_to(f"{repo.location}/packs")
    before = fingerprint(Path(repo.location))
    for call in (
        partial(repo.export, saved, tmp_path / "config"),
        partial(repo.restore, saved, tmp_path / "packs", overwrite=True),
        partial(repo.restore, saved, f"{tmp_path}/packs/new/deeper/"),
    ):
        assert all(errors_of_each_failing_stat(call, monkeypatch))
    assert fingerprint(Path(repo.location)) == before


def refuse_stats_under(top, code, monkeypatch):
    def failing(real, path, **options):
        if not isinstance(path, int) and os.fsdecode(path).startswith(str(top)):
            raise OSError(code, os.strerror(code), path)
        return real(path, **options)

    for name in ("stat", "lstat"):
        monkeypatch.setattr(os, name, partial(failing, getattr(os, name)))


def test_the_usual_repository_is_kept_below_a_closed_folder(repo, source, monkeypatch):
    saved = repo.pack(write_tree(source, {"file": "saved"}))
    monkeypatch.chdir(write_tree(source, {"usual/config": "", "extra": ""}))
    monkeypatch.setenv("VHS_REPO", "usual")
    refuse_stats_under(source, errno.EACCES, monkeypatch)
    repo.restore(saved, ".", overwrite=True)
    assert sorted(os.listdir()) == ["file", "usual"]


def test_a_stale_mount_of_the_host_is_not_taken_for_a_path_in_the_tree(repo, source, tmp_path, monkeypatch):
    write_tree(source, {"stale/cache": "", "stale/file": "saved"})
    refuse_stats_under("/stale", errno.ESTALE, monkeypatch)
    repo.restore(repo.pack(source, exclude=["/stale/cache"]), tmp_path / "target", path=["/stale"])
    assert os.listdir(tmp_path / "target/stale") == ["file"]


@pytest.mark.parametrize("ending", ["", "/", "/."])
def test_a_new_target_that_is_swapped_for_a_symlink_is_refused(repo, source, tmp_path, monkeypatch, ending):
    saved = repo.pack(write_tree(source, {"file": "saved"}))
    outside, target = write_tree(tmp_path / "outside", {"other": "mine"}), tmp_path / "target"
    before, real = fingerprint(outside), os.mkdir

    def swapping(path, *arguments):
        real(path, *arguments)
        if os.fsdecode(path) == str(target):
            target.rmdir()
            target.symlink_to(outside)

    monkeypatch.setattr(os, "mkdir", swapping)
    with pytest.raises(vhs.TargetError, match="cannot restore to"):
        repo.restore(saved, f"{target}{ending}")
    assert target.is_symlink()
    assert_same_tree(before, outside)
