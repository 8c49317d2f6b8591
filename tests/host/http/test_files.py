"""`GET` and `PUT` of one file."""

import hashlib
import http.client
import os
import re
from pathlib import Path

import pytest

from tests.support.gateways import NDJSON, eventually, file_target, head
from tests.support.trees import noise, write_tree

MIB = 1 << 20
DATA = noise(6 * MIB + 5)


def test_a_file_and_its_ranges(api, repo, source):
    odd = os.fsdecode(b"a b+c&d=%41/\xff\n")
    saved = repo.pack(write_tree(source, {"large": DATA, "empty": "", odd: "odd"}), name="base")
    large, size, tag = file_target(ref="base", path="large"), len(DATA), f'"{saved.id}"'
    whole = api.exchange("GET", large)
    assert (whole.status, whole.headers["ETag"], whole.body == DATA) == (200, tag, True)
    for asked, start, stop in [
        ("0-0", 0, 1),
        ("5-2000000", 5, 2000001),
        (f"{size - 2}-", size - 2, size),
        ("-3", size - 3, size),
        (f"-{2 * size}", 0, size),
        (f"1-{2 * size}", 1, size),
    ]:
        part = api.exchange("GET", large, None, {"Range": f"bytes={asked}", "If-Range": tag})
        assert (part.status, part.headers["Content-Range"]) == (206, f"bytes {start}-{stop - 1}/{size}")
        assert part.body == DATA[start:stop]
    for ignored in (
        {"Range": "bytes=0-1,5-6"},
        {"Range": "lines=1"},
        {"Range": "bytes=0-1", "If-Range": '"0"'},
    ):
        reply = api.exchange("HEAD", large, None, ignored)
        assert (reply.status, reply.headers["Content-Length"], reply.body) == (200, str(size), b"")
    for asked in (f"bytes={size}-", "bytes=-0"):
        past = api.exchange("GET", large, None, {"Range": asked})
        assert (past.status, past.headers["Content-Range"]) == (416, f"bytes */{size}")

    assert api.exchange("GET", file_target(ref="base", path="empty"))[::2] == (200, b"")
    assert api.exchange("GET", file_target(ref="base", path=odd)).body == b"odd"
    assert api.exchange("GET", file_target(ref=repo.pack(source / "large").id)).body == DATA
    assert api.exchange("GET", file_target(ref="base", path="missing")).status == 404
    assert api.exchange("GET", file_target(ref="base", path="/")).status == 400


def test_damage_late_in_a_file_breaks_the_reply(api, repo, source, tmp_path):
    repo.pack(write_tree(source, {"large": DATA}), name="base", level=0)
    pack = max((tmp_path / "repo/packs").iterdir(), key=os.path.getsize)
    stored = pack.read_bytes()
    pack.unlink()
    pack.write_bytes(stored.replace(DATA[-100:-50], bytes(50)))
    with pytest.raises(http.client.IncompleteRead) as broken:
        api.another().exchange("GET", file_target(ref="base", path="large"))
    assert DATA.startswith(broken.value.partial)
    eventually(lambda: "does not match its ID" in api.log())  # The keeper writes it.
    tail = api.exchange("GET", file_target(ref="base", path="large"), None, {"Range": "bytes=-200"})
    assert (tail.status, tail.json()["error_type"]) == (422, "DamagedError")


def test_a_put_makes_a_snapshot(api, repo, base):
    last = base.id
    for size in (0, 3, MIB, MIB + 1, len(DATA)):
        for body in (
            DATA[:size],
            iter([DATA[: size // 2], DATA[size // 2 : size]]),
        ):  # The second is chunked.
            saved = api.exchange("PUT", file_target(name="base", path="new/file"), body).json()
            assert (saved["parent"], saved["bytes_read"]) == (last, size)
            assert repo.cat("base", "new/file") == DATA[:size]
            last = saved["id"]
    assert [change.path for change in repo.diff(base, last, content_only=True)] == ["new", "new/file"]

    lines = api.exchange("PUT", file_target(ref=base.id, name="other", path="file"), DATA, NDJSON).lines()
    assert lines[0]["event"] == "progress" and lines[-1]["parent"] == base.id
    with repo.lease("base") as lease:
        assert api.exchange("PUT", file_target(name="base", path="file"), b"x").status == 409
        assert (
            api.exchange("PUT", file_target(name="base", path="file", lease=lease.token), b"x").status == 200
        )
    assert api.exchange("PUT", file_target(name="base", path="file", if_current=base.id), b"y").status == 409
    assert api.exchange("PUT", file_target(name="base", path="../file"), b"y").status == 400
    assert api.exchange("PUT", file_target(name="base", path="folder"), DATA).status == 400
    assert repo.cat("base", "file") == b"x"


def test_puts_to_one_name_take_turns(api, repo, base):
    clients = [api.another() for _ in range(8)]
    for number, client in enumerate(clients):
        client.request("PUT", file_target(name="base", path=f"new/{number}"), b"data")
    assert [client.getresponse().status for client in clients] == [200] * 8
    assert len(repo.ls("base", "new")) == 8


@pytest.mark.parametrize("sent", [10, 3 * MIB])
def test_a_body_that_is_cut_short_saves_nothing(api, repo, base, sent):
    target = file_target(name="base", path="new")
    chunk = head("PUT", target, Transfer_Encoding="chunked") + b"%x\r\n%b\r\n" % (sent, DATA[:sent])
    for count, start in enumerate([head("PUT", target, Content_Length=sent + 1) + DATA[:sent], chunk], 1):
        with api.send_raw(start):
            api.await_metric("vhs_transfers_in_flight", int(sent > MIB))
        api.await_metric("vhs_requests_total put_file 499", count)
    api.await_metric("vhs_transfers_in_flight", 0)
    assert [snapshot.id for snapshot in repo.list()] == [base.id]


def test_memory_does_not_grow_with_the_file(serve):
    api = serve("--threads", "2")
    status = Path(f"/proc/{api.call('host_status')['gateway_pid']}/status")

    def peak_after(mebibytes):
        sent, received, target = hashlib.md5(), hashlib.md5(), file_target(ref="big", path="file")

        def blocks():
            for number in range(mebibytes):
                sent.update(block := b"%d %d\n" % (mebibytes, number) * (MIB // 8))
                yield block

        assert api.exchange("PUT", target.replace("ref", "name"), blocks()).status == 200
        api.request("GET", target)
        response = api.getresponse()
        while block := response.read(MIB):
            received.update(block)
        assert received.digest() == sent.digest()
        return int(re.search(r"VmHWM:\s*(\d+)", status.read_text())[1]) << 10

    smaller = peak_after(100)
    assert peak_after(500) < smaller + 100 * MIB
