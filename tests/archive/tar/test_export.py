import io
import os
import shutil
import stat
import tarfile
import threading

import pytest

import vhs
from tests.support.archives import FAITHFUL, MIB, Pipe, member, run, tar_of, untar, write_sparse
from tests.support.needs import need, need_program, need_root
from tests.support.saves import save_table
from tests.support.trees import assert_same_tree, noise, write_tree
from vhs import _core
from vhs.catalog.refs import resolve
from vhs.format.records import Record
from vhs.snapshot.reader import Reader


@pytest.mark.parametrize("name", ["a.tar", "a.tar.zst"])
def test_gnu_tar_restores_everything(repo, awkward, tmp_path, name):
    need_program("zstd")
    packed = repo.pack(awkward)
    done = repo.export(packed, tmp_path / name)
    assert (done.format, done.bytes_written) == (name[2:], (tmp_path / name).stat().st_size)
    assert_same_tree(awkward, untar(tmp_path / name, tmp_path / "out"))
    assert (tmp_path / "out/sparse").stat().st_blocks * 512 < 5 * MIB
    assert repo.import_(tmp_path / name, parent=packed).bytes_stored == 0


def test_part_of_this_debian_round_trips_in_both_directions(repo, tmp_path):
    need_root()
    need(os.path.exists("/etc/debian_version"), "Debian")
    wanted = ["etc/alternatives", "etc/apt", "etc/pam.d", "etc/debian_version", "usr/sbin", "usr/share/perl5"]
    wanted += [
        "usr/bin/passwd",
        "usr/bin/su",
        "usr/bin/gunzip",
        "usr/bin/uncompress",
        "bin",
        "lib",
        "dev/null",
    ]
    root = tmp_path / "root"
    root.mkdir()
    run("cp", "-a", "--parents", *(path for path in wanted if os.path.lexists(f"/{path}")), root, cwd="/")

    run("tar", "-cf", tmp_path / "in.tar", "-Hpax", *FAITHFUL, "-C", root, ".")
    repo.restore(repo.import_(tmp_path / "in.tar"), tmp_path / "imported")
    assert_same_tree(root, tmp_path / "imported")
    repo.export(repo.pack(root), tmp_path / "out.tar")
    assert_same_tree(root, untar(tmp_path / "out.tar", tmp_path / "exported"))


def test_hard_links_among_fifos(repo, source, tmp_path):
    """GNU tar extracts these, though it does not record them."""
    os.mkfifo(source / "a")
    os.link(source / "a", source / "b")
    packed = repo.pack(source)
    repo.export(packed, tmp_path / "a.tar")
    assert_same_tree(source, untar(tmp_path / "a.tar", tmp_path / "out"))
    assert repo.import_(tmp_path / "a.tar", parent=packed).bytes_stored == 0


def test_files_that_share_only_a_link_group_keep_their_own_bytes(repo, tmp_path):
    plain = repo.import_(Pipe(tar_of(member("a", b"1"), member("b", b"2"))))
    with repo._call() as call:
        table, grouped = Reader(call, resolve(call.repo, plain.id)).cursor.load(), _core.Table()
        grouped.append(table.entry(0), [])
        for index in (1, 2):
            record = Record(*table.entry(index))._replace(link_group=7, link_count=2)
            grouped.append(record, table.extents(index))
    saved = save_table(repo, grouped)
    repo.restore(saved, tmp_path / "restored")
    repo.export(saved, tmp_path / "a.tar")
    assert_same_tree(tmp_path / "restored", untar(tmp_path / "a.tar", tmp_path / "out"))
    assert (tmp_path / "out/b").read_bytes() == b"2"


def test_python_reads_it_too(repo, awkward):
    archive = io.BytesIO()
    repo.export(repo.pack(awkward), archive)
    with tarfile.open(fileobj=io.BytesIO(archive.getvalue())) as tar:
        assert tar.extractfile("./sparse").read() == (awkward / "sparse").read_bytes()
        assert "user:1234:rw-\n" in tar.getmember("./a/b/one").pax_headers["SCHILY.acl.access"]


def test_an_image_is_one_member(repo, tmp_path):
    write_sparse(tmp_path / "disk.img", 9 << 30, [(0, 100_000), (5 << 30, 70_000), ((9 << 30) - 10, 10)])
    repo.export(repo.pack(tmp_path / "disk.img"), tmp_path / "a.tar")
    assert run("tar", "-tf", tmp_path / "a.tar") == b"disk.img\n"
    assert_same_tree(tmp_path / "disk.img", untar(tmp_path / "a.tar", tmp_path / "out") / "disk.img")


