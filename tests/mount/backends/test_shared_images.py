"""Read-only images, which all mounts of the same bytes show from one page cache."""

import errno
import os
import subprocess

import pytest

import vhs
from benchmarks.host_memory import page_cache_of
from tests.support.mounts import comes_true, mounts_under
from tests.support.trees import assert_same_tree, noise, write_tree

MEMORY = noise(1 << 20)

pytestmark = pytest.mark.usefixtures("chosen_backend")


@pytest.fixture
def vm(repo, source):
    write_tree(source, {"disk": noise(50_000, 1), "memory": MEMORY, "empty": b""})
    (source / "memory").chmod(0o640)
    return repo.pack(parts={path.name: path for path in source.iterdir()}, name="vm")


def test_mounts_of_the_same_bytes_have_one_copy_of_them(mounts, repo, vm, source):
    alone = repo.pack(write_tree(source, {"ram": MEMORY}) / "ram")
    shown = [
        mounts(vm),
        mounts(vm, writable=True, read_only="memory"),
        mounts(vm, writable=True, read_only=["memory"]),
    ]
    files = [*(each / "memory" for each in shown), mounts(alone) / "ram"]
    assert page_cache_of(files) == len(MEMORY)
    assert page_cache_of([*files, mounts(vm, writable=True) / "memory"]) == 2 * len(MEMORY)
    for each in shown:
        assert_same_tree(mounts.restored(vm), each)


def test_a_read_only_part_refuses_every_change_and_is_saved_as_it_is(mounts, repo, vm, backend):
    shown = mounts(vm, writable=True, read_only=["memory", "empty"])
    for name in ("memory", "empty"):
        for change in (
            lambda path: path.open("r+b"),
            lambda path: os.truncate(path, 1),
            lambda path: path.chmod(0o777),
        ):
            with pytest.raises(OSError) as refusal:
                change(shown / name)
            assert refusal.value.errno == errno.EROFS
    with (shown / "disk").open("r+b") as disk:
        disk.write(b"written")
    assert mounts.save_and_compare(shown).bytes_read == 4096
    repo.unmount(shown)


def test_a_wrong_part_is_named(mounts, repo, vm, source):
    with pytest.raises(vhs.NotFoundError, match="no part 'ram'; it has disk, empty, memory"):
        mounts(vm, writable=True, read_only="ram")
    with pytest.raises(vhs.UsageError, match="is a tree"):
        mounts(repo.pack(source), writable=True, read_only="memory")
    assert not repo.pin_list() and not repo.mounts()


@pytest.mark.parametrize("obstacle", ["old kernel", "no passthrough"])
def test_a_host_that_cannot_share_says_so_and_still_mounts(mounts, vm, monkeypatch, caplog, obstacle):
    if obstacle == "old kernel":
        monkeypatch.setattr("vhs.mount.system.kernel_older_than", lambda *version: "Linux 6.1 is older")
    else:
        monkeypatch.setattr("vhs.mount.fuse.protocol.PASSTHROUGH", 0)
    assert (mounts(vm) / "memory").read_bytes() == MEMORY and not caplog.text
    assert (mounts(vm, writable=True, read_only="memory") / "memory").read_bytes() == MEMORY
    assert "cached apart from other mounts" in caplog.text


def test_it_is_read_through_a_kill_and_a_move_by_gc(mounts, repo, vm, source):
    kept = repo.pack(parts={"memory": source / "memory"})
    shown = mounts(kept, writable=True, read_only="memory")
    with (shown / "memory").open("rb") as file:
        mounts.kill(mounts.last.pid)
        assert file.read(10) == MEMORY[:10]
        repo.name_delete("vm")
        repo.forget(*repo.list())
        assert repo.gc(grace=0, thorough=True).bytes_freed
        assert file.read() == MEMORY[10:]


def test_a_stopped_mount_comes_back_with_its_read_only_parts(mounts, repo, vm):
    shown = mounts(vm, writable=True, read_only="memory")
    (shown / "disk").write_text("unsaved")
    mounts.reboot()
    with pytest.raises(vhs.ConflictError, match="another --read-only"):
        mounts(vm, shown, writable=True, read_only="disk")
    mounts(vm, shown, writable=True)
    assert (shown / "disk").read_text() == "unsaved"
    assert page_cache_of([shown / "memory", mounts(vm) / "memory"]) == len(MEMORY)


def test_the_data_layer_goes_with_its_last_user_of_any_kind(mounts, repo, vm, source, tmp_path):
    first, second, tree = mounts(vm), mounts(vm), mounts(repo.pack(source), writable=True)
    repo.unmount(first)
    assert (tree / "memory").read_bytes() == MEMORY
    repo.unmount(tree)
    assert (second / "disk").read_bytes() == (source / "disk").read_bytes()
    subprocess.run(["umount", second], check=True)
    assert comes_true(lambda: not (mounts_under(tmp_path) or repo.pin_list() or repo.mounts()))
