"""A repository that is moved to a store with other ideas of conditions and ETags, or whose store changes."""

import itertools
import os
from contextlib import closing

import pytest

import vhs
from testbed.dialects import Dialect
from testbed.faults import Reply
from testbed.relay import Relay, round_trips
from tests.support.trees import write_tree
from vhs.store import open_store
from vhs.store.s3 import conditions, connection

IGNORES_BOTH = Dialect(ignores=("if-match", "if-none-match"))


@pytest.fixture
def maker(new_host, source, tmp_path, monkeypatch):
    """The host that made the repository, while its store behaved."""
    monkeypatch.setattr(connection, "FIRST_PAUSE", 0.002)
    host = new_host(cache_dir=tmp_path / "maker")
    host.pack(write_tree(source, {"file": "one"}), name="work")
    write_tree(source, {"file": "two"})
    return host


def probes(relay):
    """The number of probes of writes since the last call. Each lists its key once."""
    count = sum("/.probe/" in request.query.get("prefix", "")[:-1] for request in relay.requests)
    relay.clear()
    return count


@pytest.mark.parametrize(
    "dialect",
    [
        Dialect(ignores=("if-match",)),
        Dialect(ignores=("if-none-match",)),
        Dialect(wants="{}", ignores_misspelt=True),
    ],
)
def test_a_store_that_ignores_a_condition_is_read_and_never_changed(
    maker, new_host, relay, source, repo, dialect
):
    first = maker.pack(source)
    repo.pack(source, name="local")
    relay.dialect = dialect
    host = new_host()
    relay.clear()
    for write in (
        lambda: host.pack(source, name="work"),
        lambda: host.fork("work", "other"),
        lambda: host.name_set("work", first),
        lambda: host.name_delete("work"),
        lambda: host.lease_acquire("work"),
        lambda: host.forget(first),
        lambda: host.gc(grace=0),
        lambda: repo.copy("local", to=host),
    ):
        with pytest.raises(vhs.UnsupportedError, match="ignores If-"):
            write()
    assert host.cat("work", "file") == b"one"
    assert host.verify(read_data=True).snapshots == 2
    assert [sent for sent in relay.requests if sent.method != "GET" and "/.probe/" not in sent.key] == []


def test_a_host_probes_once_until_the_pass_is_old(maker, new_host, relay, source, tmp_path, monkeypatch):
    assert probes(relay) == 1
    new_host(cache_dir=tmp_path / "maker").pack(source, name="work")
    assert probes(relay) == 0
    other_host = new_host()
    other_host.pack(source, name="work")
    other_host.pack(source, name="work")
    assert probes(relay) == 1

    relay.dialect = IGNORES_BOTH
    monkeypatch.setattr(conditions, "TRUST_SECONDS", 0)
    for host in (maker, new_host(cache_dir=tmp_path / "maker")):
        with pytest.raises(vhs.UnsupportedError):
            host.fork("work", "other")


def test_a_probe_holds_up_a_write_for_four_round_trips(maker, relay, s3_url):
    relay.clear()
    relay.delay = 0.15
    with closing(open_store(s3_url)) as store:
        store.put("first", [])
    assert round_trips(relay.requests) <= 4 + 1


def test_a_save_probes_beside_its_reads(maker, new_host, relay, source):
    host = new_host()
    relay.clear()
    relay.delay = 0.1
    host.pack(source, name="work")
    probe, name = (
        next(sent for sent in relay.requests if part in sent.key) for part in ("/.probe/", "/names/")
    )
    assert probe.start < name.end


def test_a_save_that_fails_early_leaves_nothing_of_its_probe(maker, new_host, relay, source, monkeypatch):
    monkeypatch.setattr(conditions, "GRACE_SECONDS", 60)
    relay.clear()
    relay.delay = 0.03
    with new_host() as host, pytest.raises(vhs.NotFoundError):
        host.pack(source, parent="missing")
    made, deleted = (
        {sent.key for sent in relay.requests if sent.method == verb} for verb in ("PUT", "DELETE")
    )
    assert made == deleted != set()


