"""What only the local store has to get right: durability, locks, hostile files and a full disk."""

import errno
import fcntl
import os
import stat
import subprocess

import pytest

from vhs.errors import (
    AccessDeniedError,
    DamagedError,
    NoSpaceError,
    NotFoundError,
    StoreUnavailableError,
    UnsupportedError,
    UsageError,
)
from vhs.store.local import LocalStore, files


@pytest.fixture
def root(tmp_path):
    return tmp_path / "repository"


@pytest.fixture
def store(root):
    store = LocalStore(root)
    store.prepare()
    return store


@pytest.fixture
def steps(root, monkeypatch):
    """A record of each fsync, by path below the root, and of each step that makes a file visible."""
    recorded = []

    def record(name, describe):
        original = getattr(os, name)

        def wrapper(*arguments, **options):
            recorded.append(describe(arguments[0]))
            return original(*arguments, **options)

        monkeypatch.setattr(os, name, wrapper)

    def synced(descriptor):
        path = os.path.relpath(os.readlink(f"/proc/self/fd/{descriptor}"), root)
        return "file" if ".tmp-" in path else path

    record("fsync", synced)
    record("rename", lambda _: "publish")
    record("link", lambda _: "publish")
    return recorded


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=2m", "none", disk], capture_output=True
    ).returncode:
        pytest.skip("mounting a tmpfs needs root")
    yield disk
    subprocess.run(["umount", disk], check=True)


def temporaries(root):
    return list(root.rglob(".tmp-*"))


def fill(path):
    with open(path, "ab", buffering=0) as file, pytest.raises(OSError, match="No space"):
        while True:
            file.write(bytes(4096))


def before_first(monkeypatch, module, name, action):
    """Run `action` as if another process had done so just before the next call of a function."""
    original = getattr(module, name)

    def wrapper(*arguments, **options):
        monkeypatch.setattr(module, name, original)
        action()
        return original(*arguments, **options)

    monkeypatch.setattr(module, name, wrapper)


def test_nothing_but_prepare_creates_the_folder(root):
    store = LocalStore(root)
    assert (store.read("config"), list(store.list("")), store.sweep(0)) == (None, [], 0)
    store.delete(["a/b"])
    with pytest.raises(NotFoundError):
        store.put("a/b", [b"x"])
    assert not root.exists()


def test_a_new_folder_is_private(store, root):
    assert stat.S_IMODE(root.stat().st_mode) == 0o700


def test_a_group_can_share_an_existing_folder(root):
    root.mkdir()
    root.chmod(0o770)
    umask = os.umask(0o007)
    try:
        LocalStore(root).prepare()
        LocalStore(root).put("a/b", [b"x"])
    finally:
        os.umask(umask)
    assert [stat.S_IMODE(path.stat().st_mode) for path in (root, root / "a", root / "a/b")] == [
        0o770,
        0o770,
        0o660,
    ]


def test_a_file_cannot_hold_a_repository(root):
    root.write_text("x")
    for call in (LocalStore(root).prepare, lambda: LocalStore(root).read("config")):
        with pytest.raises(UsageError, match="not a folder"):
            call()


def test_prepare_syncs_the_folders_above(root, steps):
    LocalStore(root / "a/b").prepare()
    assert steps[:3] == ["a", ".", ".."]


def test_a_write_syncs_the_file_then_each_new_folder_once(store, root, steps):
    store.put("packs/ab/x", [b"x"])
    assert steps == ["file", "publish", "packs/ab", "packs", "."]
    steps.clear()
    LocalStore(root).put("packs/ab/y", [b"y"])
    assert steps == ["file", "publish", "packs/ab"]
    steps.clear()
    store.put("packs/cd/z", [b"z"])
    assert steps == ["file", "publish", "packs/cd", "packs"]


def test_a_folder_that_a_stopped_writer_made_is_synced(store, root, steps):
    (root / "packs/ab").mkdir(parents=True)
    store.put("packs/ab/x", [b"x"])
    assert steps == ["file", "publish", "packs/ab", "packs", "."]


