import mmap
import os
import random
import subprocess
from contextlib import contextmanager

import pytest

import vhs
from tests.support.needs import need, need_program
from tests.support.trees import assert_same_tree, noise, write_tree

SIZE = (1 << 20) + 123


@pytest.fixture
def image(mounts, repo, source):
    """The file in a writable mount of the name `vm`."""
    repo.pack(write_tree(source, {"disk": noise(SIZE)}) / "disk", name="vm")
    return mounts("vm", writable=True) / "disk"


def write_at(path, offset, data):
    with path.open("r+b") as file:
        os.pwrite(file.fileno(), data, offset)


def uncached(path):
    with path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return file.read()


def test_each_save_reads_only_the_blocks_written_since_the_last(mounts, repo, image):
    write_at(image, 5000, b"first")
    first = repo.pack(image.parent, name="vm")
    write_at(image, 81920, noise(8192, 1))
    os.chown(image, 12, 34)
    image.chmod(0o640)
    second = repo.pack(image, name="vm")

    assert (first.bytes_read, second.bytes_read, second.file_name) == (4096, 8192, "disk")
    assert_same_tree(image, mounts.restored(second))
    with pytest.raises(PermissionError):
        (image.parent / "new").touch()
    repo.unmount(image.parent)


def test_a_save_whose_predecessor_is_gone_is_whole(repo, image):
    write_at(image, 0, b"first")
    repo.forget(repo.pack(image))
    repo.name_delete("vm")
    repo.gc(grace=0)
    write_at(image, 500_000, b"second")
    assert repo.cat(repo.pack(image)) == uncached(image)
    assert uncached(image)[:5] == b"first"


def test_a_failed_save_loses_no_block(repo, image):
    def fail():
        raise RuntimeError

    write_at(image, 0, b"first")
    with pytest.raises(RuntimeError):
        repo.pack(image, on_source_read=fail)
    with pytest.raises(vhs.ConflictError, match="unsaved writes"):
        repo.unmount(image.parent)
    assert repo.cat(repo.pack(image))[:5] == b"first"


def test_a_write_during_a_save_goes_into_the_next(repo, image):
    write_at(image, 0, b"first")
    assert repo.cat(repo.pack(image, on_source_read=lambda: write_at(image, 0, b"later")))[:5] == b"first"
    with pytest.raises(vhs.ConflictError):
        repo.unmount(image.parent)
    assert repo.cat(repo.pack(image))[:5] == b"later"


def test_writes_through_a_mapping_are_saved(repo, image):
    with image.open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        for word in (b"one", b"two"):
            mapped[9000:9003] = word
            assert repo.cat(repo.pack(image))[9000:9003] == word


def test_unsaved_blocks_survive_a_killed_service(mounts, repo, image):
    write_at(image, 4000, b"x" * 200)
    expected = image.read_bytes()
    mounts.stop_service()
    with pytest.raises(vhs.SourceError, match="has stopped"):
        repo.pack(image.parent)
    with pytest.raises(vhs.ConflictError):
        repo.unmount(image.parent)
    mounts("vm", image.parent, writable=True)
    assert mounts.last.recovered
    assert image.read_bytes() == repo.cat(repo.pack(image)) == expected


def test_a_save_after_a_power_failure_equals_the_mount(mounts, repo, image, tmp_path):
    write_at(image, 0, b"first")
    repo.pack(image, name="vm")
    write_at(image, 500_000, b"unsaved")
    mounts.stop_service()
    (data,) = tmp_path.glob("state*/mounts/*/*.data")
    write_at(data, 0, b"later")  # The block reached the disk, and its state did not.
    mounts("vm", image.parent, writable=True)
    assert repo.cat(repo.pack(image)) == uncached(image)
    assert repo.pack(image).bytes_read == 0


def test_the_parts_of_a_vm_are_each_an_image(mounts, repo, source):
    write_tree(source, {"disk": noise(SIZE), "memory": noise(SIZE, 1), "state": "registers"})
    shown = mounts(repo.pack(parts={path.name: path for path in source.iterdir()}), writable=True)
    write_at(shown / "disk", 0, b"written")
    (shown / "state").write_text("other")
    assert mounts.save_and_compare(shown).bytes_read == 4096 + 5


def copied_by_extents(path):
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        copy, end = bytearray(size), 0
        while True:
            try:
                start = os.lseek(file.fileno(), end, os.SEEK_DATA)
            except OSError:
                return copy
            end = os.lseek(file.fileno(), start, os.SEEK_HOLE)
            copy[start:end] = os.pread(file.fileno(), end - start, start)


@pytest.mark.parametrize("seed", range(int(os.environ.get("VHS_TEST_SEEDS", 3))))
def test_random_operations_agree_with_a_plain_file(mounts, repo, source, seed):
    chooser = random.Random(seed)
    plain = write_tree(source, {"disk": noise(300_000) + bytes(400_000) + noise(300_001, 1)}) / "disk"
    repo.pack(plain, name="vm")
    image = mounts("vm", writable=True) / "disk"
    for _ in range(10):
        for _ in range(6):
            kind, grain = chooser.randrange(6), chooser.choice([1, 512, 4096])
            offset, length = (chooser.randrange(1, limit // grain) * grain for limit in (1_200_000, 150_000))
            for path in (plain, image):
                if kind == 0:
                    os.truncate(path, offset)
                elif kind == 1:
                    subprocess.run(["fallocate", "-p", f"-o{offset}", f"-l{length}", path], check=True)
                else:
                    write_at(path, offset, noise(length, offset))
        if chooser.random() < 0.2:
            mounts.stop_service()
            mounts("vm", image.parent, writable=True)
        assert uncached(image) == copied_by_extents(image) == plain.read_bytes()
        assert repo.cat(repo.pack(image.parent, name="vm")) == plain.read_bytes()


@contextmanager
def loop_mounted(image, point, options="loop"):
    point.mkdir()
    subprocess.run(["mount", "-o", options, image, point], check=True)
    try:
        yield point
    finally:
        subprocess.run(["umount", point], check=True)


def test_ext4_on_a_writable_image_is_saved_whole_when_frozen(mounts, repo, ext4_image, caplog):
    need(os.path.exists("/dev/loop-control"), "loop devices")
    need_program("e2fsck")
    repo.pack(ext4_image, name="vm")
    shown = mounts("vm", writable=True)
    files = {f"folder/{number}": noise(3000, number) for number in range(200)}
    with loop_mounted(shown / "disk.img", mounts.new_path()) as root:
        repo.pack(shown, name="vm")
        assert "--freeze" in caplog.text
        write_tree(root, files)
        saved = repo.pack(shown, name="vm", freeze=root)
        (root / "thawed").touch()

    assert saved.bytes_read < 4 << 20
    restored = mounts.restored(saved)
    subprocess.run(["e2fsck", "-fn", restored], check=True)
    with loop_mounted(restored, mounts.new_path(), "loop,ro") as root:
        assert {name: (root / name).read_bytes() for name in files} == files
