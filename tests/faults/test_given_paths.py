"""Faults at the paths that a command is given, which the sweeps leave alone or sample too thinly."""

import errno
import itertools
import os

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
    repo.restore(saved, folder / "target")
    assert (folder / "target/file").read_text() == "saved"


def test_no_failing_stat_lets_a_rollback_remove_vhss_own_files(source, monkeypatch):
    own = {"cache_dir": source / "cache", "key_file": write_key(source / "key")}
    real, refusals = os.stat, 0
    with vhs.Repository.open(source / "repo", create=True, **own) as repo:
        saved = repo.pack(write_tree(source, {"file": "saved"}))
        write_tree(source, {"cache/marker": ""})
        for number in itertools.count():
            calls = itertools.count()

            def failing(path, *, number=number, calls=calls, **options):
                if next(calls) == number:
                    raise OSError(errno.EIO, os.strerror(errno.EIO), path)
                return real(path, **options)

            with monkeypatch.context() as patch:
                patch.setattr(os, "stat", failing)
                try:
                    repo.restore(saved, source, overwrite=True)
                except (vhs.VhsError, OSError):  # One that is raised here is not taken for vhs's own.
                    refusals += 1
            assert all((source / path).exists() for path in ("repo/config", "cache/marker", "key"))
            if next(calls) <= number:
                break
        repo.verify(read_data=True)
    assert refusals >= 3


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