def test_deep_directories(repo):
    deep = repo.import_(Pipe(tar_of(member("d/" * 1500 + "x", b"x"))))
    archive = io.BytesIO()
    repo.export(deep, archive)
    assert repo.cat(repo.import_(Pipe(archive.getvalue())), "d/" * 1500 + "x") == b"x"


@pytest.mark.parametrize("name", ["a.tar", "a.tar.zst", "a.vhs"])
def test_a_failed_export_leaves_nothing(repo, source, tmp_path, name):
    packed = repo.pack(write_tree(source, {"file": noise(3 * MIB)}))
    pack = max((tmp_path / "repo/packs").rglob("*"), key=lambda path: path.stat().st_size)
    pack.chmod(0o600)
    with open(pack, "r+b") as file:
        file.seek(2 * MIB)
        file.write(b"damage")
    out = write_tree(tmp_path / "out", {f"old-{name}": "old"})
    for target in (out / name, out / f"old-{name}"):
        with pytest.raises(vhs.DamagedError, match=packed.id[:12]):
            repo.export(packed, target)
    assert {path.name: path.read_text() for path in out.iterdir()} == {f"old-{name}": "old"}


def test_a_cancelled_export_leaves_nothing(repo, source, tmp_path):
    packed, cancel = repo.pack(write_tree(source, {"file": noise(3 * MIB)})), threading.Event()
    with pytest.raises(vhs.CancelledError):
        repo.export(packed, source / "a.tar", cancel=cancel, progress=lambda now: now.done and cancel.set())
    assert os.listdir(source) == ["file"]


def test_a_stream_carries_on_when_gc_moves_the_data(repo, source, tmp_path):
    write_tree(source, {f"{n:02}{kind}": noise(400_000, f"{n}{kind}") for n in range(60) for kind in "ab"})
    old = repo.pack(source)
    for path in source.glob("*b"):
        path.unlink()
    kept = repo.pack(source)
    repo.forget(old)
    packs = [path for path in (tmp_path / "repo/packs").rglob("*") if path.stat().st_size > MIB]

    class Collecting(io.BytesIO):
        def write(self, data):
            if not self.tell():
                repo.gc(grace=0, thorough=True)
            return super().write(data)

    repo.export(kept, archive := Collecting())
    assert sum(not path.exists() for path in packs) > len(packs) / 2
    (tmp_path / "a.tar").write_bytes(archive.getvalue())
    assert_same_tree(source, untar(tmp_path / "a.tar", tmp_path / "out"))


def test_targets(repo, source, tmp_path):
    packed = repo.pack(write_tree(source, {"file": "text"}))
    (tmp_path / "private.tar").touch(0o600)
    repo.export(packed, tmp_path / "private.tar")
    assert stat.S_IMODE((tmp_path / "private.tar").stat().st_mode) == 0o600

    os.mkfifo(tmp_path / "fifo")
    with open(os.open(tmp_path / "fifo", os.O_RDONLY | os.O_NONBLOCK), "rb") as fifo:
        repo.export(packed, tmp_path / "fifo")
        assert fifo.read() == (tmp_path / "private.tar").read_bytes()

    with open(tmp_path / "open.tar", "w+b") as file:
        repo.export(packed, f"/dev/fd/{file.fileno()}")
        assert file.read() == (tmp_path / "private.tar").read_bytes()

    shutil.rmtree(source)
    for target, options, error, message in [
        (source / "a.tar", {}, vhs.TargetError, "No such file"),
        (tmp_path, {}, vhs.TargetError, "Is a directory"),
        (tmp_path / "a.tgz", {}, vhs.UsageError, "does not write .tgz"),
        (tmp_path / "a.tar", {"base": packed}, vhs.UsageError, "must end in .vhs"),
        (tmp_path / "a.tar", {"level": 3}, vhs.UsageError, "tar.zst"),
        (tmp_path / "a.tar", {"format": "zip"}, vhs.UsageError, "'zip'"),
    ]:
        with pytest.raises(error, match=message):
            repo.export(packed, target, **options)


@pytest.mark.parametrize("format", ["tar", "vhs"])
def test_a_full_disk(repo, source, format):
    class Full(io.BytesIO):
        def write(self, data):
            if self.tell() + len(data) > 1000:
                raise OSError(28, "No space left on device")
            return super().write(data)

    with pytest.raises(vhs.NoSpaceError, match="cannot write"):
        repo.export(repo.pack(write_tree(source, {"file": noise(MIB)})), Full(), format=format)
