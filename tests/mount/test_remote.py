import errno
import os
import time

import pytest

import vhs
from testbed.faults import Reply
from testbed.relay import round_trips
from tests.support.trees import assert_same_tree, noise, write_tree

MIB = 1 << 20


@pytest.fixture
def repo(relay, s3_url):
    with vhs.Repository.open(s3_url, create=True) as repository:
        yield repository


@pytest.fixture
def new_host(mounts, s3_url, relay):
    def mount(ref, **options):
        relay.clear()
        with vhs.Repository.open(s3_url, cache_dir=mounts.new_path()) as repository:
            return mounts(ref, repo=repository, **options)

    return mount


def fetched(relay):
    return sum(request.bytes_down for request in relay.requests if "/packs/" in request.key)


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_only_what_is_read_is_fetched_and_a_stream_is_read_ahead(new_host, repo, relay, source):
    repo.pack(write_tree(source, {"small": "text", "large": noise(24 * MIB)}), name="work")
    shown = new_host("work")
    assert (shown / "small").read_text() == "text"
    assert fetched(relay) < 2 * MIB
    with (shown / "large").open("rb") as file:
        file.read(6 * MIB)
        wait_until(lambda: fetched(relay) > 9 * MIB)
    assert_same_tree(source, shown)
    assert fetched(relay) < 26 * MIB


def test_the_next_resume_fetches_what_the_last_one_read(new_host, repo, relay, source):
    files = {f"file-{number}": noise(2 * MIB, number) for number in range(10)}
    repo.pack(write_tree(source, files), name="base")
    repo.fork("base", "agent")
    shown = new_host("base")
    for name in ("file-2", "file-7"):
        (shown / name).read_bytes()
    repo.unmount(shown)
    repo.pack(write_tree(source, {"added": "text"}), name="base")

    for ref in ("base", "agent"):  # A name that has moved on, and a fork that has never been mounted.
        shown = new_host(ref, pin=False)
        wait_until(lambda: fetched(relay) >= 4 * MIB)
        assert (shown / "file-7").read_bytes() == files["file-7"]
        assert fetched(relay) < 10 * MIB
        repo.unmount(shown)
        assert {request.method for request in relay.requests} == {"GET"}


def test_a_dead_store_gives_eio(new_host, repo, relay, source):
    repo.pack(write_tree(source, {"large": noise(4 * MIB)}), name="work")
    with (new_host("work") / "large").open("rb") as file:
        assert os.pread(file.fileno(), 10, 0) == noise(4 * MIB)[:10]
        relay.close()
        with pytest.raises(OSError) as raised:
            os.pread(file.fileno(), 10, 3 * MIB)
        assert raised.value.errno == errno.EIO
        assert os.pread(file.fileno(), 10, 200_000) == noise(4 * MIB)[200_000:200_010]


def test_read_only_credentials_are_told_of_no_pin(new_host, repo, relay, source):
    repo.pack(write_tree(source, {"file": "text"}), name="work")
    relay.rule = lambda request: None if request.method == "GET" else Reply.error(403, "AccessDenied")
    with pytest.raises(vhs.AccessDeniedError, match="--no-pin"):
        new_host("work")
    assert (new_host("work", pin=False) / "file").read_text() == "text"


def test_a_warm_save_of_a_mount_takes_at_most_five_round_trips(mounts, repo, relay, source):
    repo.pack(write_tree(source, {"file": "text"}), name="work")
    place = mounts("work", writable=True)
    (place / "new").write_text("written")
    relay.delay = 0.25  # Long enough that requests sent together overlap on a busy machine.
    relay.clear()
    assert repo.pack(place, name="work").bytes_read == len("written")
    assert round_trips(relay.requests) <= 5
    relay.delay = 0
