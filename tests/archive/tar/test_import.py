import bz2
import gzip
import io
import lzma
import os
import random
import shutil
import sys
import tarfile
import threading

import pytest
import zstandard

import vhs
from tests.support.archives import (
    FAITHFUL,
    MIB,
    Pipe,
    files_of,
    folder,
    hard_link,
    member,
    run,
    symlink,
    tar_of,
    untar,
    write_sparse,
)
from tests.support.trees import assert_same_tree, noise, write_tree
from vhs.catalog.refs import resolve

PLAIN = tar_of(folder("d"), member("d/one", noise(300_000)), member("two", b"2" * 5000))
FILES = {"d": None, "d/one": noise(300_000), "two": b"2" * 5000}
COMPRESSORS = {
    "gzip": gzip.compress,
    "zstd": zstandard.ZstdCompressor(write_checksum=True).compress,
    "xz": lambda data: lzma.compress(data, preset=0),
    "bzip2": bz2.compress,
}


def content_id(repo, snapshot):
    """Give an ID that is equal only if every entry, chunk boundary and hard-link group is."""
    with repo._call() as call:
        return resolve(call.repo, snapshot.id).snapshot.manifest.content_id


@pytest.mark.parametrize("version", ["0.0", "0.1", "1.0"])
def test_a_pax_archive_imports_as_its_tree_packs(repo, awkward, tmp_path, version):
    run(
        "tar",
        "-cSf",
        tmp_path / "a.tar",
        "-Hpax",
        f"--sparse-version={version}",
        *FAITHFUL,
        "-C",
        awkward,
        ".",
    )
    imported = repo.import_(tmp_path / "a.tar")
    repo.restore(imported, tmp_path / "out")
    assert_same_tree(awkward, tmp_path / "out")
    packed = repo.pack(awkward, parent=imported)
    assert content_id(repo, packed) == content_id(repo, imported)
    assert packed.bytes_stored == 0


def test_a_gnu_archive_imports_as_gnu_tar_extracts_it(repo, awkward, tmp_path):
    run("tar", "-cSf", tmp_path / "a.tar", "-Hgnu", "--label=volume", "-C", awkward, ".")
    repo.restore(repo.import_(tmp_path / "a.tar"), tmp_path / "out")
    assert_same_tree(untar(tmp_path / "a.tar", tmp_path / "expected"), tmp_path / "out")


@pytest.mark.parametrize("form", ["v7", "ustar", "oldgnu"])
def test_older_forms(repo, source, tmp_path, form):
    write_tree(source, {"a/b": "1", ("p" * 90 + "/" + "n" * 90 if form != "v7" else "c"): "2"})
    os.symlink("a/b", source / "link")
    run("tar", "-cf", tmp_path / "a.tar", f"--format={form}", "-C", source, ".")
    repo.restore(repo.import_(tmp_path / "a.tar"), tmp_path / "out")
    assert_same_tree(untar(tmp_path / "a.tar", tmp_path / "expected"), tmp_path / "out")


@pytest.mark.parametrize("flags", [[], ["-S"]], ids=["zeros", "holes"])
def test_any_layout_of_data_chunks_as_in_a_pack(repo, source, tmp_path, flags):
    chance = random.Random(1)
    edges = [
        1,
        4096,
        65_535,
        65_536,
        131_072,
        262_144,
        262_145,
        MIB - 1,
        MIB,
        MIB + 1,
        2 * MIB,
        4 * MIB + 65_536,
    ]
    for number, size in enumerate(edges * 3):
        starts = [chance.choice([0, size - 1, chance.randrange(size)]) for _ in range(chance.randrange(4))]
        regions = [(start, min(size - start, chance.choice(edges))) for start in starts]
        write_sparse(source / str(number), size, regions)
    run("tar", "-cf", tmp_path / "a.tar", "-Hpax", *flags, "-C", source, ".")
    assert content_id(repo, repo.import_(tmp_path / "a.tar")) == content_id(repo, repo.pack(source))


def test_a_terabyte_of_hole_is_not_walked(repo, source, tmp_path):
    write_sparse(source / "huge", 1 << 40, [(1 << 39, 4096)])
    run("tar", "-cSf", tmp_path / "a.tar", "-Hpax", "-C", source, ".")
    imported = repo.import_(tmp_path / "a.tar", max_size="2M")
    assert content_id(repo, imported) == content_id(repo, repo.pack(source))
    assert repo.export(imported, tmp_path / "b.tar").bytes_written < MIB


@pytest.mark.parametrize("kind", COMPRESSORS)
def test_compressed_in_several_streams(repo, tmp_path, kind):
    data = b"".join(COMPRESSORS[kind](part) for part in (PLAIN[:100], b"", PLAIN[100:]))
    (tmp_path / "no-ending").write_bytes(data)
    for archive in (tmp_path / "no-ending", Pipe(data)):
        saved = repo.import_(archive)
        assert files_of(repo, saved) == FILES
        assert saved.bytes_read == len(data)