def test_swaps_and_deletions_are_synced(store, steps):
    first = store.swap("gc", b"1", None)
    second = store.swap("gc", b"2", first)
    assert steps == ["file", "publish", "."] * 2
    store.put("a/1", [b"x"])
    store.put("a/2", [b"x"])
    steps.clear()
    store.remove("gc", second)
    store.delete(["a/1", "a/2"])
    assert steps == [".", "a"]


def test_short_writes_are_continued(store, monkeypatch):
    monkeypatch.setattr(os, "writev", lambda file, views: os.write(file, b"".join(views)[:3]))
    store.put("a", [b"12", b"34567", b"", b"89"])
    assert store.read("a").data == b"123456789"


def test_a_stopped_lock_holder_blocks_only_its_key_and_not_for_ever(store, root, monkeypatch):
    monkeypatch.setattr(files, "LOCK_WAIT_SECONDS", 0.05)
    held, free = store.swap("names/held", b"1", None), store.swap("names/free", b"1", None)
    with open(root / "names/held") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        assert store.swap("names/free", b"2", free)
        assert store.read("names/held").data == b"1"
        with pytest.raises(StoreUnavailableError, match="another process holds its lock"):
            store.swap("names/held", b"2", held)
    assert temporaries(root) == []
    assert store.swap("names/held", b"2", held)


@pytest.mark.parametrize("moment", [(os, "fsync"), (fcntl, "flock")], ids=["syncing", "locking"])
def test_a_swap_that_is_overtaken_loses(store, root, monkeypatch, moment):
    version = store.swap("gc", b"old", None)
    before_first(monkeypatch, *moment, lambda: store.swap("gc", b"rival", version))
    assert store.swap("gc", b"mine", version) is None
    assert store.read("gc").data == b"rival"
    assert temporaries(root) == []


def test_a_paused_writer_outlives_a_sweep(store, monkeypatch):
    freed = []
    before_first(monkeypatch, os, "rename", lambda: freed.extend([store.sweep(-60), store.sweep(-60)]))
    store.put("packs/ab/x", [b"12345"])
    assert freed == [5, 0]
    assert store.read("packs/ab/x").data == b"12345"


def test_sweep_takes_only_old_leftovers(store, root):
    store.put("packs/ab/x", [b"x"])
    store.put("log/gone/x", [b"x"])
    store.delete(["log/gone/x"])
    (root / "packs/ab/.tmp-old").write_bytes(bytes(7))
    (root / "packs/ab/.tmp-new").write_bytes(bytes(100))
    for path in ("packs/ab/.tmp-old", "packs/ab/x", "packs/ab", "log/gone"):
        os.utime(root / path, (0, 0))
    assert [entry.key for entry in store.list("")] == ["packs/ab/x"]
    assert store.sweep(3600) == 7
    assert temporaries(root) == [root / "packs/ab/.tmp-new"]
    assert store.read("packs/ab/x")
    assert not (root / "log/gone").exists()


def test_list_opens_only_the_folders_it_needs(store, root, monkeypatch):
    for folder in ("aa", "bb", "cc", "dd"):
        store.put(f"packs/{folder}/x", [b"x"])
    scanned = []
    scandir = os.scandir
    monkeypatch.setattr(
        os, "scandir", lambda fd: scanned.append(os.readlink(f"/proc/self/fd/{fd}")) or scandir(fd)
    )
    assert next(store.list("packs/", "packs/bb/x")).key == "packs/cc/x"
    assert scanned == [str(root / name) for name in ("packs", "packs/bb", "packs/cc")]


