"""Restores that make a target in use equal to a snapshot."""

import itertools
import os
import shutil
import subprocess
from contextlib import nullcontext

import pytest

import vhs
from benchmarks.compare import fingerprint
from tests.support import file_systems
from tests.support.children import KILLED, die, in_child
from tests.support.saves import allocated, assert_restores, cold, rewrite
from tests.support.trees import assert_same_tree, noise, write_tree
from vhs.packs.fetcher import Fetcher

MAKERS = {
    "missing": lambda path: None,
    "file": lambda path: path.write_text(path.parent.name),
    "directory": lambda path: write_tree(path, {f"{path.parent.name}/deep": "x"}),
    "symlink": lambda path: path.symlink_to(path.parent.name),
    "fifo": os.mkfifo,
}


@pytest.fixture(params=["warm", "cold"])
def roll_back(request, repo):
    """A function that rolls back, on the host that has a stat cache for the target or on one with none."""
    with cold(repo) as other:
        host = repo if request.param == "warm" else other
        yield lambda saved, target, **options: host.restore(saved, target, overwrite=True, **options)


@pytest.fixture
def target(tmp_path):
    (tmp_path / "target").mkdir()
    return tmp_path / "target"


def test_each_change_of_type(repo, source, target, roll_back):
    for wanted, found in itertools.product(MAKERS, repeat=2):
        MAKERS[wanted](source / f"{wanted}-{found}")
        MAKERS[found](target / f"{wanted}-{found}")
    repo.pack(target)
    roll_back(repo.pack(source), target)
    assert_same_tree(source, target)


def test_longer_files_filled_holes_extra_files_and_xattrs(repo, source, roll_back):
    write_tree(
        source, {"short": "abc", "large": noise(1 << 20), "folder/file": "x", "cut": noise(1 << 20, 1)}
    )
    for name in ("holes", "zeros"):
        with open(source / name, "wb") as file:
            os.pwrite(file.fileno(), noise(65536), 1 << 20)
            file.truncate(3 << 20)
    os.setxattr(source / "folder/file", "user.kept", b"old")
    before, saved = fingerprint(source), repo.pack(source)
    rewrite(source / "short", b"longer", 3)
    rewrite(source / "large", noise(500_000, 2), 1 << 20)
    os.truncate(source / "cut", 500_000)
    rewrite(source / "holes", b"data", 4096)
    rewrite(source / "holes", b"data", 2 << 20)
    rewrite(source / "zeros", bytes(1 << 20))
    write_tree(source, {"extra": "x", "folder/more/extra": "x"})
    for name in ("folder/file", "folder", ""):
        os.setxattr(source / name, "user.extra", b"x")
    os.setxattr(source / "folder/file", "user.kept", b"new")
    roll_back(saved, source)
    assert_same_tree(before, source)
    assert allocated(source / "holes") < 100_000 > allocated(source / "zeros")


def test_links_to_the_outside_are_replaced_and_the_outside_is_unchanged(
    repo, source, target, tmp_path, roll_back
):
    large = noise(1 << 20)
    files = {"soft": "in", "folder/file": "in", "hard": large, "same-bytes": "same", "pair-a": large}
    write_tree(source, files)
    os.link(source / "pair-a", source / "pair-b")
    outside = write_tree(
        tmp_path / "outside", {"file": "out", "hard": large + b"!", "same": "same", "pair": large + b"?"}
    )
    (outside / "same").chmod(0o600)
    before = fingerprint(outside)
    (target / "soft").symlink_to(outside / "file")
    (target / "folder").symlink_to(outside)
    (target / "extra").symlink_to(outside)
    for inner, outer in {"hard": "hard", "same-bytes": "same", "pair-a": "pair", "pair-b": "pair"}.items():
        os.link(outside / outer, target / inner)
    repo.pack(target)
    roll_back(repo.pack(source), target)
    assert_same_tree(source, target)
    assert_same_tree(before, outside)


def test_the_same_size_and_mtime_with_other_bytes(repo, source, roll_back):
    write_tree(source, {"small": "aaaa", "large": noise(1 << 20)})
    before, saved = fingerprint(source), repo.pack(source)
    rewrite(source / "small", b"bbbb")
    rewrite(source / "large", b"bbbb", 500_000)
    assert roll_back(saved, source).bytes_written < 300_000
    assert_same_tree(before, source)


def test_only_what_differs_is_touched(repo, source, roll_back):
    write_tree(source, {"calm/file": "x", "busy/file": "x", "busy/calm": noise(1 << 20)})
    saved = repo.pack(source)
    untouched = {name: os.stat(source / name).st_ctime_ns for name in ("calm", "calm/file", "busy/calm")}
    write_tree(source, {"busy/file": "y"})
    assert roll_back(saved, source).bytes_written == 1
    assert untouched == {name: os.stat(source / name).st_ctime_ns for name in untouched}
    again = roll_back(saved, source)
    assert (again.created, again.updated, again.removed, again.bytes_read) == (0, 0, 0, 0)


@pytest.mark.parametrize("way", ["exclude", "ignore-file", "keep"])
def test_excluded_paths_stay_at_any_depth(repo, source, roll_back, way):
    write_tree(source, {"file": "x", **({".vhsignore": ".env\nbuild/\n"} if way == "ignore-file" else {})})
    patterns = [".env", "build/"]
    saved = repo.pack(source, exclude=patterns if way == "exclude" else None)
    staying = {".env": "1", "new/deep/.env": "2", "new/build/out": "3"}
    write_tree(source, {**staying, "new/deep/extra": "x", "new/other/extra": "x", ".vhsignore": "extra\n"})
    roll_back(saved, source, keep=patterns if way == "keep" else None)
    files = {str(path.relative_to(source)) for path in source.rglob("*") if path.is_file()}
    assert files - {".vhsignore"} == {"file", *staying}
    assert not (source / "new/other").exists()


