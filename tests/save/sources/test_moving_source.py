"""A source that changes while it is being saved."""

import itertools
import os
import shutil
import threading
from contextlib import contextmanager, suppress

import pytest

import vhs
from tests.support.saves import assert_restores, at_phase, paths_in
from tests.support.trees import noise, write_tree

SIZES = [1000, 6 << 20]


def pack_after_walk(repo, source, change, **options):
    return repo.pack(source, name="work", progress=at_phase("read", change), **options)


@contextmanager
def meanwhile(step):
    stop = threading.Event()

    def loop():
        for turn in itertools.takewhile(lambda _: not stop.is_set(), itertools.count()):
            step(turn)

    thread = threading.Thread(target=loop)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@pytest.mark.parametrize("before", SIZES)
@pytest.mark.parametrize("after", [0, 10, 300_000, 7 << 20])
def test_a_file_that_grows_or_shrinks_is_whole_and_reported(repo, source, caplog, before, after):
    write_tree(source, {"file": noise(before), "calm": "calm"})
    saved = pack_after_walk(repo, source, lambda: (source / "file").write_bytes(noise(after, 1)))
    assert saved.changed_during_read == ("file",)
    assert "changed during the save" in caplog.text
    assert repo.ls(saved, "file")[0].size == after
    assert repo.cat(saved, "file") == noise(after, 1)


@pytest.mark.parametrize("warm", [False, True])
@pytest.mark.parametrize("victim", ["folder/file", "folder"])
def test_what_vanishes_is_reported_and_the_next_save_is_exact(repo, source, warm, victim):
    write_tree(source, {"folder/file": "old", "folder/deep/other": "other"})
    if warm:
        repo.pack(source, name="work")
        write_tree(source, {"folder/file": "new"})
    remove = shutil.rmtree if victim == "folder" else os.unlink
    saved = pack_after_walk(repo, source, lambda: remove(source / victim))
    assert "folder/file" in saved.changed_during_read
    assert "folder/file" not in paths_in(repo, saved)
    repo.restore(saved, source.parent / "target")
    assert_restores(repo, repo.pack(source, name="work"), source)


def test_strict_saves_nothing(repo, source):
    write_tree(source, {"file": "old"})
    with pytest.raises(vhs.SourceChangedError, match="file changed"):
        pack_after_walk(repo, source, lambda: write_tree(source, {"file": "newer"}), strict=True)
    assert len(repo.list()) == 0
    assert repo.pack(source, strict=True).changed_during_read == ()


def test_strict_allows_changes_to_what_is_excluded(repo, source):
    write_tree(source, {"file": "old", "a.log": "a"})
    change = lambda: write_tree(source, {"a.log": "longer", "b.log": "b"})  # noqa: E731
    assert paths_in(repo, pack_after_walk(repo, source, change, strict=True, exclude="*.log")) == ["file"]


REPLACEMENTS = {
    "symlink": lambda path, outside: path.symlink_to(outside),
    "fifo": lambda path, outside: os.mkfifo(path),
    "directory": lambda path, outside: path.mkdir(),
    "file": lambda path, outside: path.write_text("replacement"),
}


@pytest.mark.parametrize("replacement", REPLACEMENTS)
@pytest.mark.parametrize("victim", ["small", "large", "folder", "link"])
def test_a_swapped_entry_reads_nothing_outside(repo, source, tmp_path, victim, replacement):
    outside = write_tree(tmp_path / "outside", {"small": "SECRET", "large": "SECRET", "folder/x": "SECRET"})
    write_tree(source, {"small": "inside", "large": b"i" * (5 << 20), "folder/x": "inside"})
    (source / "link").symlink_to("small")

    def change():
        os.rename(source / victim, tmp_path / "gone")
        REPLACEMENTS[replacement](source / victim, outside / victim)

    saved = pack_after_walk(repo, source, change)
    assert victim in saved.changed_during_read
    for entry in repo.ls(saved, recursive=True):
        assert entry.type != "file" or b"SECRET" not in repo.cat(saved, entry.path)
    repo.restore(saved, tmp_path / "target")
    assert_restores(repo, repo.pack(source, name="work"), source)


def test_one_of_several_links_may_be_replaced(repo, source):
    write_tree(source, {"a": "shared"})
    os.link(source / "a", source / "b")
    os.link(source / "a", source / "c")

    def change():
        (source / "a").unlink()
        (source / "a").write_text("its own")

    saved = pack_after_walk(repo, source, change)
    assert [repo.cat(saved, name) for name in "abc"] == [b"its own", b"shared", b"shared"]
    assert_restores(repo, repo.pack(source, name="work"), source)


def test_a_file_that_never_holds_still_has_the_size_of_its_bytes(repo, source, tmp_path):
    block = noise(1 << 20)
    with (
        open(source / "busy", "wb", buffering=0) as file,
        meanwhile(
            lambda turn: os.pwrite(file.fileno(), block, turn % 12 << 20) if turn % 12 else file.truncate(0)
        ),
    ):
        saves = [repo.pack(source, name="work") for _ in range(6)]
    for saved in saves:
        repo.restore(saved, tmp_path / "target", overwrite=True)
        assert (tmp_path / "target/busy").read_bytes() == repo.cat(saved, "busy")
        assert (tmp_path / "target/busy").stat().st_size == saved.size
    repo.verify(read_data=True)
    assert_restores(repo, repo.pack(source, name="work"), source)


def test_a_tree_in_constant_churn_gives_snapshots_that_restore(repo, source, tmp_path):
    outside = write_tree(tmp_path / "outside", {f"{n}": "SECRET" for n in range(5)})

    def churn(turn):
        path = source / f"d{turn % 7}"
        if path.is_symlink() or path.is_file():
            path.unlink()
        elif path.exists():
            shutil.rmtree(path)
        elif turn % 5 == 0:
            path.symlink_to(outside)
        elif turn % 5 == 1:
            path.write_text("file")
        else:
            write_tree(path, {"0": "x", "1/deep": "y"})
            os.link(path / "0", path / "2")
            with suppress(OSError):
                os.rename(path, source / f"d{turn % 3}")

    with meanwhile(churn):
        saves = [repo.pack(source, name="work") for _ in range(25)]
    for saved in saves:
        repo.restore(saved, tmp_path / "target", overwrite=True)
        files = [entry.path for entry in repo.ls(saved, recursive=True) if entry.type == "file"]
        assert all(repo.cat(saved, path) != b"SECRET" for path in files)
    assert_restores(repo, repo.pack(source, name="work"), source)
