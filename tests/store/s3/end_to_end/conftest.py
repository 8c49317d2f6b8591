import itertools

import pytest

import vhs
from tests.support.trees import noise, write_tree
from vhs.store.s3 import stragglers


@pytest.fixture(autouse=True)
def _no_duplicates(monkeypatch):
    """A busy machine must not add requests to those that a test counts."""
    monkeypatch.setattr(stragglers, "FIRST_STALL", 600)
    monkeypatch.setattr(stragglers, "SHORTEST_STALL", 600)


@pytest.fixture
def new_host(s3_url, relay, tmp_path):
    """A function that opens the bucket as a host with its own, empty cache would."""
    numbers = itertools.count()
    opened = []

    def open_repository(**settings):
        settings.setdefault("cache_dir", tmp_path / f"cache-{next(numbers)}")
        opened.append(vhs.Repository.open(s3_url, create=True, **settings))
        return opened[-1]

    yield open_repository
    for repository in opened:
        repository.close()


@pytest.fixture
def workspace(source):
    """About 20 MB in several packs, and enough files for several pages."""
    small = {f"src/{index % 20}/{index}.txt": noise(300, index) for index in range(600)}
    return write_tree(source, small | {f"blobs/{index}": noise(5 << 20, -1000 - index) for index in range(4)})


@pytest.fixture
def pack_bytes(relay):
    """The bytes of packs that were downloaded since the last call."""

    def count():
        downloaded = sum(request.bytes_down for request in relay.requests if "/packs/" in request.key)
        relay.clear()
        return downloaded

    return count
