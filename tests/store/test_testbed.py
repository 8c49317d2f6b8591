"""The instruments that other tests and the benchmarks rely on."""

import os
from pathlib import Path

import pytest

from testbed.faults import Fault, Request, at_random, in_turn
from testbed.relay import Relay, round_trips

LISTENING = "0A"
LOOPBACK = {"0100007F", "00000000000000000000000001000000"}  # 127.0.0.1 and ::1, as /proc writes them.


def request(start=0, end=0):
    return Request("GET", "key", {}, {}, start, end)


@pytest.mark.parametrize(
    ("spans", "expected"),
    [([], 0), ([(0, 2), (1, 3)], 1), ([(0, 1), (2, 3)], 2), ([(0, 9), (1, 2), (3, 4), (3, 5), (6, 7)], 3)],
)
def test_round_trips_is_the_longest_chain(spans, expected):
    assert round_trips(request(*span) for span in spans) == expected


def test_a_seed_fixes_the_faults():
    first, again, other = (
        [rule(request()) for _ in range(1000)] for rule in (at_random(0.1, seed) for seed in (1, 1, 2))
    )
    assert first == again != other
    assert 850 < first.count(None) < 950


def test_the_relay_logs_what_passes(s3_store, relay, s3_url):
    relay.rule = in_turn(None, Fault.RESET)
    s3_store.put("a b", [bytes(1000)])
    s3_store.read("a b")
    put, broken, *_ = relay.requests
    assert (put.method, put.bytes_up, put.status) == ("PUT", 1000, 200)
    assert s3_url + "/a b" == f"s3://testbed/{put.key}"
    assert (broken.method, broken.bytes_down, broken.fault) == ("GET", 500, Fault.RESET)
    assert round_trips([put, broken]) == 2


def test_the_relay_forwards_only_to_loopback():
    with pytest.raises(ValueError, match="only forwards"):
        Relay("http://elsewhere.invalid:9000")


@pytest.mark.parametrize("kind", ["minio", "seaweedfs", "moto"])
def test_a_server_listens_only_on_loopback(server_of_kind, kind):
    process = Path(f"/proc/{server_of_kind(kind).pid}")
    opened = {os.path.basename(os.path.realpath(link)) for link in (process / "fd").iterdir()}
    tables = [table for table in (process / "net/tcp", process / "net/tcp6") if table.exists()]
    rows = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
    hosts = {row[1].split(":")[0] for row in rows if row[3] == LISTENING and f"socket:[{row[9]}]" in opened}
    assert hosts and hosts <= LOOPBACK
