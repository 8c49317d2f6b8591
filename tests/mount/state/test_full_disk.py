"""The state folder's disk is full. Work can be saved and room freed, and no failed write passes for done."""

import errno
import mmap
import os

import pytest

import vhs
from benchmarks.compare import fingerprint
from tests.support.file_systems import ext4, fill_blocks, fill_inodes, tmpfs, xfs
from tests.support.mounts import bound, mounts_under
from tests.support.trees import assert_same_tree, noise, write_tree

SIZE, PAGE = 2 << 20, 4096
DISKS = {
    "tmpfs": lambda folder: tmpfs(folder, "16m", "nr_inodes=300"),
    "ext4": lambda folder: ext4(folder, 16 << 20, "-N", "300", "-b", "4096"),
    "ext4 with small blocks": lambda folder: ext4(folder, 16 << 20, "-N", "300", "-b", "1024"),
    "xfs": xfs,
}


class Disk:
    def __init__(self, folder):
        self.folder = folder
        (folder / "others").mkdir()
        self._filler = write_tree(folder, {"filler": ""}) / "filler"

    def fill(self, but=0):
        size = fill_blocks(self._filler).stat().st_size
        fill_inodes(self.folder / "others")
        os.truncate(self._filler, size - but)

    def free(self):
        os.truncate(self._filler, 0)


@pytest.fixture(params=DISKS)
def disk(request, mounts, tmp_path, monkeypatch):
    with DISKS[request.param](tmp_path / "disk") as folder:
        monkeypatch.setenv("VHS_STATE_DIR", str(folder / "state"))
        yield Disk(folder)


on_one_disk = pytest.mark.parametrize("disk", ["tmpfs"], indirect=True)


@pytest.fixture
def tree(repo, source):
    write_tree(source, {"a/one": "1", "a/other": "2"})
    (source / "b").mkdir()
    os.link(source / "a/one", source / "b/one")
    return repo.pack(source, name="tree")


@pytest.fixture
def image(repo, source):
    return repo.pack(write_tree(source.parent, {"memory": noise(SIZE)}) / "memory", name="image")


def test_every_mount_can_be_saved_and_unmounted(disk, mounts, repo, tree, image, tmp_path, caplog):
    plain, linked, dropped = (mounts(tree, writable=True) for _ in range(3))
    blocks, read_only = mounts(image, writable=True), mounts(tree)
    for path in (plain / "new", linked / "a/one", dropped / "new"):
        path.write_text("written")
    with (blocks / "memory").open("r+b") as file:
        file.write(b"written")

    for shown in (plain, linked, blocks):
        source = shown / "memory" if shown == blocks else shown
        disk.fill()
        with pytest.raises(vhs.ConflictError):
            repo.unmount(shown)
        mounts.save_and_compare(source, name=f"saved-{shown.name[-1]}")
        repo.unmount(shown)
    for shown in (read_only, dropped):
        disk.fill()
        repo.unmount(shown, discard=True)

    assert not (mounts_under(disk.folder) or repo.pin_list() or "WARNING" in caplog.text)
    repo.host_stop()
    left = {path.name for path in (disk.folder / "state").rglob("*") if not path.is_dir()}
    assert left == {"version", "host.log"}


def test_stopped_mounts_can_be_recovered(disk, mounts, repo, tree, image):
    places = {tree: mounts(tree, writable=True), image: mounts(image, writable=True)}
    (places[tree] / "a/one").write_text("written")
    (places[tree] / "a").rename(places[tree] / "moved")
    (places[image] / "memory").write_text("written")
    expected = {base: fingerprint(shown) for base, shown in places.items()}
    disk.fill()
    mounts.reboot()
    (disk.folder / "state/host.sock").unlink()  # As a service does that is asked to end.

    for base, shown in places.items():
        disk.fill()
        assert_same_tree(expected[base], mounts(base, shown, writable=True))
        written = "b/one" if base == tree else "memory"
        assert repo.cat(repo.pack(shown), written) == b"written"


@on_one_disk
def test_a_mount_that_a_container_still_has_is_not_taken_for_ended(disk, mounts, repo, tree, monkeypatch):
    monkeypatch.setattr("vhs.mount.unmount._EXIT_SECONDS", 0)
    shown = mounts(tree, writable=True)
    (shown / "new").write_text("early")
    repo.pack(shown)
    with bound(shown, mounts.new_path()) as inside:
        disk.fill()
        with pytest.raises(vhs.VhsError, match="still mounted elsewhere"):
            repo.unmount(shown)
        with (inside / "new").open("r+") as file:
            file.write("later")
    assert repo.cat(repo.pack(mounts(tree, shown, writable=True)), "new") == b"later"


