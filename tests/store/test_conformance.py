"""What `Store` promises, checked on every kind of store."""

import os
import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import Barrier

import pytest

from testbed.fixtures import use_server
from testbed.servers import is_installed
from vhs.errors import UsageError
from vhs.store import open_store
from vhs.store.memory import MemoryStore
from vhs.store.s3 import listing

SERVERS = ["minio", "seaweedfs", *([] if is_installed("minio") else ["moto"])]


@pytest.fixture(scope="module", autouse=True)
def seaweedfs_starts_early(request, server_of_kind):
    if any("seaweedfs" in item.name for item in request.session.items):
        server_of_kind.start_early("seaweedfs")


@pytest.fixture(scope="module", params=["memory", "local", *SERVERS])
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def shared_store(kind, server_of_kind, tmp_path_factory):
    """One store a kind, because opening an S3 store takes longer than most of these tests."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        if kind == "memory":
            store = MemoryStore()
        elif kind == "local":
            store = open_store(str(tmp_path_factory.mktemp("store") / "repository"))
        else:
            store = open_store(use_server(monkeypatch, server_of_kind(kind)))
        with closing(store):
            store.prepare()
            yield store


@pytest.fixture
def store(shared_store):
    yield shared_store
    shared_store.delete(keys(shared_store))
    assert keys(shared_store) == []


@pytest.fixture
def tiny_pages(store):
    """Listings in tiny pages, which is undone before `store` lists what to clean up."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(listing, "FIRST_PAGE_KEYS", 2)
        monkeypatch.setattr(listing, "PAGE_KEYS", 3)
        yield


@pytest.fixture
def racers(kind):
    """How many writers race. SeaweedFS makes each one that meets another wait a second."""
    return 2 if kind == "seaweedfs" else 8


def keys(store, prefix="", after=""):
    return [entry.key for entry in store.list(prefix, after)]


def race(count, action):
    barrier = Barrier(count)

    def run(index):
        barrier.wait()
        return action(index)

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(run, range(count)))


def test_a_prepared_store_is_empty(store, kind):
    assert store.remote == (kind in SERVERS)
    assert keys(store) == keys(store, "packs/") == []
    assert store.read("config") is None
    assert store.read_range("packs/ab/x", 0, 1) is None
    assert store.read_range("packs/ab/x", -1, 1) is None


@pytest.mark.parametrize(
    "sizes", [[], [0], [1], [3, 0, 5], [700] * 1500, [0, 3 << 20, 0, 1, 5 << 20, 0]], ids=len
)
def test_put_joins_its_parts(store, sizes):
    parts = [random.randbytes(size) for size in sizes]
    store.put("packs/ab/x", parts)
    data = store.read("packs/ab/x").data
    assert type(data) is bytes
    assert data == b"".join(parts)


def test_put_can_be_repeated(store, racers):
    race(racers, lambda _: store.put("packs/ab/x", [b"same"]))
    assert store.read("packs/ab/x").data == b"same"


@pytest.mark.parametrize("data", [b"", b"0123456789"])
def test_ranges(store, data):
    store.put("object", [data])
    for start in (0, 3, 9, 10, 50, -1, -4, -10, -50):
        for length in (1, 4, 10, 1 << 40):
            assert store.read_range("object", start, length) == data[start:][:length], (start, length)


def test_swap_creates_only_once(store):
    version = store.swap("names/a", b"first", None)
    assert store.swap("names/a", b"second", None) is None
    assert store.read("names/a") == (b"first", version)


def test_swap_needs_the_current_version(store):
    first = store.swap("gc", b"first", None)
    second = store.swap("gc", b"second", first)
    assert second not in (None, first)
    assert store.swap("gc", b"third", first) is None
    assert store.read("gc") == (b"second", second)


def test_swap_replaces_what_put_wrote(store):
    store.put("config", [b"old"])
    assert store.swap("config", b"new", store.read("config").version) is not None


def test_remove_is_conditional_and_final_or_does_nothing(store, kind):
    first = store.swap("pins/a", b"first", None)
    second = store.swap("pins/a", b"second", first)
    if kind == "minio":  # It ignores If-Match on DELETE, and accepts it on a missing key.
        assert store.remove("pins/a", second) is None
        assert store.read("pins/a") == (b"second", second)
        return
    assert store.remove("pins/a", first) is False
    assert store.read("pins/a") == (b"second", second)
    assert store.remove("pins/a", second) is True
    assert store.remove("pins/a", second) is True
    assert store.swap("pins/a", b"third", second) is None
    assert store.read("pins/a") is None
    assert store.swap("pins/a", b"fourth", None) is not None


def test_delete_passes_over_missing_keys(store):
    for key in ("a/1", "a/2", "b/1", "c"):
        store.put(key, [b"x"])
    store.delete([])
    store.delete(["never/there"])
    store.delete(iter(["a/1", "a/9", "b/1", "b/1", "z/z/z"]))
    assert keys(store) == ["a/2", "c"]


def test_list_filters_by_prefix_and_after(store):
    stored = ["config", "gc", "log/a/1", "log/a/2", "log/b/1", "names/A", "names/a", "names/ab", "packs/00/z"]
    for key in reversed(stored):
        store.put(key, [b"x"])
    for prefix in ("", "g", "gc", "log", "log/", "log/a/", "names/a", "none/", "../", "/"):
        for after in ("", "a", "gc", "log/", "log/a/1", "log/a/15", "log/a/2", "names/a", "zzz"):
            expected = [key for key in stored if key.startswith(prefix) and key > after]
            assert keys(store, prefix, after) == expected, (prefix, after)


