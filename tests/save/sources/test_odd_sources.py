"""Sources at the edges of what a file system allows."""

import os
import resource
import socket
import subprocess

import pytest

import vhs
from tests.support import file_systems
from tests.support.children import USER, as_user, home_of_user, in_child
from tests.support.saves import allocated, assert_restores, paths_in
from tests.support.trees import assert_same_tree, noise, write_tree

ODD_NAMES = [
    b"\xff\xfe",
    b"line\nbreak",
    b"n" * 255,
    b"Case",
    b"case",
    b"\x1b[31m",
    b"\\x1b",
    b"-rf",
    b" ",
    b"\x01",
]


def test_odd_names_and_link_targets_are_exact(repo, source, cli):
    top = os.fsencode(source)
    os.mkdir(top + b"/links")
    for name in ODD_NAMES:
        write_tree(source, {os.fsdecode(name): name})
        os.symlink(name + b"/" + name, top + b"/links/" + name)
    os.symlink(b"t" * 4095, top + b"/long")
    saved = repo.pack(source)
    assert_restores(repo, saved, source)

    items = cli.json("ls", saved.id, "links")["items"]
    assert sorted((os.fsencode(item["path"]), os.fsencode(item["target"])) for item in items) == sorted(
        (b"links/" + name, name + b"/" + name) for name in ODD_NAMES
    )
    lines = cli("ls", saved.id, "links").stdout.split("\n")[:-1]
    assert len(set(lines)) == len(ODD_NAMES) and all(line.isprintable() for line in lines)
    assert cli("cat", saved.id, b"\xff\xfe", text=False).stdout == b"\xff\xfe"


def with_few_descriptors(repo, function):
    def run():
        os.closerange(64, 1 << 16)
        spare = 64 - 8 + len(os.listdir("/proc/self/fd"))  # pytest's own do not count.
        resource.setrlimit(resource.RLIMIT_NOFILE, (spare, spare))
        with vhs.Repository.open(repo.location, threads=16) as limited:
            return function(limited)

    return in_child(run)


def descend(top, depth, name, make=False):
    folder = os.open(top, os.O_RDONLY)
    for _ in range(depth):
        if make:
            os.mkdir(name, dir_fd=folder)
        parent, folder = folder, os.open(name, os.O_RDONLY, dir_fd=folder)
        os.close(parent)
    return folder


def test_1500_nested_directories_with_64_open_files(repo, source, tmp_path):
    def listing(top):
        command = ["find", ".", "-printf", r"%d %f %y %m %n %T@\n"]
        return sorted(subprocess.run(command, cwd=top, capture_output=True, check=True).stdout.splitlines())

    target = tmp_path / "target"
    empty = repo.pack(source)
    try:
        bottom = descend(source, 1500, "nested", make=True)
        os.close(os.open("file", os.O_CREAT, 0o644, dir_fd=bottom))
        os.link("file", source / "link", src_dir_fd=bottom)
        os.close(bottom)
        with_few_descriptors(repo, lambda repo: repo.restore(repo.pack(source, name="deep"), target))
        assert listing(target) == listing(source) and len(listing(target)) == 1503
        assert repo.cat("deep", "nested/" * 1500 + "file") == b""
        assert (
            with_few_descriptors(repo, lambda repo: repo.restore(empty, target, overwrite=True)).removed
            == 1502
        )
        assert os.listdir(target) == []
    finally:
        subprocess.run(["rm", "-rf", source, target], check=True)  # Too deep for `shutil`.


def test_100000_files_in_one_directory_with_64_open_files(repo, tmp_path):
    with file_systems.mounted(tmp_path / "fast", "-t", "tmpfs", "-o", "nr_inodes=0", "tmpfs") as top:
        source = write_tree(top / "source", {str(n): str(n) for n in range(0, 100_000, 100)})
        for number in range(100_000):
            if number % 100:
                os.mknod(f"{source}/{number}")
        with_few_descriptors(repo, lambda repo: repo.restore(repo.pack(source), top / "target"))

        def listing(top):
            return {item.name: (item.stat().st_size, item.stat().st_mtime_ns) for item in os.scandir(top)}

        assert listing(top / "target") == listing(source)
        assert (top / "target/99900").read_text() == "99900"


def test_many_large_files_with_64_open_files(repo, source, tmp_path):
    for number in range(100):
        with open(source / str(number), "wb") as file:
            for place in range(3):
                os.pwrite(file.fileno(), noise(5000, number * 3 + place), place << 23)
    with_few_descriptors(repo, lambda repo: repo.restore(repo.pack(source), tmp_path / "target"))
    assert_same_tree(source, tmp_path / "target")


