"""Of a part that lies in a mount, a save reads only what was written."""

import os

import pytest

from tests.support.mappers import Monitor
from tests.support.saves import assert_restores
from tests.support.trees import assert_same_tree, noise, write_tree
from vhs.save.attempt import Attempt

LARGE = 300_000


def save_as_part(mounts, repo, path, most):
    """Compare with a save that reads everything."""
    saved = repo.pack(parts={"part": path})
    assert saved.bytes_read <= most
    assert_same_tree(mounts.restored(repo.pack(parts={"part": path}, rehash=True)), mounts.restored(saved))


@pytest.mark.parametrize("history", ["never saved", "saved", "saved and forgotten"])
@pytest.mark.parametrize("below", ["", "disk", "memory"])
def test_images(mounts, repo, source, below, history):
    write_tree(source, {"disk": noise(LARGE), "memory": noise(LARGE, 1), "small": noise(9000)})
    shown = mounts(repo.pack(parts={path.name: path for path in source.iterdir()}), writable=True)
    with (shown / "disk").open("r+b", buffering=0) as disk:
        disk.write(b"first")
        if history != "never saved":
            saved = repo.pack(shown)
        if "forgotten" in history:
            repo.forget(saved)
        disk.truncate(LARGE - 5000)
        os.pwrite(disk.fileno(), b"past the end", LARGE + 100_000)
    with (shown / "small").open("r+b") as small:
        small.write(b"x")
    save_as_part(mounts, repo, shown / below, 0 if below == "memory" else 5 * 4096)
    assert repo.mounts()[0].unsaved


@pytest.mark.parametrize("below", ["", "a", "a/b/large", "a/edited", "moved"])
def test_trees(mounts, repo, source, backend, below):
    files = ("a/b/large", "a/edited", "a/linked", "a/same size", "old/inside", "chmod")
    write_tree(
        source, {name: noise(LARGE if "e" in name[-2:] else 9000, seed) for seed, name in enumerate(files)}
    )
    write_tree(source, {"a/edited": "short", "a/same size": "1234", "old/inside": "moves", "chmod": "mode"})
    os.link(source / "a/linked", source / "a/b/alias")
    shown = mounts(repo.pack(source), writable=True)
    for turn in range(2):
        before = (shown / "a/same size").stat()
        write_tree(shown, {"a/edited": f"turn {turn}", "a/same size": f"{turn}" * 4, f"a/new {turn}": "new"})
        os.utime(shown / "a/same size", ns=(before.st_atime_ns, before.st_mtime_ns))
        (shown / "chmod").chmod(0o600 + turn)
        if not turn:
            (shown / "old").rename(shown / "moved")
        save_as_part(mounts, repo, shown / below, 100)
        repo.pack(shown)


def test_a_file_that_is_written_after_the_mount_was_asked_is_read(mounts, repo, source, monkeypatch):
    from vhs.mount import parts

    shown = mounts(repo.pack(write_tree(source, {"file": "before"})), writable=True)
    ask = parts.baseline_of
    with monkeypatch.context() as patch:
        patch.setattr(
            parts, "baseline_of", lambda *given: (ask(*given), (shown / "file").write_text("behind"))[0]
        )
        assert repo.cat(repo.pack(parts={"part": shown}), "part/file") == b"behind"


def test_a_folder_in_a_mount_as_the_source(mounts, repo, source):
    shown = mounts(repo.pack(write_tree(source, {"a/b/large": noise(LARGE), "a/b/c/d": "e"})), writable=True)
    saved = repo.pack(shown / "a/b")
    assert saved.bytes_read == 0
    assert_restores(repo, saved, shown / "a/b")


def test_a_mapped_file_in_a_tree_keeps_its_private_pages(mounts, repo, source):
    shown = mounts(repo.pack(write_tree(source, {"vm/memory": noise(LARGE)})), writable=True)
    with Monitor(shown / "vm/memory") as monitor:
        monitor.write(8192, b"private")
        saved = repo.pack(parts={"memory": shown / "vm/memory"}, mapped_by={"memory": monitor.pid})
    assert repo.cat(saved, "memory") == monitor.sees


@pytest.mark.parametrize("kind", ["tree", "image"])
def test_a_save_of_the_mount_after_the_pause_changes_nothing(mounts, repo, source, kind):
    write_tree(source, {"file": "old"})
    shown = mounts(repo.pack(source if kind == "tree" else source / "file"), writable=True)

    def go_on():
        (shown / "file").write_text("new")
        repo.pack(shown)

    assert repo.cat(repo.pack(parts={"part": shown / "file"}, on_source_read=go_on), "part") == b"old"


@pytest.mark.parametrize("as_part", [True, False])
def test_what_is_written_to_an_image_while_the_store_is_asked_is_saved(
    mounts, repo, source, monkeypatch, as_part
):
    shown = mounts(repo.pack(write_tree(source, {"disk": noise(LARGE)}) / "disk"), writable=True)
    begin = Attempt.__init__
    with (shown / "disk").open("r+b", buffering=0) as disk:
        disk.write(b"dirty")

        def write_and_begin(*given):
            os.pwrite(disk.fileno(), b"data", 200_000)
            os.pwrite(disk.fileno(), b"its pointer", 0)
            begin(*given)

        monkeypatch.setattr(Attempt, "__init__", write_and_begin)
        saved = repo.pack(
            None if as_part else shown, parts={"disk": shown / "disk"} if as_part else None, strict=True
        )
    assert repo.cat(saved, "disk") == (shown / "disk").read_bytes()