def test_a_pass_does_not_count_at_another_address(maker, new_host, s3_server, tmp_path, monkeypatch):
    with Relay(s3_server.endpoint) as elsewhere:
        elsewhere.dialect = IGNORES_BOTH
        monkeypatch.setenv("AWS_ENDPOINT_URL", elsewhere.endpoint)
        with pytest.raises(vhs.UnsupportedError):
            new_host(cache_dir=tmp_path / "maker").fork("work", "other")


def test_a_failed_probe_ends_an_earlier_pass(maker, new_host, relay, s3_url, tmp_path):
    relay.dialect = IGNORES_BOTH
    with pytest.raises(vhs.UnsupportedError):
        vhs.Repository.open(s3_url + "-new", create=True, cache_dir=tmp_path / "maker")
    with pytest.raises(vhs.UnsupportedError):
        new_host(cache_dir=tmp_path / "maker").fork("work", "other")


@pytest.mark.parametrize(
    "dialect",
    [
        Dialect(wants="{}"),
        Dialect(gives="{}"),
        Dialect(gives='W/"{}"'),
        Dialect(gives='W/"{}"', wants='W/"{}"'),
    ],
)
def test_etags_may_be_spelled_in_any_way(maker, new_host, relay, source, s3_url, dialect):
    relay.dialect = dialect
    for host in (new_host(), maker):  # The second has to find out that its pass is wrong.
        saved = host.pack(source, name="work")
        assert host.show("work").id == saved.id
    with closing(open_store(s3_url + "-new")) as store:
        store.prepare()
        stale = store.swap("gc", b"1", None)
        assert store.swap("gc", b"2", store.read("gc").version)
        assert store.swap("gc", b"3", stale) is None


@pytest.mark.parametrize("answer", [Reply.error(412, "PreconditionFailed"), Reply.error(404, "NoSuchKey")])
@pytest.mark.parametrize(
    ("key", "call"),
    [
        ("/names/work", lambda host: host.lease_acquire("work")),
        ("/names/other", lambda host: host.fork("work", "other")),
        ("/gc", lambda host: host.gc(grace=0)),
    ],
)
def test_a_store_that_refuses_every_swap_of_a_key_ends_the_call(maker, relay, source, answer, key, call):
    maker.forget(maker.pack(source))
    relay.rule = lambda request: answer if request.method == "PUT" and request.key.endswith(key) else None
    with pytest.raises(vhs.StoreUnavailableError, match="keeps refusing"):
        call(maker)


def test_a_store_whose_etags_never_repeat_ends_the_call(maker, relay, s3_url):
    with closing(open_store(s3_url)) as store:
        root = store.read("names/work").data
    etags = (f'"{number}"' for number in itertools.count())

    def rule(request):
        if request.method == "GET" and request.key.endswith("/names/work"):
            return Reply(200, root, {"ETag": next(etags)})

    relay.rule = rule
    with pytest.raises(vhs.StoreUnavailableError, match="keeps refusing"):
        maker.lease_acquire("work")


def test_a_read_without_an_etag_is_no_licence_to_overwrite(maker, relay):
    relay.dialect = Dialect(gives="")
    with pytest.raises(vhs.StoreUnavailableError, match="without an ETag"):
        maker.lease_acquire("work")


def test_losing_to_rivals_is_no_fault_however_often(s3_url):
    with closing(open_store(s3_url)) as store, closing(open_store(s3_url)) as rival:
        version = rival.swap("gc", b"first", None)
        for _ in range(12):
            stale, version = version, rival.swap("gc", os.urandom(8), version)
            assert store.swap("gc", b"late", stale) is None
        assert [store.swap("gc", b"blind", None) for _ in range(12)] == [None] * 12