@pytest.mark.parametrize("seconds", [-1, -(2**31), -(2**40), 2**33 + 10**9, 2**40])
def test_far_mtimes_are_exact(repo, tmp_path, cli, seconds):
    with file_systems.tmpfs(tmp_path / "wide") as top:
        source = write_tree(top / "source", {"file": "x"})
        (source / "link").symlink_to("file")
        when = seconds * 10**9 + 123_456_789
        for path in (source / "file", source / "link", source):
            os.utime(path, ns=(0, when), follow_symlinks=False)
        saved = repo.pack(source)
        assert repo.restore(saved, top / "target").not_restored == ()
        assert_same_tree(source, top / "target")
    assert {entry.mtime_ns for entry in repo.ls(saved)} == {when}
    assert "file" in cli("ls", saved.id).stdout


@pytest.mark.parametrize("as_image", [False, True])
def test_a_sparse_tebibyte_costs_one_block(repo, source, tmp_path, as_image):
    with open(source / "sparse", "wb") as file:
        os.pwrite(file.fileno(), noise(4096), 1 << 39)
        file.truncate(1 << 40)
    origin = source / "sparse" if as_image else source
    saved = repo.pack(origin)
    assert saved.size == 1 << 40 and saved.bytes_read < 1 << 20
    repo.restore(saved, tmp_path / "target")
    assert_same_tree(origin, tmp_path / "target")
    assert allocated(tmp_path / ("target" if as_image else "target/sparse")) <= 16384
    assert repo.restore(saved, tmp_path / "target", overwrite=True, rehash=True).bytes_read < 1 << 20


def test_the_repository_and_the_cache_are_left_out(source, caplog):
    caplog.set_level("INFO")
    write_tree(source, {"file": "x"})
    with vhs.Repository.open(source / "in/repo", create=True, cache_dir=source / "cache") as repo:
        for _ in range(2):
            saved = repo.pack(source, strict=True)
            assert paths_in(repo, saved) == ["file", "in"]
            assert sorted(saved.left_out) == ["cache", "in/repo"]
        assert "own repository or cache" in caplog.text
        for own in ("in/repo", "cache"):
            with pytest.raises(vhs.UsageError, match="own repository or cache"):
                repo.pack(source / own)


def test_sockets_are_left_out(repo, source, caplog, monkeypatch):
    caplog.set_level("INFO")
    write_tree(source, {"service": "a file at first"})
    repo.pack(source, name="work")
    (source / "service").unlink()
    monkeypatch.chdir(source)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("service")
    for _ in range(2):
        saved = repo.pack(source, name="work")
        assert (paths_in(repo, saved), saved.left_out) == ([], ("service",))
    assert "left out sockets: service" in caplog.text


def test_mounts_are_not_entered(repo, source, tmp_path, caplog):
    write_tree(source, {"other/covered": "x", "bound/covered": "x", "file": "x", "kept": "x"})
    outside = write_tree(tmp_path / "outside", {"secret": "SECRET"})
    repo.pack(source, name="work")
    with (
        file_systems.tmpfs(source / "other"),
        file_systems.mounted(source / "bound", "--bind", outside),
        file_systems.mounted(source / "file", "--bind", outside / "secret"),
    ):
        write_tree(source, {"other/inner": "x"})
        saved = repo.pack(source, name="work")
    assert paths_in(repo, saved) == ["bound", "kept", "other"]
    assert sorted(saved.left_out) == ["bound", "file", "other"]
    assert "did not enter other mounts" in caplog.text
    assert_restores(repo, repo.pack(source, name="work"), source)


@pytest.mark.parametrize(("locked", "mode"), [("folder/file", 0), ("folder", 0), ("folder", 0o400)])
def test_what_cannot_be_read_fails_the_save(locked, mode):
    def attempt(repo):
        source = write_tree(home / "source", {"folder/file": "x"})
        repo.pack(source)
        (source / locked).chmod(mode)
        with pytest.raises(vhs.SourceError, match=f"{source / locked}.*Permission denied.*--exclude"):
            repo.pack(source)
        assert len(repo.list()) == 1
        assert locked not in paths_in(repo, repo.pack(source, exclude=locked))

    with home_of_user() as home:
        as_user(home, attempt)


def test_another_users_readable_files_are_saved_and_cached():
    def save_twice(repo):
        first = repo.pack(home / "source")
        assert repo.ls(first)[0].uid != USER
        return repo.cat(first, "file"), repo.pack(home / "source").bytes_read

    with home_of_user() as home:
        write_tree(home / "source", {"file": "root's"})
        assert as_user(home, save_twice) == (b"root's", 0)


def test_a_source_that_is_not_data_is_refused(repo, tmp_path):
    os.mkfifo(tmp_path / "fifo")
    with pytest.raises(vhs.SourceError, match="not a directory, a file or a block device"):
        repo.pack(tmp_path / "fifo")


def test_a_symlink_as_the_source_is_followed(repo, source, tmp_path):
    (tmp_path / "link").symlink_to(write_tree(source, {"file": "x"}))
    assert_restores(repo, repo.pack(tmp_path / "link"), source)