@pytest.mark.parametrize("kind", COMPRESSORS)
def test_compressed_data_that_is_cut_or_corrupt(refused, kind):
    data = COMPRESSORS[kind](PLAIN)
    for length in (8, len(data) // 2, len(data) - 3):
        refused(Pipe(data[:length]), vhs.SourceError, "cut short|corrupt")
    for at in (len(data) // 2, len(data) - 3):
        refused(Pipe(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]), vhs.SourceError, "corrupt")


def test_zstd_with_skippable_frames_and_runs(repo):
    skippable = b"\x50\x2a\x4d\x18\x03\0\0\0abc"
    data = skippable + zstandard.compress(tar_of(member("runs", b"x" * 3 * MIB))) + skippable
    assert repo.cat(repo.import_(Pipe(data)), "runs") == b"x" * 3 * MIB


def test_open_files_are_read_from_where_they_are(repo, tmp_path):
    (tmp_path / "a").write_bytes(b"prefix" + PLAIN)
    (tmp_path / "a.gz").write_bytes(gzip.compress(b"prefix" + PLAIN))
    with open(tmp_path / "a", "rb") as plain, gzip.open(tmp_path / "a.gz") as wrapped:
        for file in (plain, wrapped):
            file.read(6)
            assert files_of(repo, repo.import_(file)) == FILES


def test_a_tar_cut_anywhere_fails(refused):
    whole = tar_of(member("one", b"1" * 600), member("n" * 200, b"2"), folder("last"))
    end = len(whole) - 1024
    for length in [*range(512, end + 1, 512), *range(700, end, 512)]:
        refused(Pipe(whole[:length]), vhs.SourceError, "cut short")


@pytest.mark.parametrize(
    ("second", "message"),
    [(b"\1" * 512, "header at byte 1,024 is corrupt"), (bytes(512), "after its end marker")],
)
def test_a_bad_second_header_fails(refused, second, message):
    whole = tar_of(member("one", b"1"), member("two", b"2"), member("three", b"3"))
    refused(Pipe(whole[:1024] + second + whole[1536:]), vhs.SourceError, message)


SLASHED = [tarfile.REGTYPE, tarfile.AREGTYPE, tarfile.CONTTYPE]
WITHOUT_DATA = [tarfile.DIRTYPE, tarfile.LNKTYPE, tarfile.SYMTYPE, tarfile.CHRTYPE, tarfile.FIFOTYPE]


@pytest.mark.parametrize("kind", SLASHED + WITHOUT_DATA)
@pytest.mark.parametrize("claim", [{"size": 1024}, {"size": 1 << 32}, {"pax_headers": {"size": "700"}}])
def test_a_size_with_no_data_hides_nothing(repo, kind, claim):
    def imported(**fields):
        odd, last = (
            member(name + "/" * (kind in SLASHED), kind=kind, linkname="a", **fields) for name in "xy"
        )
        return repo.import_(Pipe(tar_of(member("a", b"1"), odd, member("b", b"2"), member("c", b"3"), last)))

    saved = imported(**claim)
    assert list(files_of(repo, saved)) == ["a", "b", "c", "x", "y"]
    assert content_id(repo, saved) == content_id(repo, imported())


@pytest.mark.parametrize("kind", [*SLASHED, b"D"])
@pytest.mark.parametrize("data", [b"listing" * 100, bytes(1500)], ids=["text", "zeros"])
def test_the_data_of_a_directory_is_passed_over(repo, kind, data):
    saved = repo.import_(Pipe(tar_of(member("d/", data, kind), member("d/f", b"1"))))
    assert files_of(repo, saved) == {"d": None, "d/f": b"1"}


def sparse(size, regions, data):
    return member("s", data, pax_headers={"GNU.sparse.size": str(size), "GNU.sparse.map": regions})


BAD = {
    "dots": ([member("a/../../x")], "leads outside"),
    "absolute": ([member("/etc/x")], "leads outside"),
    "dots in pax": ([member("x", pax_headers={"path": "../x"})], "leads outside"),
    "link out": ([hard_link("x", "../y")], "leads outside"),
    "link to nothing": ([hard_link("x", "y")], "hard link to y"),
    "link to a directory": ([folder("y"), hard_link("x", "y")], "hard link to y"),
    "link through a symlink": ([member("d/f"), symlink("s", "d"), hard_link("x", "s/f")], "hard link to s/f"),
    "duplicate": ([member("a/x"), member("./a//x")], "a/x twice"),
    "directory twice": ([folder("d"), folder("d", mode=0o700)], "d twice"),
    "under a symlink": (
        [folder("d"), symlink("s", "d"), member("s/x")],
        "s/x lies under s, which is a symlink",
    ),
    "symlink afterwards": ([member("s/x"), symlink("s", "/")], "under s"),
    "under a file": ([member("f"), member("f/x")], "f/x lies under f"),
    "top is a file": ([member(".")], "not a directory"),
    "long name": ([member("n" * 256)], "over 255 bytes"),
    "long path": ([member("d/" * 40_000 + "x")], "over 65,536 bytes"),
    "many deep paths": (
        [member(f"{n}/" + "d/" * 30_000 + "x") for n in range(9)],
        "paths and attributes take",
    ),
    "global": ([member("g", b"20000 c=" + b"x" * 19_991 + b"\n", tarfile.XGLTYPE)], "over 16 KiB"),
    "nul": ([member("x", pax_headers={"path": "a\0b"})], "NUL"),
    "no target": ([symlink("s", "")], "target is empty"),
    "owner": ([member("x", uid=1 << 32)], "owner is out of range"),
    "time": ([member("x", pax_headers={"mtime": "9" * 20})], "out of range"),
    "number": ([member("x", pax_headers={"size": "-1"})], "malformed"),
    "type": ([member("x", kind=b"M")], "not a kind of file"),
    "xattr": ([member("x", pax_headers={"SCHILY.xattr.user.a": "v" * 70_000})], "attribute user.a"),
    "acl": ([member("x", pax_headers={"SCHILY.acl.access": "user::rw-"})], "ACL lacks"),
    "acl user": ([member("x", pax_headers={"SCHILY.acl.access": "user:no-such-one:rw-"})], "no-such-one"),
    "pax": ([member("p", b"99 path=x\n", tarfile.XHDTYPE), member("x")], "pax header is malformed"),
    "huge pax": ([member("p", kind=tarfile.XHDTYPE, size=1 << 30)], "over 16 MiB"),
    "holes overlap": ([sparse(9, "0,2,1,2", b"abcd")], "out of order"),
    "holes too long": ([sparse(9, "8,2", b"ab")], "does not fit"),
    "holes without data": ([sparse(9, "0,4", b"ab")], "does not fit"),
}


@pytest.mark.parametrize("case", BAD)
def test_bad_members_are_refused(refused, case):
    members, message = BAD[case]
    refused(Pipe(tar_of(*members)), vhs.SourceError, message)


def test_mangled_headers_never_crash(repo, awkward, tmp_path):
    whole = run("tar", "-cSHpax", *FAITHFUL, "-C", awkward, "z", "a/z", "null", "a/b/one", "hole" * 30)
    chance, failures = random.Random(0), 0
    for _ in range(150):
        data = bytearray(whole)
        at = chance.choice([at for at, byte in enumerate(whole) if byte])
        data[at] = chance.choice(b"\0\x80\xff -9/=\nxgLS15")
        start = at - at % 512
        if whole[start + 257 : start + 262] == b"ustar":
            data[start + 148 : start + 156] = b" " * 8
            data[start + 148 : start + 155] = b"%06o\0" % sum(data[start : start + 512])
        try:
            repo.export(repo.import_(Pipe(data)), io.BytesIO())
        except vhs.SourceError:
            failures += 1
    assert 20 < failures < 150


def test_what_is_not_an_archive(refused, source, tmp_path):
    refused(Pipe(b""), vhs.SourceError, "is empty")
    refused(Pipe(b"PK\3\4" * 300), vhs.SourceError, "is not a tar")
    refused(source, vhs.UsageError, "vhs pack")
    refused(tmp_path / "missing", vhs.NotFoundError, "no such file")
    refused(io.StringIO(), vhs.UsageError, "binary")


def test_limits(repo, refused, tmp_path):
    many = tar_of(*(member(str(number)) for number in range(11)))
    assert repo.import_(Pipe(many), max_entries=11).entries == 12
    refused(Pipe(many), vhs.SourceError, "over 10 entries", max_entries=10)
    refused(Pipe(tar_of(member("d/" * 11 + "x"))), vhs.SourceError, "over 10 entries", max_entries=10)
    refused(Pipe(gzip.compress(PLAIN)), vhs.SourceError, "over 102,400 bytes", max_size="100K")


def test_a_bomb_is_refused_by_its_header_or_as_it_expands(refused, tmp_path):
    header = tar_of(member("bomb", size=1 << 40), end=False)
    bomb = zstandard.compress(header) + zstandard.compress(bytes(64 * MIB)) * 1000
    (tmp_path / "bomb").write_bytes(bomb)
    refused(tmp_path / "bomb", vhs.SourceError, "unpacks to over .* raise --max-size")
    refused(Pipe(bomb), vhs.SourceError, "unpacks to over .* raise --max-size")


def test_directories_that_are_implied_late_or_repeated(repo):
    late = folder("a", mode=0o700, uid=7)
    saved = repo.import_(Pipe(tar_of(member("a/b/c"), late, late)))
    assert [(e.path, e.mode, e.uid) for e in repo.ls(saved, recursive=True)] == [
        ("a", 0o700, 7),
        ("a/b", 0o755, 0),
        ("a/b/c", 0o644, 0),
    ]
    assert repo.import_(Pipe(bytes(10240))).entries == 1


def test_acls_as_text_alone(repo, awkward, tmp_path):
    run("tar", "-cf", tmp_path / "a.tar", "--acls", "-C", awkward, "--no-recursion", "a", "a/b", "a/b/one")
    imported, packed = repo.import_(tmp_path / "a.tar"), repo.pack(awkward)
    assert repo.ls(imported, "a/b/one") == repo.ls(packed, "a/b/one")
    assert repo.ls(imported)[0] in repo.ls(packed)


def test_what_libarchive_and_git_write(repo, awkward):
    records = {
        "SCHILY.acl.access": "user::rw-,group::r--,other::r--,user:far:rw-:1234,group:root:r--:0,mask::r--",
        "SCHILY.xattr.user.a%20b": "hi",
        "LIBARCHIVE.xattr.user.a%20b": "aGk",
    }
    start = tarfile.TarInfo.create_pax_global_header({"comment": "a commit", "uid": "5"})
    (entry,) = repo.ls(repo.import_(Pipe(start + tar_of(member("x", pax_headers=records)))))
    acl = os.getxattr(awkward / "a/b/one", "system.posix_acl_access")
    assert (entry.uid, dict(entry.xattrs)) == (5, {"system.posix_acl_access": acl, "user.a b": b"hi"})


@pytest.mark.parametrize("as_stream", [False, True])
def test_stale_hints_cost_a_file_a_second_reading_and_a_stream_nothing(tmp_path, as_stream):
    (tmp_path / "a.tar").write_bytes(PLAIN)
    vhs.Repository.init(tmp_path / "repo").close()
    shutil.copytree(tmp_path / "repo", tmp_path / "backup")
    with vhs.Repository.open(tmp_path / "repo") as repo:
        repo.import_(tmp_path / "a.tar")
    shutil.rmtree(tmp_path / "repo")
    os.rename(tmp_path / "backup", tmp_path / "repo")
    with vhs.Repository.open(tmp_path / "repo") as repo:
        saved = repo.import_(Pipe(PLAIN) if as_stream else tmp_path / "a.tar")
        assert files_of(repo, saved) == FILES


def test_a_stream_that_loses_a_race_with_gc_says_so(repo, refused):
    first = repo.import_(Pipe(PLAIN))

    class Racing(Pipe):
        def readinto(self, buffer):
            count = super().readinto(buffer)
            if not count and repo.list():
                repo.forget(first)
                repo.gc(grace=0)
            return count

    with pytest.raises(vhs.StoreUnavailableError, match="cannot be read twice"):
        repo.import_(Racing(PLAIN))
    assert not repo.list()
    assert files_of(repo, repo.import_(Pipe(PLAIN))) == FILES


def test_cancelling_commits_nothing(refused):
    cancel = threading.Event()
    archive = Pipe(tar_of(member("large", noise(12 * MIB))))
    options = {"cancel": cancel, "progress": lambda now: now.done > 8 * MIB and cancel.set()}
    refused(archive, vhs.CancelledError, "cancelled", **options)


def test_the_command_line(cli, repo, tmp_path):
    (tmp_path / "a.tar").write_bytes(PLAIN)
    first = cli("import", tmp_path / "a.tar", "--name", "base", "--tag", "k=v").stdout.strip()
    with cli.start("export", "base", "-", "--format", "tar.zst") as exporter:
        second = cli.json("import", "-", "--name", "base", stdin=exporter.stdout)
    assert (second["parent"], second["bytes_stored"], repo.show(first).tags) == (first, 0, {"k": "v"})
    (tmp_path / "a.tar").write_bytes(PLAIN[:1024])
    assert "a.tar: it is cut short" in cli("import", tmp_path / "a.tar", status=1).stderr
    assert "--json" in cli("export", "base", "-", "--json", status=2).stderr


@pytest.mark.parametrize(("kind", "module"), [("xz", "lzma"), ("bzip2", "bz2")])
def test_a_python_without_the_decompressor_says_what_to_do(repo, tmp_path, monkeypatch, kind, module):
    (tmp_path / "archive").write_bytes(COMPRESSORS[kind](bytes(1024)))
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(vhs.VhsError, match=f"built without {module}; pipe it through `{kind} -dc`"):
        repo.import_(tmp_path / "archive")