def test_list_puts_a_folder_where_its_slash_sorts(store, kind, request):
    if kind == "seaweedfs":
        request.applymarker(
            pytest.mark.xfail(reason="SeaweedFS sorts a folder by its bare name", strict=True)
        )
    stored = ["log/a-b/1", "log/a.c", "log/a/1", "log/a0"]
    for key in stored:
        store.put(key, [b"x"])
    assert keys(store) == stored


def test_list_pages_through_a_flat_folder(store, tiny_pages):
    stored = ["names/a", "names/a-b", "names/a.c", "names/a0", "names/b", "names/c", "names/d"]
    for key in stored:
        store.put(key, [b"x"])
    store.delete(stored[:3])
    assert keys(store, "names/") == stored[3:]
    assert keys(store, "names/", "names/a0") == stored[4:]


def test_list_pages_past_emptied_folders(store, kind, request, tiny_pages):
    if kind == "seaweedfs":  # Not strict: it clears empty folders away in its own time.
        request.applymarker(pytest.mark.xfail(reason="SeaweedFS stops at a page of emptied folders"))
    stored = [f"log/{name}/1" for name in "abcdefgh"]
    for key in stored:
        store.put(key, [b"x"])
    store.delete(stored[:4])
    assert keys(store, "log/") == stored[4:]


def test_list_gives_size_and_time(store):
    store.put("packs/ab/x", [b"12345"])
    (entry,) = store.list("packs/")
    assert entry.size == 5
    assert abs(entry.modified - time.time()) < 1500  # Catches a wrong unit or time zone.


def test_keys_with_punctuation_survive(store):
    stored = sorted(f"names/a{mark}b" for mark in " %+=&?#~@:,<'\"")
    for key in stored:
        store.put(key, [key.encode()])
    assert keys(store) == stored
    assert [store.read(key).data.decode() for key in stored] == stored


def test_bad_arguments_are_refused(store):
    for key in ("", "/a", "a/", "a//b", "../a", "a/.b", "a\0", "a\n", "é", "a" * 256, "a/" * 20 + "a"):
        for method, arguments in [
            (store.read, [key]),
            (store.read_range, [key, 0, 1]),
            (store.put, [key, [b"x"]]),
            (store.swap, [key, b"x", None]),
            (store.remove, [key, "version"]),
            (store.delete, [[key]]),
        ]:
            with pytest.raises(UsageError, match="not a valid object key"):
                method(*arguments)
    with pytest.raises(UsageError, match="positive"):
        store.read_range("a", 0, 0)


def test_sweep_and_prepare_leave_objects_alone(store):
    store.put("packs/ab/x", [b"x"])
    store.prepare()
    assert store.sweep(0) == 0
    assert keys(store) == ["packs/ab/x"]


def test_one_of_many_racing_threads_wins_each_swap(store, racers):
    for round_ in range(racers // 2):
        key, version = f"names/race-{round_}", None
        for step in range(3):
            results = race(
                racers, lambda index, k=key, s=step, v=version: store.swap(k, bytes([s, index]), v)
            )
            (winner,) = [index for index, result in enumerate(results) if result is not None]
            version = results[winner]
            assert store.read(key) == (bytes([step, winner]), version)


def test_a_swap_and_a_remove_never_both_win(store, racers):
    for round_ in range(racers):
        key = f"pins/race-{round_}"
        version = store.swap(key, os.urandom(8), None)
        swapped, removed = race(
            2, lambda index, k=key, v=version: store.remove(k, v) if index else store.swap(k, b"new", v)
        )
        assert bool(swapped) != bool(removed)
        assert store.read(key) == (None if removed else (b"new", swapped))


def test_a_reader_sees_only_whole_versions(store):
    def write():
        version = store.read("gc").version
        for value in range(1, 20):
            version = store.swap("gc", bytes([value]) * 50_000, version)

    store.swap("gc", bytes(50_000), None)
    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(write)
        while not writer.done():
            data = store.read("gc").data
            assert data == data[:1] * 50_000
        writer.result()
    assert store.read("gc").data[0] == 19


APPEND = """
import sys
from vhs.store import open_store

store = open_store(sys.argv[1])
print(flush=True)
sys.stdin.read()
for step in range(6):
    entry = f"{sys.argv[2]}.{step} ".encode()
    while entry not in (current := store.read("gc")).data:
        if store.swap("gc", current.data + entry, current.version):
            break
"""


def test_racing_processes_lose_no_update(store, kind):
    if kind == "memory":
        pytest.skip("memory belongs to one process")
    store.swap("gc", b"start ", None)
    children = [
        subprocess.Popen(
            [sys.executable, "-c", APPEND, store.location, name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        for name in "abc"
    ]
    for child in children:
        with child.stdout:
            child.stdout.readline()
    for child in children:
        child.stdin.close()
    assert [child.wait() for child in children] == [0, 0, 0]
    expected = [f"{name}.{step}" for name in "abc" for step in range(6)]
    assert sorted(store.read("gc").data.decode().split()) == [*expected, "start"]


def test_a_store_is_empty_but_for_the_one_key_that_is_excused(tmp_path):
    for store in (MemoryStore(), open_store(str(tmp_path / "new"))):
        assert store.is_empty(but_for="config")
        store.prepare()
        store.put("config", [b"x"])
        assert store.is_empty(but_for="config")
        assert not store.is_empty(but_for="other")
