"""Putting files into a snapshot."""

import io
import os
import random
import subprocess

import pytest

import vhs
from tests.support.needs import need_root
from tests.support.trees import noise, write_tree

MIB = 1 << 20


class Trickle(io.RawIOBase):
    """A stream that cannot be read twice, and gives less than it is asked for."""

    def __init__(self, data):
        self._data = io.BytesIO(data)

    def readinto(self, buffer):
        return self._data.readinto(memoryview(buffer)[:70_001])


def entries(repo, ref):
    return {entry.path: entry for entry in repo.ls(ref, recursive=True)}


def test_only_the_files_and_their_new_directories_change(repo, source, tmp_path):
    need_root()
    write_tree(source, {"home/script": "old", "other/large": noise(MIB), ".env": "secret"})
    for path in (source / "home", source / "home/script"):
        os.chown(path, 1000, 1001)
        path.chmod(0o750)
    os.setxattr(source / "home/script", "user.kind", b"kept")
    os.setxattr(source / "home/script", "security.capability", bytes([1, 0, 0, 2]) + bytes(16))
    base = repo.pack(source, name="work", exclude=".env")
    (tool := write_tree(tmp_path, {"tool": "tool"}) / "tool").chmod(0o4711)

    put = {"/home/script": io.BytesIO(b"new"), "./home//a/b": tool, "home/a/c": io.BytesIO()}
    saved = repo.edit(put=put, name="work", tags={"turn": "2"})

    assert (saved.parent, saved.excludes, saved.tags, saved.bytes_read) == (
        base.id,
        (".env",),
        {"turn": "2"},
        7,
    )
    assert [change.path for change in repo.diff(base, "work")] == [
        "home",
        "home/a",
        "home/a/b",
        "home/a/c",
        "home/script",
    ]
    found = entries(repo, saved)
    assert {(entry.uid, entry.gid) for path, entry in found.items() if path.startswith("home")} == {
        (1000, 1001)
    }
    modes = {"home/script": 0o750, "home/a": 0o755, "home/a/b": 0o711, "home/a/c": 0o644}
    assert {path: found[path].mode for path in modes} == modes
    assert found["home/script"].xattrs == (("user.kind", b"kept"),)
    assert found["home/script"].mtime_ns > entries(repo, base)["home/script"].mtime_ns
    repo.restore(saved, source, overwrite=True)
    assert [(source / path).read_text() for path in ("home/script", "home/a/b", ".env")] == [
        "new",
        "tool",
        "secret",
    ]


@pytest.mark.parametrize("size", [0, 1, MIB - 1, MIB, MIB + 1, 2 * MIB, 5 * MIB + 3])
def test_data_is_cut_as_pack_cuts_it(repo, source, size):
    data = (noise(size // 2) + bytes(size // 4)).ljust(size, b"x")
    packed = repo.pack(write_tree(source, {"file": data}))
    for stream in (io.BytesIO(data), Trickle(data)):
        saved = repo.edit(packed, put={"copy": stream})
        assert repo.cat(saved, "copy") == data and saved.bytes_stored < 10_000
    repo.verify(read_data=True)


@pytest.mark.parametrize("replaced", ["a", "b", "ac", "abc"])
def test_the_other_names_of_a_hard_link_keep_their_bytes(repo, source, tmp_path, replaced):
    write_tree(source, {"a": "old"})
    for name in "bc":
        os.link(source / "a", source / name)
    saved = repo.edit(repo.pack(source), put={name: io.BytesIO(b"new") for name in replaced})
    repo.restore(saved, target := tmp_path / "target")
    for name in "abc":
        wanted = ("new", 1) if name in replaced else ("old", 3 - len(replaced))
        assert ((target / name).read_text(), (target / name).stat().st_nlink) == wanted
        assert entries(repo, saved)[name].links == wanted[1]
    assert not repo.diff(saved, repo.pack(target, rehash=True))


def test_random_puts_equal_writes_on_a_disk(repo, source):
    choice = random.Random(0)
    write_tree(source, {f"d{number % 7}/f{number}": noise(number, number) for number in range(600)})
    repo.pack(source, name="work")
    for turn in range(20):
        folders = ["".join(f"d{choice.randrange(9)}/" for _ in range(choice.randrange(4))) for _ in range(5)]
        files = {
            f"{folder}f{choice.randrange(600)}": noise(choice.choice([0, 9, 300_000]), turn)
            for folder in folders
        }
        repo.edit(name="work", put={path: io.BytesIO(data) for path, data in files.items()})
        assert not repo.diff("work", write_tree(source, files), content_only=True)
    repo.verify(read_data=True)


def test_from_nothing_and_into_a_snapshot_of_one_file(repo, source):
    first = repo.edit(put={"a/b": io.BytesIO(b"x")}, name="new")
    assert first.parent is None and [*entries(repo, "new")] == ["a", "a/b"]
    image = repo.pack(write_tree(source, {"disk": "old"}) / "disk")
    assert repo.cat(repo.edit(image, put={"disk": io.BytesIO(b"new")})) == b"new"
    with pytest.raises(vhs.UsageError, match="is the one file disk"):
        repo.edit(image, put={"other": io.BytesIO()})


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        (["../x"], "'..' is not allowed"),
        (["."], "names a directory"),
        (["new/"], "names a directory"),
        (["x" * 256], "a name has up to 255 bytes"),
        (["folder"], "cannot put folder: it is a directory"),
        (["folder/file/x"], "folder/file is a file"),
        (["link/x"], "link is a symlink"),
        (["link"], "it is a symlink; give the path that it leads to"),
        (["new", "new/x"], "new is a file"),
        (["new", "./new"], "new is given twice"),
        (["x/" * 5000 + "x"], "up to 4,096 bytes"),
        ([], "at least one"),
    ],
)
def test_a_wrong_path_is_refused_before_anything_is_read(repo, source, paths, message):
    (write_tree(source, {"folder/file": ""}) / "link").symlink_to("folder")
    base, stream = repo.pack(source, name="work"), Trickle(b"data")
    with pytest.raises(vhs.UsageError, match=message):
        repo.edit(name="work", put=dict.fromkeys(paths, stream))
    assert stream.read(9) == b"data" and [snapshot.id for snapshot in repo.list()] == [base.id]


def test_the_command(cli, repo, source, tmp_path):
    write_tree(source, {"a=b": "from a file"})
    with open(source / "a=b") as given:
        saved = cli.json("edit", "--name", "work", "--put", f"x={source}/a=b", "--put", "y=-", stdin=given)
    assert repo.cat(saved["id"], "x") == repo.cat("work", "y") == b"from a file"
    assert "no such file" in cli("edit", "work", "--put", f"x={tmp_path}/missing", status=3).stderr
    assert "Is a directory" in cli("edit", "work", "--put", f"x={source}", status=1).stderr
    assert (
        "only one path"
        in cli("edit", "--put", "x=-", "--put", "y=-", status=2, stdin=subprocess.DEVNULL).stderr
    )