def test_a_kept_path_in_the_way_stops_the_restore_before_any_change(repo, source, target):
    saved = repo.pack(write_tree(source, {"name": "a file"}), exclude=".env")
    before = fingerprint(write_tree(target, {"name/.env": "secret", "extra": "x"}))
    with pytest.raises(vhs.TargetError, match="name: a path that must be kept"):
        repo.restore(saved, target, overwrite=True)
    assert_same_tree(before, target)


def test_the_repository_and_the_cache_inside_the_target_stay(source, target):
    write_tree(source, {"file": "x"})
    with vhs.Repository.open(target / "in/repo", create=True, cache_dir=target / "cache") as repo:
        saved = repo.pack(source)
        write_tree(target, {"in/extra": "x"})
        repo.restore(saved, target, overwrite=True)
        assert sorted(os.listdir(target)) == ["cache", "file", "in"]
        assert os.listdir(target / "in") == ["repo"]
        assert_restores(repo, saved, source)
        for inside in ("in/repo", "in/repo/packs", "cache/new"):
            with pytest.raises(vhs.UsageError, match="own repository or cache"):
                repo.restore(saved, target / inside, overwrite=True)


def test_mounts_inside_the_target_are_never_entered(repo, source, target, tmp_path):
    outside = write_tree(tmp_path / "outside", {"precious": "x"})
    before = fingerprint(outside)
    (source / "point").mkdir()
    saved = repo.pack(write_tree(source, {"file": "x"}))
    with (
        file_systems.mounted(target / "point", "--bind", outside),
        file_systems.mounted(target / "extra/point", "--bind", outside),
    ):
        repo.restore(saved, target, overwrite=True)
        assert (target / "file").read_text() == "x"
        with pytest.raises(vhs.TargetError, match="point: a mount is in its way"):
            repo.restore(repo.pack(write_tree(source, {"point/new": "x"})), target, overwrite=True)
    assert_same_tree(before, outside)


def test_a_running_program_is_replaced(repo, source):
    shutil.copy(shutil.which("sleep"), source / "sleep")
    original = (source / "sleep").read_bytes()
    write_tree(source, {"sleep": original + noise(1 << 20)})
    before, saved = fingerprint(source), repo.pack(source)
    rewrite(source / "sleep", b"edit", len(original) + 900_000)
    with subprocess.Popen([source / "sleep", "60"]) as program:
        try:
            repo.restore(saved, source, overwrite=True)
        finally:
            program.kill()
    assert_same_tree(before, source)


@pytest.mark.parametrize("frames", [0, 1, 4])
@pytest.mark.parametrize("in_place", [False, True])
def test_a_killed_restore_is_completed_by_the_next(repo, source, target, frames, in_place):
    write_tree(source, {f"folder/{n}": noise(1 << 20, n) for n in range(6)})
    os.link(source / "folder/0", source / "link")
    saved = repo.pack(source)
    if in_place:
        repo.restore(saved, target)
        for number in range(6):
            rewrite(target / f"folder/{number}", b"edit", 500_000)
        repo.pack(target)

    def restore_some():
        def stream_some(reader, wanted, consume):
            stream(reader, itertools.islice(wanted, frames), consume)
            die()

        stream, Fetcher.stream = Fetcher.stream, stream_some
        vhs.Repository.open(repo.location).restore(saved.id, target, overwrite=True)

    assert in_child(restore_some) == KILLED
    assert_restores(repo, repo.pack(target), target)
    repo.restore(saved, target, overwrite=True)
    assert_same_tree(source, target)


@pytest.mark.parametrize("options", ["size=1m", "nr_inodes=10"])
def test_a_full_target_fails_clearly_and_can_be_completed(repo, source, tmp_path, cli, options):
    saved = repo.pack(write_tree(source, {f"{n}/file": noise(200_000, n) for n in range(10)}))
    with file_systems.mounted(tmp_path / "small", "-t", "tmpfs", "-o", options, "tmpfs") as top:
        with pytest.raises(vhs.NoSpaceError, match=f"{top}/target/.*--overwrite"):
            repo.restore(saved, top / "target")
        assert cli("restore", saved.id, top / "target", "--overwrite", status=1).stderr.count("\n") == 1
        subprocess.run(["mount", "-o", "remount,size=9m,nr_inodes=99", top], check=True)
        repo.restore(saved, top / "target", overwrite=True)
        assert_same_tree(source, top / "target")


@pytest.mark.parametrize("lower_is_apart", [False, True])
def test_files_in_the_lower_layer_of_an_overlay(repo, source, tmp_path, roll_back, lower_is_apart):
    def fill(top):
        write_tree(top, {f"folder/{name}": noise(1 << 20) for name in ("data", "mode", "pair", "pair-mode")})
        os.link(top / "folder/pair", top / "pair")
        os.link(top / "folder/pair-mode", top / "pair-mode")
        for path in top.rglob("*"):
            os.utime(path, (5, 5))
        return top

    saved, lower = repo.pack(fill(source)), tmp_path / "overlay/lowerdir"
    with file_systems.tmpfs(lower) if lower_is_apart else nullcontext():
        write_tree(fill(lower), {"extra/file": "x"})
        for name in ("folder/data", "pair"):
            rewrite(lower / name, b"edit", 500_000)
        for name in ("folder/mode", "pair-mode"):
            (lower / name).chmod(0o600)
        with file_systems.overlay(tmp_path / "overlay") as merged:
            assert_restores(repo, repo.pack(merged, strict=True), merged)
            roll_back(saved, merged)
            assert_same_tree(source, merged)
            assert_restores(repo, repo.pack(merged, strict=True), source)
