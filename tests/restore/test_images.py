"""Snapshots of one file, and block devices at either end."""

import os
from pathlib import Path

import pytest

import vhs
from benchmarks.compare import fingerprint
from tests.support import file_systems
from tests.support.saves import allocated, assert_restores, rewrite
from tests.support.trees import assert_same_tree, noise, write_tree

CONTENT = noise(1 << 20) + bytes(2 << 20) + noise(70_144, 1) + bytes(200_192)


@pytest.fixture
def image(source):
    return write_tree(source, {"disk.img": CONTENT}) / "disk.img"


@pytest.mark.parametrize("size", [0, 1, 65535, 65536, 65537, (4 << 20) + 1])
def test_the_target_becomes_the_file(repo, source, size):
    write_tree(source, {"file": noise(size)})
    os.setxattr(source / "file", "user.note", b"x")
    saved = repo.pack(source / "file")
    assert (saved.file_name, saved.size, repo.cat(saved)) == ("file", size, noise(size))
    assert_restores(repo, saved, source / "file")


@pytest.mark.parametrize("size", [0, 100_000, len(CONTENT), 9 << 20])
def test_a_rollback_keeps_the_inode_and_spares_the_neighbours(repo, image, size):
    before, inode, saved = fingerprint(image), image.stat().st_ino, repo.pack(image)
    write_tree(image.parent, {"neighbour": "x"})
    rewrite(image, b"dirty", 70_000)
    rewrite(image, b"dirty", 2 << 20)
    os.truncate(image, size)
    with open(image, "rb") as held:
        done = repo.restore(saved, image, overwrite=True)
        assert held.read() == CONTENT
    assert_same_tree(before, image)
    assert image.stat().st_ino == inode and (image.parent / "neighbour").exists()
    assert allocated(image) < 1_300_000
    assert size < len(CONTENT) or done.bytes_written == 65536


def test_a_dirty_block_costs_one_chunk(repo, image):
    repo.pack(image, name="vm")
    rewrite(image, noise(4096, 9), 500_000)
    assert repo.pack(image, name="vm").bytes_stored < 65536 + 5000


def test_a_symlink_or_a_hard_link_at_the_target_is_replaced(repo, image, tmp_path):
    saved = repo.pack(image)
    outside = write_tree(tmp_path, {"outside": CONTENT + b"!"}) / "outside"
    for name, link in {"soft": os.symlink, "hard": os.link}.items():
        link(outside, tmp_path / name)
        repo.restore(saved, tmp_path / name, overwrite=True)
        assert_same_tree(image, tmp_path / name)
    assert outside.read_bytes() == CONTENT + b"!"


def test_what_is_in_the_way_of_a_file(repo, image, tmp_path, monkeypatch):
    saved = repo.pack(image)
    write_tree(tmp_path, {"full": "x", "folder/file": "x", "empty": ""})
    with pytest.raises(vhs.TargetError, match="not empty"):
        repo.restore(saved, tmp_path / "full")
    with pytest.raises(vhs.TargetError, match="is a directory"):
        repo.restore(saved, tmp_path / "folder", overwrite=True)
    monkeypatch.chdir(tmp_path)
    for name in ("empty", "new/folder/disk"):
        repo.restore(saved, name)
        assert_same_tree(image, name)


def test_a_dry_run_names_the_file_alike_whether_or_not_it_exists(repo, image, tmp_path):
    saved = repo.pack(image)
    missing = repo.restore(saved, tmp_path / "copy", dry_run=True)
    (tmp_path / "copy").touch()
    present = repo.restore(saved, tmp_path / "copy", dry_run=True)
    assert [change.path for change in missing.changes] == [change.path for change in present.changes]
    assert (tmp_path / "copy").read_bytes() == b""


def test_a_block_device_is_saved_as_a_file(repo, image, tmp_path):
    first = repo.pack(image)
    with file_systems.loop_device(image) as device:
        saved = repo.pack(device, parent=first, strict=True)
    assert saved.bytes_stored < 5000
    repo.restore(saved, tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == CONTENT


@pytest.mark.parametrize("content", [CONTENT, CONTENT[:-100], CONTENT[: 1 << 20] + b"odd"], ids=len)
def test_a_block_device_takes_an_image_and_keeps_its_tail(repo, image, tmp_path, content):
    image.write_bytes(content)
    saved = repo.pack(image)
    old = noise(4 << 20, 5)
    write_tree(tmp_path, {"backing": old})
    with file_systems.loop_device(tmp_path / "backing") as device:
        (tmp_path / "by-name").symlink_to(device)
        node = os.stat(device)
        with pytest.raises(vhs.TargetError, match="--overwrite"):
            repo.restore(saved, device)
        repo.restore(saved, tmp_path / "by-name", overwrite=True, sync=True)
        assert Path(device).read_bytes() == content + old[len(content) :]
        assert repo.restore(saved, device, overwrite=True).bytes_written == 0
        assert os.stat(device)[:6] == node[:6]
    assert (tmp_path / "backing").read_bytes() == content + old[len(content) :]


def test_a_device_that_cannot_hold_the_snapshot_is_untouched(repo, image, tmp_path):
    write_tree(tmp_path, {"backing": b"x" * 4096})
    with file_systems.loop_device(tmp_path / "backing") as device:
        with pytest.raises(vhs.TargetError, match="holds 4096 bytes"):
            repo.restore(repo.pack(image), device, overwrite=True)
        with pytest.raises(vhs.TargetError, match="cannot hold"):
            repo.restore(repo.pack(image.parent), device, overwrite=True)
        assert Path(device).read_bytes() == b"x" * 4096


def test_a_device_that_is_in_use_is_refused(repo, image, tmp_path):
    write_tree(tmp_path, {"backing": bytes(4 << 20)})
    with file_systems.loop_device(tmp_path / "backing") as device:
        holder = os.open(device, os.O_RDONLY | os.O_EXCL)  # As a mount holds it.
        try:
            with pytest.raises(vhs.TargetError, match="busy"):
                repo.restore(repo.pack(image), device, overwrite=True)
        finally:
            os.close(holder)
