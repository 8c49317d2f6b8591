"""The S3 store against lost replies, broken bodies, slow requests and odd answers."""

import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from botocore.retries.standard import ThrottledRetryableChecker, TransientRetryableChecker

from testbed.faults import Fault, Reply, at_random, in_turn
from vhs.errors import AccessDeniedError, CancelledError, DamagedError, StoreUnavailableError
from vhs.store import open_store
from vhs.store.s3 import body, clients, connection, stragglers

MIB = 1 << 20


def methods(relay):
    return [request.method for request in relay.requests]


def page(s3_url, names, token=None):
    prefix = s3_url.split("/", 3)[3]
    contents = "".join(f"<Contents><Key>{prefix}/{name}</Key><Size>1</Size></Contents>" for name in names)
    more = "" if token is None else f"<NextContinuationToken>{token}</NextContinuationToken>"
    truncated = f"<IsTruncated>{'false' if token is None else 'true'}</IsTruncated>"
    return Reply(200, f"<ListBucketResult>{truncated}{more}{contents}</ListBucketResult>".encode())


@pytest.fixture
def no_duplicates(monkeypatch):
    """A busy machine must not add requests to those that a test counts."""
    monkeypatch.setattr(stragglers, "FIRST_STALL", 600)
    monkeypatch.setattr(stragglers, "SHORTEST_STALL", 600)


@pytest.mark.usefixtures("no_duplicates")
class TestRequests:
    def test_each_call_is_one_request(self, s3_store, relay, s3_server):
        assert relay.requests == []
        s3_store.put("packs/large", [bytes(MIB)] * 2)
        s3_store.put("packs/empty", [])
        version = s3_store.swap("gc", b"1", None)
        s3_store.swap("gc", b"2", version)
        s3_store.read("gc")
        s3_store.read("packs/empty")
        s3_store.read("missing")
        s3_store.read_range("packs/large", -100, 100)
        list(s3_store.list("packs/"))
        s3_store.delete(["packs/large", "packs/empty"])
        assert s3_server.kind == "moto" or relay.connections == 1  # moto keeps no connection open.
        assert s3_store.swap("gc", b"3", version) is None
        assert methods(relay) == ["PUT"] * 4 + ["GET"] * 5 + ["POST", "PUT"]
        assert not any("expect" in request.headers for request in relay.requests)

    def test_bodies_go_plain_with_a_cheap_checksum(self, s3_store, relay):
        s3_store.put("large", [bytes(MIB)])
        s3_store.put("small", [b"x"])
        large, small = relay.requests
        assert (large.bytes_up, small.bytes_up) == (MIB, 1)
        assert large.headers["x-amz-content-sha256"] == "UNSIGNED-PAYLOAD"
        assert "x-amz-checksum-crc32" in large.headers
        assert "content-md5" in small.headers
        assert not [name for name in small.headers if "checksum" in name]

    def test_a_store_that_rejects_crc32_gets_md5_from_then_on(self, s3_store, relay):
        rejection = Reply.error(501, "NotImplemented")
        relay.rule = lambda request: rejection if "x-amz-checksum-crc32" in request.headers else None
        data = random.randbytes(MIB)
        s3_store.put("a", [data])
        s3_store.put("b", [data])
        assert ["content-md5" in request.headers for request in relay.requests] == [False, True, True]
        assert s3_store.read("a").data == data

    def test_48_threads_run_at_once_and_keep_their_connections(self, s3_store, relay):
        relay.rule = lambda request: Reply(200, b"x", {"ETag": '"1"'})
        barrier = threading.Barrier(48, timeout=60)
        admit = relay._admit
        relay._admit = lambda head: (barrier.wait(), admit(head))[1]  # Answers only when all 48 have asked.
        with ThreadPoolExecutor(48) as pool:
            for _ in range(2):
                assert list(pool.map(s3_store.read, ["a"] * 48)) == [(b"x", '"1"')] * 48
        assert relay.connections == 48


