"""Targets, chosen paths and dry runs."""

import os

import pytest

import vhs
from benchmarks.compare import fingerprint
from tests.support.metadata import DEFAULT_ACL, acl
from tests.support.saves import assert_restores
from tests.support.trees import assert_same_tree, noise, write_tree


@pytest.fixture
def saved(repo, source):
    write_tree(source, {"a/b/one": "1", "a/b/two": "2", "a/bb": "3", "a.b": "4", "top": noise(100_000)})
    os.link(source / "a/b/one", source / "link")
    return repo.pack(source)


def files_in(top):
    return sorted(str(path.relative_to(top)) for path in top.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    "spelling", ["new", "new/", "empty/../new", "x/y/new", "./new/.", "empty", "empty/", "to-empty"]
)
def test_a_missing_or_empty_target(repo, saved, source, tmp_path, monkeypatch, spelling):
    monkeypatch.chdir(tmp_path)
    os.mkdir("empty")
    os.symlink("empty", "to-empty")
    done = repo.restore(saved, spelling, sync=True)
    assert_same_tree(source, os.path.realpath(spelling))
    assert (done.id, done.removed, done.bytes_written, done.changes) == (saved.id, 0, 100_004, None)


@pytest.mark.parametrize("name", ["", "file"])
def test_a_target_in_use_is_refused_and_untouched(repo, saved, tmp_path, name):
    before = fingerprint(write_tree(tmp_path / "target", {"file": "x"}))
    with pytest.raises(vhs.TargetError, match=r"not empty.*--overwrite"):
        repo.restore(saved, tmp_path / "target" / name)
    assert_same_tree(before, tmp_path / "target")


def test_a_missing_folder_before_dot_dot_does_not_hide_that_the_target_is_in_use(repo, saved, tmp_path):
    write_tree(tmp_path / "target", {"precious": "x"})
    with pytest.raises(vhs.TargetError):
        repo.restore(saved, f"{tmp_path}/missing/../target")
    assert os.listdir(tmp_path / "target") == ["precious"]


def test_a_missing_folder_before_dot_dot_does_not_hide_a_file_either(repo, source, tmp_path):
    write_tree(tmp_path, {"precious": "x", "source/file": "y"})
    for origin in (source, source / "file"):
        with pytest.raises(vhs.TargetError):
            repo.restore(repo.pack(origin), f"{tmp_path}/missing-{origin.name}/../precious")
        assert (tmp_path / "precious").read_text() == "x"


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        ("a/b", ["a/b/one", "a/b/two"]),
        (["/a/b/two", "./link", "link"], ["a/b/two", "link"]),
        (["a/b/one", "a/"], ["a/b/one", "a/b/two", "a/bb"]),
        ([".", "a"], ["a.b", "a/b/one", "a/b/two", "a/bb", "link", "top"]),
    ],
)
def test_chosen_paths(repo, saved, source, tmp_path, paths, expected):
    target = tmp_path / "target"
    repo.restore(saved, target, path=paths)
    assert files_in(target) == expected
    assert all((target / name).read_bytes() == (source / name).read_bytes() for name in expected)
    assert_restores(repo, repo.pack(target), target)


def test_rolling_back_a_path_leaves_the_rest_alone(repo, saved, source):
    write_tree(source, {"a/b/one": "edited", "a/b/extra": "x", "a/extra": "x", "top": "edited"})
    repo.restore(saved, source, overwrite=True, path="a/b")
    assert files_in(source / "a") == ["b/one", "b/two", "bb", "extra"]
    assert [(source / name).read_text() for name in ("a/b/one", "link", "top")] == ["1", "edited", "edited"]
    assert_restores(repo, repo.pack(source), source)


def test_the_directories_above_a_path_keep_their_metadata(repo, saved, source, tmp_path):
    target = write_tree(tmp_path / "target", {"a/other": "x"})
    for folder in (target, target / "a"):
        folder.chmod(0o1777)
        os.setxattr(folder, DEFAULT_ACL, acl([1234]))
    paths = ["a/b", "a/bb", "top"]
    repo.restore(saved, target, overwrite=True, path=paths)
    for folder in (target, target / "a"):
        assert (folder.stat().st_mode & 0o7777, os.getxattr(folder, DEFAULT_ACL)) == (0o1777, acl([1234]))
    assert_same_tree(source / "a/b", target / "a/b")
    assert repo.restore(saved, target, overwrite=True, path=paths, dry_run=True).changes == ()


@pytest.mark.parametrize("overwrite", [False, True])
def test_missing_directories_above_a_path_get_the_snapshots_metadata(
    repo, saved, source, tmp_path, overwrite
):
    repo.restore(saved, tmp_path / "target", overwrite=overwrite, path="a/b/one")
    for folder in (".", "a", "a/b"):
        made, original = os.stat(tmp_path / "target" / folder), os.stat(source / folder)
        assert (made.st_mode, made.st_mtime_ns) == (original.st_mode, original.st_mtime_ns)


@pytest.mark.parametrize(("path", "error"), [("a/no", vhs.NotFoundError), ("../a", vhs.UsageError)])
def test_a_wrong_path_makes_no_target(repo, saved, tmp_path, path, error):
    with pytest.raises(error):
        repo.restore(saved, tmp_path / "target", path=["top", path])
    assert not (tmp_path / "target").exists()


def test_a_dry_run_lists_changes_and_makes_none(repo, saved, source, tmp_path):
    assert repo.restore(saved, tmp_path / "x/target", dry_run=True).created == saved.entries
    assert not (tmp_path / "x").exists()
    times = os.stat(source / "a")
    (source / "a/bb").unlink()
    write_tree(source, {"a/extra": "x", "top": "edited"})
    os.utime(source / "a", ns=(0, times.st_mtime_ns))
    before = fingerprint(source)
    done = repo.restore(saved, source, overwrite=True, dry_run=True)
    assert [(change.path, change.action) for change in done.changes] == [
        ("a/bb", "create"),
        ("a/extra", "remove"),
        ("top", "update"),
    ]
    assert_same_tree(before, source)


def test_rehash_reads_the_whole_target(repo, saved, source):
    done = repo.restore(saved, source, overwrite=True, rehash=True)
    assert (done.bytes_read, done.bytes_written) == (100_004, 0)


def test_a_kept_path_that_the_snapshot_has_is_still_rolled_back(repo, saved, source):
    write_tree(source, {"a/b/two": "edited", "a/b/extra": "x"})
    repo.restore(saved, source, overwrite=True, keep="/a")
    assert [(source / name).read_text() for name in ("a/b/two", "a/b/extra")] == ["2", "x"]
    assert_restores(repo, repo.pack(source), source)


@pytest.mark.parametrize("target", ["", "a\0b"])
def test_a_target_that_is_no_path(repo, saved, target):
    with pytest.raises(vhs.UsageError):
        repo.restore(saved, target)
