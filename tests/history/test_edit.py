"""Editing a snapshot with no restore."""

import io
import os
import random
import shutil
import subprocess

import pytest

import vhs
from tests.support.needs import need_root
from tests.support.reads import cold
from tests.support.trees import noise, write_tree
from vhs.catalog.refs import resolve
from vhs.snapshot.images import images_in
from vhs.snapshot.reader import Reader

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


def test_random_steps_equal_those_on_a_disk(repo, source, tmp_path):
    choice, donor = random.Random(0), tmp_path / "donor"
    for top in (source, donor):
        write_tree(top, {f"d{n % 3}/d{n % 4}/f{n}": noise(n, len(top.name)) for n in range(400)})
        for number in range(3):
            os.link(top / f"d{number}/d{number}/f{number}", top / f"d{number}/link")
            os.link(top / f"d{number}/d{number}/f{number}", top / f"d{(number + 1) % 3}/far")
        repo.pack(top, name=top.name)
    for turn in range(25):
        with repo.edit(name="source") as edit:
            for _ in range(4):
                path = "/".join(f"d{choice.randrange(4)}" for _ in range(choice.randint(1, 3)))
                action = choice.choice(["mkdir", "write", "graft", "remove"])
                if action == "remove" and (source / path).exists():
                    edit.remove(path)
                    shutil.rmtree(source / path)
                    continue
                (source / path).mkdir(parents=True, exist_ok=True)
                if action == "graft":
                    edit.graft(path, f"donor:{(part := choice.choice(['.', 'd0', 'd1/d1']))}")
                    shutil.rmtree(source / path)
                    subprocess.run(["cp", "-a", donor / part, source / path], check=True)
                elif action == "write":
                    edit.write(f"{path}/link", f"é {turn}")
                    (source / path / "link").unlink(missing_ok=True)
                    write_tree(source / path, {"link": f"é {turn}"})
                else:
                    edit.mkdir(path)
        assert {item.aspects for item in repo.diff(edit.saved, source)} <= {("mtime",)}
    repo.restore("source", tmp_path / "out")
    assert not repo.diff("source", tmp_path / "out")


def test_a_graft_and_a_removal_read_and_store_no_data(repo, source):
    donor = repo.pack(write_tree(source, {"lib/large": noise(3 * MIB), "other": noise(MIB, 1)}), name="v:1")
    image = repo.pack(source / "other")
    with cold(repo) as (opened, lengths):
        made = opened.edit(graft={"a/lib": "v:1:lib", "all": donor, "disk": image}, mkdir="a/lib/new")
        saved = opened.edit(made, remove=["all", "all/lib"], graft={".": f"{made.id}:a"})
    assert sum(lengths) < 20_000 and made.bytes_stored < 20_000
    assert repo.cat(made, "disk") == repo.cat(made, "all/other") == noise(MIB, 1)
    assert [*entries(repo, saved)] == ["lib", "lib/large", "lib/new"]
    repo.name_delete("v:1")
    repo.forget(made)
    repo.gc(thorough=True)
    assert repo.cat(saved, "lib/large") == noise(3 * MIB)


