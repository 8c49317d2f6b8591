"""What the trees of one repository share, and what each is spared of another's troubles."""

import errno
import os
from itertools import islice, product
from pathlib import Path

import pytest

import vhs
from tests.support.mounts import evict_inodes
from tests.support.packs import objects
from tests.support.services import eventually, server_after
from tests.support.trees import assert_same_tree, noise, write_tree

pytestmark = pytest.mark.usefixtures("chosen_backend")

MIB = 1 << 20


def bytes_served(pid):
    return int(Path(f"/proc/{pid}/io").read_text().partition("wchar:")[2].split()[0])


def test_equal_files_of_unrelated_trees_are_served_once(repo, mounts, tmp_path):
    content, served = noise(4 * MIB), []
    for number in range(3):
        tree = {f"{number}/runtime": content} | {f"{number}/{n}": "" for n in range(600)}
        shown = mounts(repo.pack(write_tree(tmp_path / f"tree-{number}", tree)), writable=True)
        before = bytes_served(mounts.last.pid)
        assert (shown / f"{number}/runtime").read_bytes() == content
        served.append(bytes_served(mounts.last.pid) - before)
    assert served[0] >= len(content) and max(served[1:]) < 64 << 10


@pytest.fixture
def many_frames(repo, source):
    """The contents of the files of the name `many`, in order. They straddle pages and frames."""
    files = {f"{n:03}": noise(900_001 if n % 50 == 49 else 99_999, n) for n in range(500)}
    repo.pack(write_tree(source, files), name="many")
    return list(files.items())


def read_all(shown, files):
    assert [name for name, content in files if (shown / name).read_bytes() != content] == []
    return sum(len(content) for _, content in files)


def test_only_a_reader_that_goes_far_in_order_has_later_files_preloaded(mounts, many_frames):
    shown, server = mounts("many", writable=True), mounts.last.pid
    read = bytes_served(server) + read_all(shown, many_frames[:20])
    assert bytes_served(server) < read + 99_999
    read += read_all(shown, many_frames[20:150])
    rest = iter(many_frames[150:])

    def is_far_ahead():
        """Read on, since the reader may stand just before the end of what was preloaded."""
        nonlocal read
        read += read_all(shown, list(islice(rest, 1)))
        return bytes_served(server) > read + 2 * MIB

    eventually(is_far_ahead)
    read += read_all(shown, list(rest))
    assert bytes_served(server) < read + MIB


def test_kills_while_files_are_preloaded_are_only_a_pause_until_the_keeper_goes_too(mounts, many_frames):
    shown, server = mounts("many", writable=True), mounts.last.pid
    for first in (0, 100, 200):
        read_all(shown, many_frames[first : first + 100])
        mounts.kill(server)
        mounts.watch(server := server_after(server))
    read_all(shown, many_frames[300:400])
    mounts.stop_service()
    with pytest.raises(OSError):
        read_all(shown, many_frames[-1:])


def test_a_new_server_finds_the_files_that_are_open_in_any_sibling(repo, mounts, source):
    write_tree(source, {"shared": noise(MIB)})
    files = []
    for number in range(4):
        shown = mounts(repo.pack(write_tree(source, {"own": noise(MIB, number + 1)})), writable=True)
        files.append(os.open(shown / "own", os.O_RDONLY))
    files.append(os.open(shown / "shared", os.O_RDONLY))
    mounts.kill(mounts.last.pid)
    try:
        assert [os.read(file, MIB) for file in files] == [noise(MIB, seed) for seed in (1, 2, 3, 4, 0)]
    finally:
        for file in files:
            os.close(file)
    assert server_after(mounts.last.pid)


def test_damage_fails_only_the_reads_that_have_no_sound_copy(repo, mounts, source, tmp_path):
    write_tree(source, {"lost": noise(MIB, 1), "twice": noise(MIB, 2)})
    damaged = mounts(repo.pack(source, level=0), writable=True)
    (pack,) = (Path(repo.location, key) for key in objects(repo, "packs/"))
    os.close(os.open(damaged / "twice", os.O_RDONLY))  # The server learns this placement first.
    data = bytearray(pack.read_bytes())
    for content in (noise(MIB, 1), noise(MIB, 2)):
        data[data.index(content[5000:5032])] ^= 1
    pack.chmod(0o644)
    pack.write_bytes(data)
    with pytest.raises(vhs.DamagedError):
        repo.verify(read_data=True)
    sound = mounts(repo.pack(write_tree(tmp_path / "sound", {"again": noise(MIB, 2)})), writable=True)
    assert (sound / "again").read_bytes() == noise(MIB, 2)
    with pytest.raises(OSError) as failure:
        (damaged / "lost").read_bytes()
    assert failure.value.errno == errno.EIO
    assert (damaged / "twice").read_bytes() == noise(MIB, 2)


def test_a_tree_follows_gc_and_a_sibling_that_has_gone(repo, mounts, source, tmp_path):
    write_tree(source, {f"file-{n}": noise(50_000, n) for n in range(100)})
    first = mounts(old := repo.pack(source), writable=True)
    assert (first / "file-0").read_bytes() == noise(50_000, 0)
    for n in range(0, 100, 2):
        os.unlink(source / f"file-{n}")
    second = mounts(repo.pack(source), writable=True)
    repo.unmount(first)
    repo.forget(old)
    packs = objects(repo, "packs/").keys()
    repo.gc(thorough=True)
    assert packs - objects(repo, "packs/").keys()
    evict_inodes(tmp_path)
    assert_same_tree(source, second)


def test_data_and_holes_are_found_as_in_the_view(repo, mounts, source):
    with open(source / "sparse", "wb") as file:
        for block in (1, 2, 5, 9):
            os.pwrite(file.fileno(), noise(64 << 10, block), block << 16)
        file.truncate(12 << 16)
    saved = repo.pack(write_tree(source, {"dense": noise(300_000)}))

    def found(top):
        for name in ("sparse", "dense"):
            with open(top / name, "rb", buffering=0) as file:
                for offset, whence in product(range(0, 13 << 16, 1 << 15), (os.SEEK_DATA, os.SEEK_HOLE)):
                    try:
                        yield file.seek(offset, whence)
                    except OSError as error:
                        yield -error.errno

    expected = list(found(mounts(saved)))
    assert list(found(mounts(saved, writable=True))) == expected and {1 << 16, 3 << 16, -errno.ENXIO} < {
        *expected
    }
