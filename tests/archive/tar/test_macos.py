"""Archives as bsdtar writes them, on Linux and, with what only it adds, on macOS."""

import base64
import gzip
import os
import tarfile

import pytest
import zstandard

import vhs
from tests.support.archives import (
    MIB,
    Pipe,
    files_of,
    folder,
    image_of,
    member,
    run,
    tar_of,
    write_sparse,
)
from tests.support.needs import need_program
from tests.support.trees import assert_same_tree, write_tree

APPLE_DOUBLE = b"\x00\x05\x16\x07\x00\x02\x00\x00Mac OS X        ".ljust(163, b"\0")
PROVENANCE = b"\x01\x02\x00abcdefgh"


def apple_xattr(name, value):
    return {
        f"LIBARCHIVE.xattr.com.apple.{name}": base64.b64encode(value).decode().rstrip("="),
        f"SCHILY.xattr.com.apple.{name}": value.decode(),
    }


@pytest.mark.parametrize("flags", [[], ["--gzip"], ["--bzip2"], ["--xz"], ["--zstd"]], ids=str)
def test_what_bsdtar_writes_to_a_pipe(repo, source, tmp_path, flags):
    need_program("bsdtar")
    write_tree(source, {"d/file": "text", "n" * 200: "long"})
    write_sparse(source / "sparse", 3 * MIB, [(MIB, 10)])
    os.link(source / "d/file", source / "link")
    for name in ("user.a=b c", "user.é%", "user.%25", "user.%", "user.lastuseddate#PS"):
        os.setxattr(source / "d/file", name, b"\0\n" + name.encode())
    archive = run("bsdtar", "-c", "--format=pax", *flags, "-f", "-", "-C", source, ".")
    repo.restore(repo.import_(Pipe(archive)), tmp_path / "out")
    assert_same_tree(source, tmp_path / "out")


def test_padding_after_zstd_hides_nothing(refused):
    padded = zstandard.compress(tar_of(member("a"))) + bytes(2 * MIB)
    refused(Pipe(padded + b"more"), vhs.SourceError, "corrupt")
    refused(Pipe(padded + zstandard.compress(tar_of(member("b")))), vhs.SourceError, "after its end marker")


def test_a_tar_from_macos_keeps_what_it_can_and_names_the_rest(repo, tmp_path, caplog):
    marked = apple_xattr("provenance", PROVENANCE)
    locked = {"SCHILY.fflags": "uchg,hidden", "SCHILY.acl.ace": "group:everyone:d::deny:12"}
    archive = tar_of(
        member("._.", APPLE_DOUBLE),
        folder("./", pax_headers=marked),
        member("./._main.py", APPLE_DOUBLE),
        member("./main.py", b"code", pax_headers=marked | locked | {"LIBARCHIVE.creationtime": "1"}),
        member("./._notes", b"the user's own"),
        member("./link", kind=tarfile.SYMTYPE, linkname="main.py", pax_headers=marked),
    )
    saved = repo.import_(Pipe(archive))
    assert list(files_of(repo, saved)) == ["._.", "._main.py", "._notes", "link", "main.py"]
    assert dict(repo.ls(saved, "main.py")[0].xattrs) == {"com.apple.provenance": PROVENANCE}
    doubles, acls, flags = caplog.messages
    assert "AppleDouble files of macOS metadata (._. and 1 more)" in doubles
    assert "NFSv4 ACLs were left out (main.py)" in acls
    assert "file flags were left out (main.py)" in flags
    assert repo.restore(saved, tmp_path / "out").not_restored
    assert (tmp_path / "out/link").read_text() == "code"


def test_a_large_resource_fork_is_refused_with_the_remedy(refused):
    icon = member("Icon\r", pax_headers=apple_xattr("ResourceFork", b"x" * 70_000))
    refused(Pipe(tar_of(icon)), vhs.SourceError, "com.apple.ResourceFork .* `tar --no-xattrs`")


def test_an_image_that_was_archived_on_macos_is_still_an_image(repo, tmp_path):
    members = [member("._.", APPLE_DOUBLE), folder("./"), member("./.DS_Store", b"Bud1")]
    for path, data in image_of(tar_of(member("file", b"1"))).items():
        parent, slash, name = path.rpartition("/")
        members += member(f"./{parent}{slash}._{name}", APPLE_DOUBLE), member(f"./{path}", data)
    (tmp_path / "a.tar").write_bytes(tar_of(*members))
    for archive in (tmp_path / "a.tar", Pipe(gzip.compress(tar_of(*members)))):
        assert files_of(repo, repo.import_(archive)) == {"file": b"1"}