@pytest.mark.parametrize(
    ("steps", "error", "message"),
    [
        ({"remove": "missing/x"}, vhs.NotFoundError, "cannot remove missing/x: there is no such path"),
        ({"remove": "link/file"}, vhs.UsageError, "link is a symlink"),
        ({"remove": "/"}, vhs.UsageError, "top directory"),
        ({"remove": ""}, vhs.UsageError, "a path is empty"),
        ({"remove": "folder/.."}, vhs.UsageError, "'..' is not allowed"),
        ({"mkdir": "folder/file"}, vhs.UsageError, "cannot make folder/file: it is a file"),
        ({"mkdir": "link/x"}, vhs.UsageError, "link is a symlink"),
        ({"graft": {"link/x": "work"}}, vhs.UsageError, "link is a symlink"),
        ({"graft": {"x": "work:link/file"}}, vhs.UsageError, "link is a symlink"),
        ({"graft": {"x": "work:../x"}}, vhs.UsageError, "'..' is not allowed"),
        ({"graft": {"x": "work:missing"}}, vhs.NotFoundError, "there is no missing in snapshot"),
        ({"graft": {"x": "nobody:folder"}}, vhs.NotFoundError, "there is no name nobody"),
        ({"graft": {"x": "work:folder"}}, vhs.UsageError, "could be work or work:folder"),
        ({"graft": {".": "work:folder/file"}}, vhs.UsageError, "only a directory"),
        ({"graft": {"": "work"}}, vhs.UsageError, "a path is empty"),
    ],
)
def test_a_wrong_step_saves_nothing(repo, source, steps, error, message):
    (write_tree(source, {"folder/file": ""}) / "link").symlink_to("folder")
    repo.fork(repo.pack(source, name="work"), "work:folder")
    with pytest.raises(error, match=message):
        repo.edit(name="work", **steps)
    assert len(repo.list()) == 1


def test_a_block_saves_once_and_only_if_it_ends_well(repo):
    with pytest.raises(KeyError), repo.edit(name="work") as edit:
        edit.write("file", b"lost")
        raise KeyError
    with pytest.raises(vhs.UsageError, match="must stay open"), repo.edit() as edit, io.BytesIO(b"x") as file:
        edit.put("file", file)
    assert not repo.list()
    with repo.edit(name="work") as edit:
        edit.configure(env={"A": "1", "B": "2"})
        edit.configure(unset_env="A")
        with pytest.raises(vhs.UsageError, match="only when its `with` block has ended"):
            repo.show(edit.saved)
    assert repo.show("work").config == edit.saved.config == {"env": {"B": "2"}}
    for misuse in (edit.__enter__, lambda: edit.mkdir("late"), lambda: repo.edit("work").remove("early")):
        with pytest.raises(vhs.UsageError):
            misuse()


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
    cli("edit", "--name", "work", "--remove", "x", "--mkdir", "d/e", "--graft", "d/z=work:x")
    assert [*entries(repo, "work")] == ["d", "d/e", "d/z", "y"]
    assert "at least one of" in cli("edit", "work", status=2).stderr
    cli("edit", "--name", "work", "--put", f"year=2026/x={source}/a=b")
    assert repo.cat("work", "year=2026/x") == b"from a file"


def test_what_is_put_among_images_is_an_image(repo, source):
    data = noise(3 * MIB + 5)
    write_tree(source, {"disk": "old", "same": data})
    vm = repo.pack(parts={name: source / name for name in ("disk", "same")})
    saved = repo.edit(vm, put={"disk": source / "same", "state": io.BytesIO(b"x")})
    with repo._call() as call:
        assert len(images_in(Reader(call, resolve(call.repo, saved.id)).cursor)) == 3
    assert repo.cat(saved, "disk") == data and saved.bytes_stored < 20_000
    with pytest.raises(vhs.UsageError, match="an image that is grafted"):
        repo.edit(repo.pack(source / "disk"), graft={"disk": f"{repo.pack(source).id}:same"})


def test_each_put_has_the_bytes_that_it_was_given(repo, source):
    shared, file = io.BytesIO(b"hello"), source / "reused"
    with repo.edit() as edit:
        for name in "ab":
            edit.put(name, shared)
            file.write_text(name)
            edit.put(f"file-{name}", file)
        edit.put("version", "/proc/version")
    assert [repo.cat(edit.saved, name) for name in ("a", "b", "file-a", "file-b")] == [
        b"hello",
        b"hello",
        b"a",
        b"b",
    ]
    assert repo.cat(edit.saved, "version").startswith(b"Linux")
    with pytest.raises(vhs.SourceChangedError), repo.edit() as edit:
        edit.put("large", write_tree(source, {"reused": noise(MIB)}) / "reused")
        file.write_text("short")
    with pytest.raises(vhs.UsageError, match="only one path"):
        repo.edit(put=dict.fromkeys("ab", Trickle(b"once")))
