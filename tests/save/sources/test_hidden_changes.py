"""Changes that a stat cache could miss."""

import mmap
import os
from contextlib import nullcontext

import pytest

from tests.support import file_systems
from tests.support.saves import assert_restores, rewrite
from tests.support.trees import noise, write_tree

FILE_SYSTEMS = {
    "own": lambda folder: nullcontext(folder.parent),
    "ext4": file_systems.ext4,
    "whole-seconds": lambda folder: file_systems.ext4(folder, 32 << 20, "-I", "128"),
    "overlayfs": file_systems.overlay,
    "tmpfs": file_systems.tmpfs,
}


@pytest.fixture(params=FILE_SYSTEMS)
def tree(request, tmp_path):
    with FILE_SYSTEMS[request.param](tmp_path / "mount") as top:
        write_tree(top / "tree", {"a/x": "1111", "b/x": "2222", "one": "3333", "two": "4444"})
        for path in (top / "tree").rglob("*"):
            os.utime(path, (1000, 1000))
        yield top / "tree"


def recreate(tree):
    (tree / "one").unlink()
    (tree / "one").write_text("5555")
    os.utime(tree / "one", (1000, 1000))


def swap(tree, first, second):
    for old, new in ((first, "spare"), (second, first), ("spare", second)):
        os.rename(tree / old, tree / new)


EDITS = [
    lambda tree: rewrite(tree / "a/x", b"9999"),
    recreate,
    lambda tree: swap(tree, "one", "two"),
    lambda tree: swap(tree, "a", "b"),
]


def test_edits_that_keep_size_and_mtime_are_saved(repo, tree):
    repo.pack(tree, name="work")
    for edit in EDITS:
        edit(tree)
        assert_restores(repo, repo.pack(tree, name="work"), tree)


def test_edits_that_keep_size_and_mtime_are_rolled_back(repo, tree):
    saved = repo.pack(tree)
    for edit in EDITS:
        edit(tree)
        repo.restore(saved, tree, overwrite=True)
        assert_restores(repo, saved, tree)


def test_an_edit_in_the_tick_of_a_pack_or_a_restore_is_saved(repo, tree):
    for turn in range(5):
        rewrite(tree / "one", b"a%03d" % turn)
        edit = lambda turn=turn: rewrite(tree / "one", b"b%03d" % turn)  # noqa: E731
        first = repo.pack(tree, name="work", on_source_read=edit)
        assert repo.cat(repo.pack(tree, name="work"), "one") == b"b%03d" % turn
        repo.restore(first, tree, overwrite=True)
        rewrite(tree / "one", b"c%03d" % turn)
        assert repo.cat(repo.pack(tree, name="work"), "one") == b"c%03d" % turn


@pytest.mark.parametrize("others", [0, 300])
def test_a_second_write_through_a_mapping_is_saved_and_rolled_back(repo, tree, others):
    write_tree(tree, {"mapped": bytes(8192), **{f"many/{n}": str(n) for n in range(others)}})
    with open(tree / "mapped", "r+b") as file:
        mapping = mmap.mmap(file.fileno(), 0)
    with mapping:
        for word in (b"first", b"again", b"third"):
            mapping[:5] = word
            saved = repo.pack(tree, name="work")
            assert repo.cat(saved, "mapped")[:5] == word
        repo.restore(saved, tree, overwrite=True)
        mapping[:5] = b"later"
        assert repo.cat(repo.pack(tree, name="work"), "mapped")[:5] == b"later"
        mapping[:5] = b"final"
        repo.restore(saved, tree, overwrite=True)
        assert (tree / "mapped").read_bytes()[:5] == b"third"


def test_a_mapping_that_outlives_a_rollback_in_place_is_still_seen(repo, tree):
    write_tree(tree, {"mapped": noise(1 << 20)})
    saved = repo.pack(tree, name="work")
    with open(tree / "mapped", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
        mapping[:5] = b"first"
        repo.restore(saved, tree, overwrite=True)
        mapping[:5] = b"again"
        assert repo.cat(repo.pack(tree, name="work"), "mapped") == (tree / "mapped").read_bytes()


def test_an_edit_through_a_link_outside_the_source_is_saved(repo, tree):
    os.link(tree / "one", tree.parent / "outside")
    repo.pack(tree, name="work")
    rewrite(tree.parent / "outside", b"7777")
    assert repo.cat(repo.pack(tree, name="work"), "one") == b"7777"


def test_an_image_is_always_read(repo, tmp_path):
    write_tree(tmp_path, {"disk": noise(200_000)})
    repo.pack(tmp_path / "disk", name="vm")
    assert repo.pack(tmp_path / "disk", name="vm").bytes_read == 200_000
