"""The S3 store on servers that get conditional requests wrong."""

import uuid
from contextlib import closing

import pytest

from testbed.faults import Reply, in_turn
from vhs.errors import UnsupportedError
from vhs.store import open_store


def listing_of(key, size):
    entry = f"<Key>{key}</Key><Size>{size}</Size><LastModified>2026-01-01T00:00:00Z</LastModified>"
    return Reply(
        200,
        f"<ListBucketResult><Contents>{entry}</Contents><IsTruncated>false</IsTruncated></ListBucketResult>".encode(),
    )


class Conditions:
    """A relay's rule that plays a server with the given flaws. It keeps ETags and no data."""

    def __init__(self, *flaws):
        self.flaws = flaws
        self.etags = {}

    def __call__(self, request):
        etag = self.etags.get(request.key)
        wanted = request.headers.get("if-match")
        if "list-type" in request.query:
            return listing_of(request.query["prefix"], 16)
        if request.method == "GET":
            return Reply(200, b"?", {"ETag": etag}) if etag else Reply.error(404, "NoSuchKey")
        if wanted and f"{request.method} rejects if-match" in self.flaws:
            return Reply.error(501, "NotImplemented")
        if f"{request.method} denied" in self.flaws:
            return Reply.error(403, "AccessDenied")
        if etag and "if-none-match" in request.headers and "ignores if-none-match" not in self.flaws:
            return Reply.error(412, "PreconditionFailed")
        if wanted and wanted != etag and f"{request.method} ignores if-match" not in self.flaws:
            if etag:
                return Reply.error(412, "PreconditionFailed")
            if "matches a missing key" not in self.flaws:
                return Reply.error(404, "NoSuchKey")
        if request.method == "DELETE":
            self.etags.pop(request.key, None)
            return Reply(204)
        self.etags[request.key] = f'"{uuid.uuid4().hex}"'
        return Reply(200, headers={"ETag": self.etags[request.key]})


@pytest.mark.parametrize(
    ("flaw", "message"),
    [
        ("ignores if-none-match", "ignores If-None-Match"),
        ("PUT ignores if-match", "ignores If-Match"),
        ("PUT rejects if-match", r"rejects conditional writes \(HTTP 501 NotImplemented\)"),
        ("keeps no data", "does not return the bytes"),
    ],
)
def test_prepare_refuses_an_unsafe_store(s3_store, relay, flaw, message):
    relay.rule = server = Conditions(flaw)
    with pytest.raises(UnsupportedError, match=message):
        s3_store.prepare()
    assert server.etags == {}


def test_prepare_refuses_a_store_whose_listing_lags(s3_store, relay):
    empty = Reply(200, b"<ListBucketResult><IsTruncated>false</IsTruncated></ListBucketResult>")
    relay.rule = lambda request: empty if "list-type" in request.query else None
    with pytest.raises(UnsupportedError, match="does not list an object"):
        s3_store.prepare()


def test_prepare_refuses_a_store_that_keeps_a_write_which_it_refused(s3_store, relay):
    relay.rule = lambda request: (
        listing_of(request.query["prefix"], 32) if "prefix" in request.query else None
    )
    with pytest.raises(UnsupportedError, match="with its size"):
        s3_store.prepare()


@pytest.mark.parametrize(
    "flaw", ["DELETE ignores if-match", "DELETE rejects if-match", "DELETE denied", "matches a missing key"]
)
def test_remove_does_nothing_where_it_is_not_safe(s3_store, relay, flaw):
    relay.rule = server = Conditions(flaw)
    version = s3_store.swap("pins/a", b"data", None)
    assert s3_store.remove("pins/a", version) is None
    relay.clear()
    assert s3_store.remove("pins/a", version) is None
    assert relay.requests == []
    assert list(server.etags.values()) == [version]


def test_remove_probes_once_and_then_takes_one_request(s3_store, relay):
    relay.rule = server = Conditions()
    versions = {key: s3_store.swap(key, b"data", None) for key in "ab"}
    assert s3_store.remove("a", versions["a"]) is True
    relay.clear()
    assert s3_store.remove("b", versions["b"]) is True
    assert len(relay.requests) == 1
    assert server.etags == {}


def test_what_a_probe_leaves_is_hidden_and_swept(s3_store, relay, s3_server, s3_url):
    def stored():
        prefix = s3_url.split("/", 3)[3]
        return s3_server.client().list_objects_v2(Bucket=s3_server.bucket, Prefix=prefix)["KeyCount"]

    relay.rule = in_turn(Reply.error(403, "AccessDenied"), method="DELETE")
    s3_store.prepare()
    assert list(s3_store.list("")) == []
    assert (s3_store.sweep(3600), stored()) == (0, 1)
    assert (s3_store.sweep(-5), stored()) == (0, 1)  # Its probe might still be running.
    assert (s3_store.sweep(-60), stored()) == (16, 0)


def test_neighbouring_prefixes_are_separate_repositories(s3_store, s3_url):
    with closing(open_store(s3_url + "2/")) as neighbour:
        neighbour.put("config", [b"x"])
        assert list(s3_store.list("")) == []
        assert neighbour.location == s3_url + "2"
        assert neighbour.identity != s3_store.identity