@pytest.mark.parametrize("plant", [os.mkfifo, os.mkdir, lambda path: os.symlink("../../secret", path)])
def test_something_else_in_an_objects_place_is_damage(store, root, plant):
    (root.parent / "secret").write_text("outside")
    (root / "names").mkdir()
    plant(root / "names/a")
    for call in (
        lambda: store.read("names/a"),
        lambda: store.read_range("names/a", 0, 1),
        lambda: store.swap("names/a", b"x", "version"),
        lambda: store.remove("names/a", "version"),
    ):
        with pytest.raises(DamagedError, match="names/a: it is not a regular file"):
            call()
    assert temporaries(root) == []


def test_a_fifo_is_listed_and_can_be_deleted(store, root):
    os.mkfifo(root / "gc")
    assert [entry.key for entry in store.list("")] == ["gc"]
    store.delete(["gc"])
    assert store.read("gc") is None


def test_a_link_in_a_folders_place_is_not_followed(store, root):
    outside = root.parent / "outside"
    outside.mkdir()
    (outside / "x").write_text("outside")
    (outside / ".tmp-x").write_text("outside")
    (root / "packs").symlink_to(outside)
    for call in (
        lambda: store.read("packs/x"),
        lambda: store.put("packs/y", [b"y"]),
        lambda: store.delete(["packs/x"]),
        lambda: list(store.list("packs/")),
    ):
        with pytest.raises(DamagedError):
            call()
    store.sweep(-60)
    assert sorted(os.listdir(outside)) == [".tmp-x", "x"]


def test_a_huge_object_is_not_read_into_memory(store, root):
    with open(root / "config", "wb") as file:
        file.truncate(1 << 40)
    with pytest.raises(DamagedError, match="far larger"):
        store.read("config")


def test_no_call_leaks_a_descriptor(store):
    before = len(os.listdir("/proc/self/fd"))
    version = store.swap("a/b/c", b"1", None)
    store.swap("a/b/c", b"2", "stale")
    store.swap("a/none/c", b"2", "stale")
    store.read("a/b/none")
    next(store.list("a/"))
    store.remove("a/b/c", version)
    store.sweep(0)
    assert len(os.listdir("/proc/self/fd")) == before


@pytest.mark.parametrize(
    ("function", "code", "expected"),
    [
        ("fsync", errno.EDQUOT, NoSpaceError),
        ("fsync", errno.EIO, StoreUnavailableError),
        ("link", errno.EPERM, UnsupportedError),
    ],
)
def test_a_failed_write_names_its_cause_and_leaves_nothing(
    store, root, monkeypatch, function, code, expected
):
    def fail(*arguments, **options):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, function, fail)
    with pytest.raises(expected):
        store.swap("gc", b"x", None)
    assert store.read("gc") is None
    assert temporaries(root) == []


def test_a_read_only_repository_can_be_read(small_disk):
    store = LocalStore(small_disk)
    version = store.swap("names/a", b"data", None)
    subprocess.run(["mount", "-o", "remount,ro", small_disk], check=True)
    assert store.read("names/a") == (b"data", version)
    assert [entry.key for entry in store.list("")] == ["names/a"]
    for call in (lambda: store.put("b", [b"x"]), lambda: store.delete(["names/a"])):
        with pytest.raises(AccessDeniedError, match="Read-only"):
            call()


def test_a_full_disk_can_be_cleaned_again_and_again(small_disk):
    store = LocalStore(small_disk / "repository")
    store.prepare()
    version = store.swap("gc", b"start", None)
    for _ in range(2):
        store.put("packs/ab/old", [bytes(600_000)])
        fill(small_disk / "filler")
        for _ in range(3):
            with pytest.raises(NoSpaceError):  # New data never gets the reserve's room.
                store.put("packs/ab/new", [bytes(100_000)])
            assert temporaries(small_disk) == []
            version = store.swap("gc", os.urandom(20_000), version)
            assert version
        store.delete(["packs/ab/old"])
        fill(small_disk / "filler")  # Takes everything but a rebuilt reserve.
        version = store.swap("gc", os.urandom(20_000), version)
        assert version
        (small_disk / "filler").unlink()
