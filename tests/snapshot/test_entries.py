"""`list`, `show`, `ls`, `cat` and `Snapshot.open`."""

import os
import pickle
import random
from datetime import UTC, datetime

import pytest

import vhs
from tests.support.saves import cold
from tests.support.trees import noise, write_tree
from vhs.store.local import LocalStore


def pages(repo, **filters):
    cursor = None
    while True:
        page = repo.list(cursor=cursor, **filters)
        yield [snapshot.id for snapshot in page]
        if not (cursor := page.cursor):
            return


def test_listing_pages_newest_first(repo, source):
    assert list(pages(repo)) == [[]]
    ids = [repo.pack(source, name=f"n/{n % 2}", tags={"third": str(n % 3), "all": ""}).id for n in range(8)]
    assert list(pages(repo, limit=3)) == [ids[7:4:-1], ids[4:1:-1], ids[1::-1]]
    assert list(pages(repo, limit=2, name="n/1")) == [[ids[7], ids[5]], [ids[3], ids[1]]]
    assert list(pages(repo, limit=2, tags={"third": "0", "all": ""})) == [[ids[6], ids[3]], [ids[0]]]
    assert list(pages(repo, name="n/0", tags={"third": "1"})) == [[ids[4]]]
    assert list(pages(repo, name="n")) == [[]]
    cursor = repo.list(limit=1).cursor
    repo.pack(source)
    assert repo.list(limit=1, cursor=cursor)[0].id == ids[6]


@pytest.mark.parametrize("options", [{"limit": 0}, {"cursor": "junk"}, {"cursor": 5}, {"name": "a b"}])
def test_wrong_listings(repo, options):
    with pytest.raises(vhs.UsageError):
        repo.list(**options)


def test_results_are_frozen_values(repo, source):
    start = datetime.now(UTC)
    saved = repo.pack(write_tree(source, {"a/b": "12345"}), name="work", tags={"k": "v"})
    shown = repo.show("work")
    assert (shown.id, shown.entries, shown.size) == (saved.id, 3, 5)
    assert start <= shown.created <= datetime.now(UTC)
    assert len({shown, repo.show(saved.id[:6]), pickle.loads(pickle.dumps(shown))}) == 1
    with pytest.raises(AttributeError):
        shown.id = "other"
    with pytest.raises(TypeError):
        shown.tags["k"] = "other"


@pytest.fixture
def linked(repo, source, tmp_path):
    write_tree(tmp_path, {"outside": "SECRET", "source/a/file": "in", "source/a/z/y": "", "source/a.b": ""})
    links = {"relative": "a/file", "a/up": "../../../a", "a/absolute": "/a/file", "loop": "loop"}
    for name, target in {**links, "escape": tmp_path / "outside"}.items():
        (source / name).symlink_to(target)
    os.setxattr(source / "a/file", "user.note", b"\xff")
    return repo.pack(source)


def test_ls(repo, linked, source):
    def ls(*path, **options):
        return [entry.path for entry in repo.ls(linked, *path, **options)]

    assert ls() == ["a", "a.b", "escape", "loop", "relative"]
    assert ls("/a/") == ls("a/up/") == ["a/absolute", "a/file", "a/up", "a/z"]
    assert ls("a", recursive=True) == [*ls("a"), "a/z/y"]
    assert ls("a/up") == ["a/up"]
    (entry,), status = repo.ls(linked, "a/file"), os.stat(source / "a/file")
    assert (entry.type, entry.size, entry.uid, entry.mtime_ns) == (
        "file",
        2,
        status.st_uid,
        status.st_mtime_ns,
    )
    assert entry.xattrs == (("user.note", b"\xff"),)


def test_symlinks_are_followed_within_the_snapshot(repo, linked):
    assert {repo.cat(linked, path) for path in ("relative", "a/up/up/file", "a/absolute")} == {b"in"}
    for path in ("escape", "loop", "missing", "a/file/below"):
        with pytest.raises(vhs.NotFoundError, match=path):
            repo.cat(linked, path)
    for path in ("a", None, "../outside"):
        with pytest.raises(vhs.UsageError):
            repo.cat(linked, path)


@pytest.mark.parametrize("as_image", [False, True])
def test_seeking_and_reading_match_the_file(repo, source, as_image):
    choice = random.Random(0)
    with open(source / "file", "wb") as file:
        os.pwrite(file.fileno(), noise(2 << 20), 100)
        for number in range(20, 1500):
            os.pwrite(file.fileno(), noise(10, number), (number << 17) + number)
        file.truncate(size := 1501 << 17)
    saved = repo.pack(source / "file" if as_image else source)
    with saved.open("file") as ours, open(source / "file", "rb") as real:
        for _ in range(150):
            place = choice.choice(
                [(choice.randrange(3 << 20), 0), (choice.randrange(size), 0), (5, 1), (-9, 2), (9, 2)]
            )
            count = choice.choice([0, 1, 70_000, 600_000])
            assert (ours.seek(*place), ours.read(count), ours.tell()) == (
                real.seek(*place),
                real.read(count),
                real.tell(),
            )
        assert (ours.seek(-200_000, 2), ours.read()) == (real.seek(-200_000, 2), real.read())
    with pytest.raises(ValueError, match="closed"):
        ours.read(1)


def test_a_small_read_fetches_little(repo, source, monkeypatch):
    saved = repo.pack(write_tree(source, {"file": noise(20 << 20)}))
    fetched, read_range = [], LocalStore.read_range
    monkeypatch.setattr(LocalStore, "read_range", lambda *args: fetched.append(args[3]) or read_range(*args))
    with cold(repo) as host, host.show(saved).open("file") as file:
        file.seek(15 << 20)
        assert file.read(80) == noise(20 << 20)[15 << 20 :][:80]
    assert 0 < sum(fetched) < 3 << 20


def test_a_closed_repository_says_so(repo, source):
    saved = repo.pack(write_tree(source, {"file": "x"}))
    repo.close()
    with pytest.raises(vhs.UsageError, match="closed"):
        repo.show(saved)
