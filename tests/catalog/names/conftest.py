import itertools
import time

import pytest

import vhs
from vhs.arguments.durations import parse_duration
from vhs.catalog.root_scan import read_roots
from vhs.format import layout
from vhs.gc.prune import prune_catalog
from vhs.gc.retention import apply_retention


@pytest.fixture(params=["local", "encrypted", "s3"])
def location(request, tmp_path):
    if request.param == "encrypted":
        request.getfixturevalue("encrypted")
    return request.getfixturevalue("s3_url") if request.param == "s3" else tmp_path / "repo"


@pytest.fixture
def repo(location):
    with vhs.Repository.open(location, create=True) as repository:
        yield repository


@pytest.fixture
def other_host(repo, location, tmp_path):
    with vhs.Repository.open(location, cache_dir=tmp_path / "other-cache") as repository:
        yield repository


@pytest.fixture
def save(repo, source):
    """Saves a tree whose `file` holds `text`, by default something new."""
    numbers = itertools.count()

    def pack(name=None, text=None, **options):
        (source / "file").write_text(text or f"version {next(numbers)}")
        return repo.pack(source, name=name, **options)

    return pack


@pytest.fixture
def later(monkeypatch):
    """Moves the clock that expiry and leases go by."""

    def advance(duration):
        before, step = time.time_ns, parse_duration(duration, "the step")
        monkeypatch.setattr(time, "time_ns", lambda: before() + step)

    return advance


@pytest.fixture
def all_roots(repo):
    def read():
        with repo._call() as call:
            return [seen for prefix in layout.ROOT_PREFIXES for seen in read_roots(call, prefix)]

    return read


@pytest.fixture
def retain(repo, all_roots):
    """The part of gc that applies retention and tidies, from `roots` if they were read earlier."""

    def run(roots=None):
        with repo._call() as call:
            went = apply_retention(call, roots or all_roots(), time.time_ns())
            prune_catalog(call, all_roots(), time.time_ns())
        return went

    return run


@pytest.fixture
def around_swaps(repo, monkeypatch):
    """Has `wrapper(number, key, swap)` stand in for each of `repo`'s swaps, which are counted by key."""

    def install(wrapper):
        real, counts = type(repo._store).swap, {}

        def swap(key, data, expected):
            counts[key] = counts.get(key, 0) + 1
            return wrapper(counts[key], key, lambda: real(repo._store, key, data, expected))

        monkeypatch.setattr(repo._store, "swap", swap)

    return install