@pytest.mark.usefixtures("no_duplicates")
class TestSwap:
    def test_a_lost_reply_is_recognised_as_a_win(self, s3_store, relay):
        version = None
        for data in (b"created", b"replaced"):
            relay.clear()
            relay.rule = in_turn(Fault.LOST_REPLY)
            version = s3_store.swap("gc", data, version)
            assert [request.status for request in relay.requests] == [None, 412, 200]
            assert s3_store.read("gc") == (data, version)

    def test_a_lost_reply_does_not_turn_a_loss_into_a_win(self, s3_store, relay):
        s3_store.swap("gc", b"rival", None)
        relay.rule = in_turn(Fault.LOST_REPLY)
        assert s3_store.swap("gc", b"mine", None) is None

    @pytest.mark.parametrize(
        ("status", "code"),
        [
            (409, "ConditionalRequestConflict"),
            (429, "TooManyRequests"),
            (500, "InternalError"),
            (400, "BadDigest"),
            (400, "KMS.ThrottlingException"),
            (400, "KMS.KMSInternalException"),
            (403, "SlowDown"),
        ],
    )
    def test_a_transient_refusal_is_tried_again(self, s3_store, relay, status, code):
        relay.rule = in_turn(*[Reply.error(status, code)] * 3)
        assert s3_store.swap("gc", b"data", None)
        assert methods(relay) == ["PUT"] * 4

    def test_all_that_botocore_would_try_again_is_tried_again(self, s3_store, relay):
        codes = set(
            TransientRetryableChecker._TRANSIENT_ERROR_CODES
            + ThrottledRetryableChecker._THROTTLED_ERROR_CODES
        )
        for code in codes:
            relay.rule = in_turn(Reply.error(400, code))
            assert s3_store.swap(code, b"data", None)
        assert [request.status for request in relay.requests] == [400, 200] * len(codes)

    def test_404_for_if_match_is_a_failed_condition(self, s3_store, relay):
        relay.rule = in_turn(Reply.error(404, "NoSuchKey"))
        assert s3_store.swap("gc", b"data", '"version"') is None


@pytest.mark.usefixtures("no_duplicates")
class TestBodies:
    @pytest.mark.parametrize(("start", "length"), [(0, 6 * MIB), (777, 5 * MIB), (-5 * MIB, 9 * MIB)])
    def test_a_broken_body_is_resumed(self, s3_store, relay, start, length):
        data = random.randbytes(6 * MIB)
        s3_store.put("pack", [data])
        relay.clear()
        relay.rule = in_turn(Fault.RESET, Fault.RESET)
        assert s3_store.read_range("pack", start, length) == data[start:][:length]
        assert len(relay.requests) == 3

    def test_resuming_asks_only_for_the_rest(self, s3_store, relay):
        relay.rule = in_turn(
            Reply(200, b"0123", {"ETag": '"1"', "Content-Length": "10", "Connection": "close"}),
            Reply(206, b"456789", {"ETag": '"1"', "Content-Range": "bytes 4-9/10"}),
        )
        assert s3_store.read("gc") == (b"0123456789", '"1"')
        assert relay.requests[1].headers["range"] == "bytes=4-9"

    @pytest.mark.parametrize(
        "second",
        [
            Reply(206, b"efghij", {"ETag": '"2"', "Content-Range": "bytes 4-9/10"}),
            Reply.error(416, "InvalidRange"),
        ],
    )
    def test_two_versions_are_never_spliced(self, s3_store, relay, second):
        relay.rule = in_turn(
            Reply(200, b"0123", {"ETag": '"1"', "Content-Length": "10", "Connection": "close"}),
            second,
            Reply(200, b"new", {"ETag": '"2"'}),
        )
        assert s3_store.read("gc") == (b"new", '"2"')

    def test_a_server_may_ignore_range(self, s3_store, relay):
        relay.rule = lambda request: Reply(200, b"0123456789", {"ETag": '"1"'})
        assert [s3_store.read_range("a", start, 3) for start in (0, 4, -2, 20)] == [
            b"012",
            b"456",
            b"89",
            b"",
        ]

    def test_reading_works_without_the_private_shortcut(self, s3_store, relay, monkeypatch):
        monkeypatch.setattr(body, "HTTPResponse", type("SomethingElse", (), {}))
        data = random.randbytes(3 * MIB)
        s3_store.put("pack", [data])
        relay.rule = in_turn(Fault.RESET)
        assert s3_store.read("pack").data == data

    def test_a_huge_object_is_not_read_into_memory(self, s3_store, relay):
        relay.rule = in_turn(Reply(200, b"", {"Content-Length": str(1 << 40)}))
        with pytest.raises(DamagedError, match="far larger"):
            s3_store.read("config")

    def test_a_broken_upload_asks_before_it_sends_again(self, s3_store, relay):
        parts = [random.randbytes(MIB) for _ in range(3)]
        relay.rule = in_turn(Fault.RESET)
        s3_store.put("pack", parts)
        assert ["expect" in request.headers for request in relay.requests] == [False, True]
        assert s3_store.read("pack").data == b"".join(parts)


