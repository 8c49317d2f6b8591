"""Sparse diffs, and explicit ranges, laid over a stored file."""

import os
import random
import shutil
from contextlib import nullcontext

import pytest

import vhs
from tests.support.file_systems import mounted, overlay, tmpfs, xfs
from tests.support.trees import assert_same_tree, noise, write_tree
from vhs.catalog.refs import resolve
from vhs.format.records import Record
from vhs.save.options import SaveOptions
from vhs.save.save import save
from vhs.save.sources.origins import open_sources
from vhs.save.sources.patches import Patch, Patches, pack_ranges
from vhs.save.sources.scan import Scan

PAGE, SIZE = 4096, 2 << 20


def write_diff(path, memory, writes):
    """Write a diff as Firecracker does: the length, then the dirty pages. `memory` gets them too."""
    path.unlink(missing_ok=True)
    with open(path, "wb", buffering=0) as file:
        file.truncate(len(memory))
        for offset, data in writes.items():
            os.pwrite(file.fileno(), data, offset)
            memory[offset : offset + len(data)] = data
    return path


def read(snapshot, name="memory"):
    with snapshot.open(name) as file:
        return file.read()


@pytest.fixture
def memory(repo, source):
    """A memory image, saved under the name `vm`, with a hole in its third quarter."""
    memory = bytearray(noise(SIZE // 2) + bytes(SIZE // 4) + noise(SIZE // 4, 1))
    write_tree(source, {"memory": bytes(memory), "state": "first"})
    repo.pack(parts={"memory": source / "memory", "state": source / "state"}, name="vm")
    return memory


@pytest.fixture(params=[nullcontext, tmpfs, xfs, overlay])
def folder(request, tmp_path):
    (tmp_path / "folder").mkdir()
    with request.param(tmp_path / "folder") as folder:
        yield folder


def test_holes_inherit_zeros_overwrite_and_the_length_stays(cli, repo, memory, tmp_path, folder):
    writes = {
        0: noise(PAGE, 2),
        3 * PAGE: bytes(PAGE),
        15 * PAGE: noise(2 * PAGE, 3),
        32 * PAGE: bytes(40 * PAGE),
        SIZE // 2 + 5 * PAGE: noise(PAGE, 4),
    }
    diff = write_diff(folder / "diff", memory, writes)
    diff.read_bytes()  # Holes that are in the page cache are still holes.
    state = write_tree(tmp_path, {"state": "second"}) / "state"
    saved = cli.json("pack", "--sparse-diff", f"memory={diff}", "--part", f"state={state}", "--name", "vm")
    assert saved["bytes_read"] == sum(map(len, writes.values())) + len("second")
    assert saved["bytes_stored"] < 6 * PAGE
    repo.restore("vm", tmp_path / "out")
    assert (tmp_path / "out/memory").read_bytes() == memory
    assert (tmp_path / "out/state").read_text() == "second"


def test_the_parents_data_is_not_read(repo, source, tmp_path):
    memory = bytearray(noise(20 << 20))
    repo.pack(write_tree(source, {"memory": bytes(memory)}) / "memory", name="vm")
    data_packs = [path for path in (tmp_path / "repo").rglob("*") if path.stat().st_size >= 8 << 20]
    assert data_packs
    kept = {path: path.read_bytes() for path in data_packs}
    for path in data_packs:
        path.write_bytes(bytes(len(kept[path])))
    shutil.rmtree(os.environ["VHS_CACHE_DIR"])
    diff = write_diff(
        tmp_path / "diff", memory, {page * PAGE: noise(PAGE, page) for page in range(1, 5000, 3)}
    )
    with vhs.Repository.open(tmp_path / "repo") as cold:
        cold.pack(sparse_diffs={"memory": diff}, name="vm")
    for path, data in kept.items():
        path.write_bytes(data)
    repo.restore("vm", tmp_path / "out")
    assert (tmp_path / "out").read_bytes() == memory  # Still a snapshot of one file.


def test_many_generations(repo, memory, tmp_path):
    chance = random.Random(5)
    for generation in range(100):
        pages = chance.sample(range(SIZE // PAGE), generation % 12)
        writes = {page * PAGE: chance.choice([bytes(PAGE), chance.randbytes(PAGE)]) for page in pages}
        saved = repo.pack(sparse_diffs={"memory": write_diff(tmp_path / "diff", memory, writes)}, name="vm")
        if generation % 25 == 24:
            assert read(saved) == memory
            repo.restore(saved, tmp_path / "out", overwrite=True)
            assert (tmp_path / "out/memory").read_bytes() == memory
    repo.verify("vm", read_data=True)


def test_a_child_outlives_its_parent(encrypted, repo, memory, tmp_path):
    parent = repo.show("vm").id
    diff = write_diff(tmp_path / "diff", memory, {PAGE: noise(PAGE, 9)})
    repo.pack(sparse_diffs={"memory": diff}, name="vm")
    repo.forget(parent)
    repo.gc(grace=0, thorough=True)
    repo.pack(sparse_diffs={"memory": write_diff(diff, memory, {3 * PAGE: noise(PAGE, 8)})}, name="vm")
    repo.restore("vm", tmp_path / "out")
    assert (tmp_path / "out/memory").read_bytes() == memory


def test_beside_a_tree_that_is_saved_again(repo, source, tmp_path):
    memory = bytearray(noise(SIZE + 100))
    write_tree(source, {"memory": bytes(memory), "files/a": "a", "files/b": "b"})
    repo.pack(source, name="vm")  # Cut by content, not in blocks.
    for turn in range(3):
        write_tree(source, {f"files/new{turn}": "new"})
        (source / "files/a").chmod(0o600 + turn)
        (source / "files/b").unlink(missing_ok=True)
        diff = write_diff(tmp_path / "diff", memory, {turn * PAGE: noise(PAGE, turn), SIZE: noise(100, turn)})
        saved = repo.pack(parts={"files": source / "files"}, sparse_diffs={"memory": diff}, name="vm")
        repo.restore(saved, tmp_path / f"out{turn}")
        assert read(saved) == memory
        assert_same_tree(source / "files", tmp_path / f"out{turn}/files")


@pytest.mark.parametrize("length", [SIZE, SIZE - 5000, SIZE + 70_001])
def test_explicit_ranges(repo, memory, tmp_path, length):
    path = tmp_path / "written"
    with open(path, "wb") as file:
        file.write(b"x" * 100_000)
        file.truncate(length)
    ranges = [(70_000, 1_500_000), (10, 20), (15, 33), (length - 7, length)]
    expected, written = (memory + bytes(length))[:length], path.read_bytes()
    for start, end in ranges:
        expected[start:end] = written[start:end]
    (state := tmp_path / "state now").write_text("first")
    with open_sources(None, {"memory": path, "state": state}) as sources, repo._call() as call:
        patch = Patch(
            ranges=pack_ranges(ranges),
            under=resolve(call.repo, "vm"),
            metadata=Record(b"", 0o100640, mtime=7),
            resizes=True,
        )
        scan = Scan(sources=sources, excludes=b"", idmap=[], rehash=False, strict=True)
        saved = save(
            call, SaveOptions.check(), Patches(scan=scan, patches={b"memory": patch}, top=patch.under)
        )
    assert saved.bytes_read < 200_000  # Holes in a range are zeros, unread.
    repo.restore(saved, tmp_path / "out")
    assert (tmp_path / "out/memory").read_bytes() == expected
    assert (tmp_path / "out/memory").stat().st_mtime == 7
    assert (tmp_path / "out/state").read_text() == "first"


def test_bad_diffs_are_refused(cli, repo, memory, tmp_path):
    def refusal(path, *words, name="memory", status=1):
        return cli("pack", "--sparse-diff", f"{name}={path}", *words, status=status).stderr

    diff = write_diff(tmp_path / "diff", memory, {0: noise(PAGE)})
    short = write_diff(tmp_path / "short", bytearray(SIZE - PAGE), {})
    before = repo.show("vm").id
    assert "no parent" in refusal(diff)
    assert "no parent" in refusal(diff, "--name", "other")
    assert "has no file ram" in refusal(diff, "--name", "vm", name="ram")
    assert "parent's length" in refusal(short, "--name", "vm")
    assert "not a regular file" in refusal(tmp_path, "--name", "vm")
    assert "both" in refusal(diff, "--part", f"memory={diff}", "--name", "vm", status=2)
    assert "either" in refusal(diff, tmp_path, "--name", "vm", status=2)
    with open(diff, "r+b") as file:
        os.posix_fallocate(file.fileno(), 0, SIZE)
    assert "preallocated" in refusal(diff, "--name", "vm")
    assert repo.show("vm").id == before


@pytest.mark.parametrize("over", [nullcontext, overlay])
@pytest.mark.parametrize("words", [("-t", "ramfs"), ("-t", "tmpfs", "-o", "huge=always")])
def test_a_file_system_without_exact_holes_is_refused(repo, memory, tmp_path, words, over):
    with mounted(tmp_path / "ram", *words, "ram") as under, over(under) as folder:
        diff = write_diff(folder / "diff", memory, {0: noise(PAGE)})
        with pytest.raises(vhs.SourceError, match="does not keep holes"):
            repo.pack(sparse_diffs={"memory": diff}, name="vm")


@pytest.mark.parametrize("kind", ["tmpfs", "XFS that asks for large writes"])
def test_an_overlay_over_exact_holes_is_accepted(repo, memory, tmp_path, kind):
    words = ("-t", "tmpfs", "tmpfs")
    if kind != "tmpfs":
        with xfs(tmp_path / "disk"):
            words = ("-o", "loop,largeio,allocsize=1m", tmp_path / "disk.img")
    with mounted(tmp_path / "under", *words) as under, overlay(under) as folder:
        diff = write_diff(folder / "diff", memory, {PAGE: noise(PAGE, 2), 5 * PAGE: bytes(PAGE)})
        assert read(repo.pack(sparse_diffs={"memory": diff}, name="vm")) == memory
