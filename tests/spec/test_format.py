"""The spec, vhs and a reader that knows only the spec all agree."""

import ast
import os
import re
import stat
from pathlib import Path

import pytest

import vhs
from tests.spec import reader
from tests.support.saves import rewrite
from tests.support.trees import assert_same_tree, noise, write_tree

SPEC = Path(__file__).parents[2] / "spec/FORMAT.md"


def test_the_reader_imports_nothing_of_vhs():
    nodes = list(ast.walk(ast.parse(Path(reader.__file__).read_text())))
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    modules |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    assert not {name.partition(".")[0] for name in modules} & {"vhs", "tests", "benchmarks", "testbed"}


def test_the_worked_example(tmp_path):
    text = SPEC.read_text().partition("\n## Example\n")[2]
    blocks = re.findall(r"```text (\S+)\n(.*?)```", text, re.DOTALL)
    objects = {key: bytes.fromhex(re.sub("#.*", "", body)) for key, body in blocks}
    top = write_tree(tmp_path / "example", objects | {re.search("`(log/.*)`", text)[1]: ""})
    (root,) = (key for key in objects if key.startswith("snapshots/"))

    snapshot = reader.Snapshot(top, root)
    snapshot.restore(tmp_path / "by-spec")
    status = (tmp_path / "by-spec/hi").stat()
    assert (tmp_path / "by-spec/hi").read_bytes() == b"hello\n"
    assert (status.st_mode, status.st_mtime_ns) == (stat.S_IFREG | 0o644, 100 * 10**9)
    assert list(snapshot.pack_index(snapshot.entries[1].locations[0][0][0]).values()) == [0, 1, 1]
    with vhs.Repository.open(top) as repo:
        assert [item.id for item in repo.list()] == [snapshot.id]
        repo.verify(read_data=True)
        repo.restore(snapshot.id, tmp_path / "by-vhs")
    assert_same_tree(tmp_path / "by-spec", tmp_path / "by-vhs")


def test_the_reader_restores_a_tree_that_vhs_saved_in_steps(repo, source, tmp_path):
    write_tree(
        source, {"text": "words " * 99_999, "a/b/\udcff": noise(1 << 20), "a/.vhsignore": "x", "empty": ""}
    )
    (source / "many").mkdir()
    for number in range(10_000):
        os.mknod(f"{source}/many/{number}")
    with open(source / "scattered", "wb") as file:
        for number in range(1000):
            os.pwrite(file.fileno(), b"%d" % number, number << 17)
    (source / "a/symlink").symlink_to("../\udcfe")
    os.mkfifo(source / "fifo")
    for name in ("text", "fifo", "a/symlink"):
        os.link(source / name, source / "a/b" / os.path.basename(name), follow_symlinks=False)
    if os.geteuid() == 0:
        os.mknod(source / "device", stat.S_IFBLK | 0o600, os.makedev(60, 300))
        os.chown(source / "empty", 70_000, 5)
    (source / "empty").chmod(0o4750)
    os.setxattr(source / "a", "user.note", b"\0\1")
    os.utime(source / "text", ns=(0, -1_500_000_001))
    first = repo.pack(source, name="team/work", level=0)
    rewrite(source / "a/b/\udcff", b"compressible" * 999, 500_000)
    saved = repo.pack(source, name="team/work", tags={"turn": "é"}, exclude="*.log")

    snapshot = reader.Snapshot(repo.location, "names/team~work")
    snapshot.restore(tmp_path / "target")
    assert_same_tree(source, tmp_path / "target")
    assert snapshot.levels > 1
    assert (snapshot.id, snapshot.parent, snapshot.time) == (saved.id, first.id, saved.created_ns)
    assert (snapshot.excludes, snapshot.ignore_files) == (b"*.log", [(b"a", b"x")])
    assert reader.Snapshot(repo.location, f"snapshots/{saved.id}").tags == {"turn": "é"}
    frames = {frame for entry in snapshot.entries for frame, _ in entry.locations}
    assert {snapshot.pack_index(frame[0])[frame] for frame in frames} == {0}


def test_the_reader_restores_an_image_and_notices_damage(repo, source, tmp_path):
    write_tree(source, {"disk": noise(100_000) + bytes(1 << 20) + b"end"})
    root = f"snapshots/{repo.pack(source / 'disk', level=0).id}"
    reader.Snapshot(repo.location, root).restore(tmp_path / "copy")
    assert_same_tree(source / "disk", tmp_path / "copy")
    (pack,) = Path(repo.location).glob("packs/[0-9a-f]*")
    pack.chmod(0o600)
    rewrite(pack, b"damage", 50)
    with pytest.raises(reader.RefusedError, match="chunk ID"):
        reader.Snapshot(repo.location, root).restore(tmp_path / "damaged")


def test_the_reader_restores_sliced_extents(repo, source, tmp_path):
    write_tree(source, {"memory": noise(1 << 20)})
    repo.pack(parts={"memory": source / "memory"}, name="vm")
    with open(source / "diff", "wb") as file:
        file.truncate(1 << 20)
        os.pwrite(file.fileno(), noise(4096, 1), 8192)
    rewrite(source / "memory", noise(4096, 1), 8192)
    repo.pack(sparse_diffs={"memory": source / "diff"}, name="vm")
    snapshot = reader.Snapshot(repo.location, "names/vm")
    snapshot.restore(tmp_path / "target")
    assert any(skip for _, _, skip, _, _ in snapshot.entries[1].extents)
    assert (tmp_path / "target/memory").read_bytes() == (source / "memory").read_bytes()