class TestListAndDelete:
    def test_short_and_empty_pages_are_not_the_last(self, s3_store, relay, s3_url):
        relay.rule = in_turn(page(s3_url, ["a"], "t1"), page(s3_url, [], "t2"), page(s3_url, ["b"]))
        entries = s3_store.list("")
        assert next(entries).key == "a"
        assert len(relay.requests) == 1
        assert [entry.key for entry in entries] == ["b"]
        assert [request.query.get("continuation-token") for request in relay.requests] == [None, "t1", "t2"]

    def test_a_listing_that_cannot_be_completed_is_an_error(self, s3_store, relay, s3_url):
        for reply in (
            page(s3_url, ["a"], ""),
            page(s3_url, ["a"], "same"),
            Reply(200, b"<html/>"),
            Reply(200),
        ):
            relay.rule = lambda request, reply=reply: reply
            with pytest.raises(StoreUnavailableError, match="listing"):
                list(s3_store.list(""))

    def test_deletes_go_a_thousand_at_a_time(self, s3_store, relay):
        relay.rule = lambda request: Reply(200, b"<DeleteResult/>")
        s3_store.delete(f"packs/{number:04}" for number in range(2500))
        first, second, third = (request.bytes_up for request in relay.requests)
        assert first == second
        assert third == pytest.approx(first / 2, rel=0.01)

    def test_errors_inside_a_200_are_not_lost(self, s3_store, relay, s3_url):
        key = s3_url.split("/", 3)[3] + "/b"
        partial = Reply(
            200, f"<DeleteResult><Error><Key>{key}</Key><Code>X</Code></Error></DeleteResult>".encode()
        )
        s3_store.put("b", [b"x"])
        relay.rule = in_turn(partial)
        s3_store.delete(["a", "b"])
        assert [request.key for request in relay.requests if request.method == "DELETE"] == [key]
        assert s3_store.read("b") is None
        relay.rule = in_turn(partial, Reply.error(403, "AccessDenied"))
        with pytest.raises(AccessDeniedError, match=f"cannot delete {s3_url}/b"):
            s3_store.delete(["a", "b"])

    @pytest.mark.parametrize(("status", "code"), [(400, "MissingContentMD5"), (501, "NotImplemented")])
    def test_a_store_that_rejects_batches_gets_single_deletes(self, s3_store, relay, status, code):
        for key in "abcd":
            s3_store.put(key, [b"x"])
        relay.clear()
        relay.rule = in_turn(Reply.error(status, code))
        s3_store.delete("ab")
        s3_store.delete("cd")
        assert methods(relay) == ["POST"] + ["DELETE"] * 4
        assert list(s3_store.list("")) == []


class TestStragglers:
    def test_a_duplicate_overtakes_a_stalled_read(self, relay, s3_url, monkeypatch):
        monkeypatch.setattr(clients, "SHORT_TIMEOUT", 600)  # So that no retry can pass for a duplicate.
        s3_store = open_store(s3_url)
        s3_store.put("pack", [b"data"])
        for _ in range(5):
            s3_store.read("pack")
        relay.clear()
        relay.straggle, relay.rule = 600, in_turn(Fault.STRAGGLE)
        assert s3_store.read_range("pack", 0, 4) == b"data"
        assert [request.status for request in relay.requests] == [None, 206]
        s3_store.close()

    def test_duplicates_are_rationed(self, s3_store, relay, monkeypatch):
        monkeypatch.setattr(stragglers, "FIRST_STALL", 0.01)
        monkeypatch.setattr(stragglers, "SHORTEST_STALL", 0.01)
        relay.delay = 0.5
        with ThreadPoolExecutor(20) as pool:
            assert list(pool.map(s3_store.read, ["missing"] * 20)) == [None] * 20
        assert 20 < len(relay.requests) <= 23

    def test_a_store_that_is_always_slow_gets_no_duplicates(self):
        guard = stragglers.StragglerGuard()
        for _ in range(20):
            guard.note_step(5.0)
        assert guard._stall_seconds() == 15.0


def test_close_ends_a_wait_between_retries(s3_store, relay, monkeypatch):
    monkeypatch.setattr(connection, "FIRST_PAUSE", 3600)
    monkeypatch.setattr(connection, "_LONGEST_PAUSE", 3600)
    refused = threading.Semaphore(0)
    relay.rule = lambda request: refused.release() or Fault.SLOW_DOWN
    with ThreadPoolExecutor(2) as pool:
        calls = [pool.submit(s3_store.put, "a", [b"x"]), pool.submit(s3_store.read, "a")]
        assert refused.acquire(timeout=60) and refused.acquire(timeout=60)
        s3_store.close()
        assert [type(call.exception(timeout=60)) for call in calls] == [CancelledError] * 2


def test_everything_finishes_when_a_tenth_of_requests_fail(s3_store, relay):
    def work(number):
        data = random.randbytes(600_000)
        s3_store.put(f"packs/{number}", [data])
        assert s3_store.read_range(f"packs/{number}", 5, 500_000) == data[5:500_005]
        version = None
        for _ in range(3):
            data = os.urandom(16)
            version = s3_store.swap(f"names/{number}", data, version)
            assert s3_store.read(f"names/{number}") == (data, version)
        assert s3_store.remove(f"names/{number}", version) in (True, None)
        s3_store.delete([f"packs/{number}", f"names/{number}"])

    relay.rule = at_random(0.1, seed=7)
    s3_store.prepare()
    with ThreadPoolExecutor(32) as pool:
        list(pool.map(work, range(32)))
    assert list(s3_store.list("")) == []
    assert {request.fault for request in relay.requests} == {
        None,
        Fault.SLOW_DOWN,
        Fault.RESET,
        Fault.LOST_REPLY,
    }
