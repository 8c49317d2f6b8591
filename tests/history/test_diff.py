import os
import random
from pathlib import Path

import pytest

import vhs
from benchmarks.compare import fingerprint
from tests.support.needs import need_root
from tests.support.trees import noise, write_tree
from vhs.cache.stats import trust_of
from vhs.manifest import pages

PAGE = 4096


def summary(differences):
    return {item.path: item.aspects or item.change for item in differences}


@pytest.fixture(params=["snapshot", "directory", "directory with no cache"])
def diff(request, repo, source, tmp_path):
    """From `base` to what is now at `other`, which must be the same however that is given."""

    def compare(other=source, **options):
        if request.param == "snapshot":
            return summary(repo.diff("base", repo.pack(other, parent="base"), **options))
        if request.param == "directory":
            return summary(repo.diff("base", other, **options))
        with vhs.Repository.open(repo.location, cache_dir=tmp_path / "cold") as cold:
            return summary(cold.diff("base", other, **options))

    return compare


def rewrite(path, data, at=0):
    before = path.stat()
    with path.open("r+b") as file:
        file.seek(at)
        file.write(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_each_kind_of_change(repo, source, diff):
    files = ("same", "bytes", "mode", "time", "xattr", "linked", "kind", "old/file")
    write_tree(source, dict.fromkeys(files, "data"))
    (source / "link").symlink_to("here")
    os.utime(source / "link", (1, 1), follow_symlinks=False)
    repo.pack(source, name="base")
    assert diff() == {}

    rewrite(source / "bytes", b"DATA")
    (source / "mode").chmod(0o751)
    os.utime(source / "time", (5, 5))
    os.setxattr(source / "xattr", "user.a", b"b")
    os.link(source / "linked", source / "linked-too")
    (source / "kind").unlink()
    (source / "kind").mkdir()
    (source / "old").rename(source / "new")
    (source / "link").unlink()
    (source / "link").symlink_to("away")
    os.utime(source / "link", (1, 1), follow_symlinks=False)
    os.utime(source, (7, 7))

    moved = {"old": "removed", "old/file": "removed", "new": "added", "new/file": "added"}
    content = {"bytes": ("content",), "link": ("content",), "kind": ("type",), "linked-too": "added", **moved}
    metadata = {".": "mtime", "mode": "mode", "time": "mtime", "xattr": "xattrs", "linked": "links"}
    assert diff() == content | {path: (aspect,) for path, aspect in metadata.items()}
    assert diff(content_only=True) == content
    assert diff(path=["old", "new/file", "same"]) == {key: moved[key] for key in moved.keys() - {"new"}}
    with pytest.raises(vhs.NotFoundError, match="either side"):
        diff(path="absent")


@pytest.mark.parametrize("seed", range(2))
def test_random_edits_to_a_tree_of_many_pages(repo, source, diff, seed):
    chooser = random.Random(seed)
    paths = [f"d{n % 7}/f{n}" for n in range(900)]
    write_tree(source, {path: path for path in paths})
    repo.pack(source, name="base")
    expected = {}
    for path in chooser.sample(paths, 30):
        action = chooser.choice(["removed", "added", ("content",)])
        if action == "removed":
            (source / path).unlink()
        elif action == "added":
            write_tree(source, {(path := path + "+"): "new"})
        else:
            rewrite(source / path, b"!")
        expected[path] = action
    assert diff(content_only=True) == expected
    within = {path: action for path, action in expected.items() if path.startswith("d3/")}
    assert diff(content_only=True, path="d3") == within


def test_equal_pages_are_not_read(repo, source, monkeypatch):
    write_tree(source, {f"f{n}": "data" for n in range(2000)})
    first = repo.pack(source)
    rewrite(source / "f1000", b"!")
    second = repo.pack(source, parent=first)
    decoded, decode = [], pages._decode_leaf
    monkeypatch.setattr(pages, "_decode_leaf", lambda *page: decoded.append(page) or decode(*page))
    assert summary(repo.diff(first, second)) == {"f1000": ("content",)}
    assert len(decoded) == 2


def test_a_change_far_into_an_image_whose_first_page_is_equal(repo, tmp_path, diff):
    image = tmp_path / "disk.img"
    with image.open("wb") as file:
        for block in range(1500):
            os.pwrite(file.fileno(), noise(16, block), block << 16)
    repo.pack(image, name="base")
    assert diff(image) == {}
    rewrite(image, b"!", 1498 << 16)
    assert diff(image) == {"disk.img": ("content",)}


def test_lone_files_are_compared_whatever_their_names(repo, source, diff):
    write_tree(source, {"a.img": noise(9000), "b.img": noise(9000), "c.img": noise(9000, 1)})
    repo.pack(source / "a.img", name="base")
    assert diff(source / "b.img", content_only=True) == {}
    assert diff(source / "c.img", content_only=True) == {"c.img": ("content",)}


def test_equal_bytes_chunked_differently_do_not_differ(repo, source, diff):
    image = write_tree(source, {"disk": noise(1 << 20) + bytes(1 << 18) + noise(1 << 20, 1)}) / "disk"
    repo.pack(parts={"disk": image}, name="base")  # In aligned chunks, unlike the same file in a tree.
    assert diff(content_only=True) == {}
    for at in (5, (1 << 20) + 70000, (2 << 20) + 70000):
        original = image.read_bytes()[at : at + 1]
        rewrite(image, bytes([original[0] ^ 1]), at)
        assert diff(content_only=True) == {"disk": ("content",)}
        rewrite(image, original, at)


def test_a_sparse_diff_equals_the_file_that_it_describes(repo, source, tmp_path, diff):
    memory = write_tree(source, {"memory": noise(1 << 20)}) / "memory"
    repo.pack(parts={"memory": memory}, name="base")
    with (tmp_path / "dirty").open("wb") as dirty:
        dirty.truncate(1 << 20)
        for at, data in ((3 * PAGE, noise(PAGE, 1)), (100 * PAGE, bytes(PAGE))):
            os.pwrite(dirty.fileno(), data, at)
            rewrite(memory, data, at)
    patched = repo.pack(sparse_diffs={"memory": tmp_path / "dirty"}, name="base")
    assert diff(content_only=True) == {}
    assert summary(repo.diff(patched.parent, patched, content_only=True)) == {"memory": ("content",)}


def test_a_directory_is_read_only_where_it_changed_and_nothing_is_written(repo, source, tmp_path):
    write_tree(source, {"large": noise(1 << 20), "small": "data", ".env": "secret"})
    first = repo.pack(source, exclude=".env")
    write_tree(source, {"second": "data"})
    repo.pack(source, exclude=".env")  # The stat cache now describes another snapshot than `first`.
    rewrite(source / "small", b"!")

    def state():
        cache = {
            path: path.read_bytes() for path in Path(os.environ["VHS_CACHE_DIR"]).rglob("*") if path.is_file()
        }
        return fingerprint(source), fingerprint(tmp_path / "repo"), cache

    before, seen = state(), []

    found = repo.diff(first, source, content_only=True, progress=seen.append)

    assert summary(found) == {"second": "added", "small": ("content",)}
    assert state() == before
    directory = os.open(source, os.O_RDONLY)
    expected = 4 if trust_of(directory) else 8 + (1 << 20)
    os.close(directory)
    assert max(step.done for step in seen if step.phase == "read") == expected


def test_shifted_owners_compare_equal_with_idmap(repo, source):
    need_root()
    write_tree(source, {"file": "data"})
    repo.pack(source, name="base")
    for path in (source, source / "file"):
        os.chown(path, 5000, 5000)
    assert summary(repo.diff("base", source)) == {".": ("owner",), "file": ("owner",)}
    assert summary(repo.diff("base", source, idmap="0:5000:10")) == {}


def test_text_is_a_ref_before_it_is_a_path(repo, source, monkeypatch, caplog):
    repo.pack(source, name="source")
    write_tree(source, {"new": "data"})
    monkeypatch.chdir(source.parent)
    assert len(repo.diff("source", "source")) == 0
    assert "./source" in caplog.text
    for path in ("./source", "source/", Path("source")):
        assert summary(repo.diff("source", path, content_only=True)) == {"new": "added"}
    with pytest.raises(vhs.NotFoundError, match="no name, snapshot or directory"):
        repo.diff("source", "absent")