@on_one_disk
def test_a_hard_link_that_has_lost_its_copied_name_still_counts(disk, mounts, repo, tree):
    shown = mounts(tree, writable=True)
    with (shown / "a/one").open("r+b", buffering=0) as file:
        (shown / "a/one").unlink()
        disk.fill()
        repo.pack(shown)
        file.write(b"2")
    with pytest.raises(vhs.ConflictError):
        repo.unmount(shown)
    assert repo.cat(repo.pack(shown), "b/one") == b"2"


@pytest.mark.parametrize("offset", [PAGE + 100, SIZE - 3 * PAGE])
def test_a_write_to_an_image_shows_as_far_as_it_succeeded(disk, mounts, repo, image, offset):
    shown, expected, data = mounts(image, writable=True), bytearray(noise(SIZE)), noise(1 << 20, 1)
    with (shown / "memory").open("r+b", buffering=0) as file:
        os.pwrite(file.fileno(), expected[offset : offset + 2 * PAGE], offset)
        disk.fill(but=9 * 1024)
        assert file.read() == expected  # Which the kernel then has cached.
        with pytest.raises(OSError, match="No space"):
            while True:
                done = os.pwrite(file.fileno(), data, offset)
                expected[offset : offset + done] = data[:done]
                offset += done
        assert os.pread(file.fileno(), 2 * SIZE, 0) == expected
    evict_pages(shown / "memory")
    assert (shown / "memory").read_bytes() == expected
    assert repo.cat(repo.pack(shown), "memory") == expected


def write_through_a_mapping(path, data, offset=0):
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        mapped[offset : offset + len(data)] = data
        with pytest.raises(OSError, match="No space"):
            mapped.flush()


def evict_pages(path):
    with path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@pytest.mark.parametrize("room_again", [False, True])
def test_mapped_writes_that_found_no_room_are_shown_and_saved(disk, mounts, repo, source, room_again):
    with (source / "memory").open("wb") as file:
        file.truncate(SIZE + 100)  # All of it is a hole, which a save would pass over.
    shown = mounts(repo.pack(source / "memory"), writable=True)
    disk.fill(but=100 << 10)
    write_through_a_mapping(shown / "memory", expected := noise(SIZE + 100, 1))
    evict_pages(shown / "memory")
    if room_again:
        disk.free()

    assert (shown / "memory").read_bytes() == expected
    with pytest.raises(vhs.ConflictError):
        repo.unmount(shown)
    assert repo.cat(repo.pack(shown), "memory") == expected
    repo.unmount(shown)


@on_one_disk
def test_held_pages_give_way_to_later_changes(disk, mounts, repo, image):
    memory = mounts(image, writable=True) / "memory"
    disk.fill()
    write_through_a_mapping(memory, data := noise(8 * PAGE, 1), PAGE)
    repo.pack(memory)
    disk.free()
    with memory.open("r+b", buffering=0) as file:
        os.pwrite(file.fileno(), b"x" * (2 * PAGE), PAGE + 10)
        file.truncate(7 * PAGE + 5)
        file.truncate(10 * PAGE)
    evict_pages(memory)

    expected = noise(SIZE)[:PAGE] + data[:10] + b"x" * (2 * PAGE) + data[2 * PAGE + 10 : 6 * PAGE + 5]
    assert memory.read_bytes() == repo.cat(repo.pack(memory), "memory") == expected.ljust(10 * PAGE, b"\0")


@on_one_disk
def test_pages_past_what_the_service_holds_fail_reads_and_saves(disk, mounts, repo, source):
    with (source / "memory").open("wb") as file:
        file.truncate(size := 257 << 20)
    memory = mounts(repo.pack(source / "memory"), writable=True) / "memory"
    disk.fill()
    write_through_a_mapping(memory, b"x" * size)
    evict_pages(memory)
    disk.free()

    with pytest.raises(OSError) as failure:
        memory.read_bytes()
    assert failure.value.errno == errno.EIO
    with pytest.raises(vhs.SourceError, match="Input/output error"):
        repo.pack(memory)
    with pytest.raises(vhs.ConflictError):
        repo.unmount(memory.parent)
