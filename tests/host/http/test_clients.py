"""Clients that hang up, stall or crowd in."""

import os
import subprocess

import pytest

from benchmarks.sandbox_loop import LOG, SandboxLoop
from testbed.faults import Fault, in_turn
from tests.support.file_systems import ext4, is_frozen
from tests.support.gateways import NDJSON, file_target, head
from tests.support.mounts import mounts_under, need_mounts
from tests.support.services import eventually
from tests.support.trees import noise, write_tree

MIB = 1 << 20
LIMITS = "host/http/limits.py"


def paused_in(function, folder):
    """Give code that has a function wait at its end, even if cancelled, until `folder/go` exists."""
    return f"""
import os, time
def _paused(*arguments, _function={function}, **keywords):
    result = _function(*arguments, **keywords)
    open("{folder}/paused", "w").close()
    while not os.path.exists("{folder}/go"):
        time.sleep(0.005)
    return result
{function} = __import__("functools").wraps({function})(_paused)
"""


def test_hanging_up_cancels_a_call(api, repo, base):
    with repo.lease("base"):
        waiting = api.begin("lease_acquire", {"name": "base", "wait": "1h"})
        api.await_metric("vhs_calls_in_flight", 1)
        waiting.close()
        api.await_metric("vhs_calls_in_flight", 0)
    assert api.metrics()["vhs_requests_total lease_acquire 499"] == 1
    assert repo.name_list()[0].leased_until_ns is None


@pytest.mark.parametrize("headers", [{}, NDJSON], ids=["json", "ndjson"])
@pytest.mark.parametrize("method", ["lease_acquire", "mount"])
def test_what_a_call_took_for_a_client_that_has_gone_is_given_back(
    serve, repo, base, tmp_path, method, headers
):
    if method == "mount":
        need_mounts()
        changes = {"api/mounts.py": paused_in("MountMethods.mount", tmp_path)}
        fields = {"ref": "base", "directory": tmp_path / "place", "writable": True, "exclusive": True}
    else:
        changes, fields = (
            {"api/leases.py": paused_in("LeaseMethods.lease_acquire", tmp_path)},
            {"name": "base"},
        )
    api = serve(changes=changes)
    client = api.begin(method, fields, headers)
    eventually((tmp_path / "paused").exists)
    assert repo.name_list()[0].leased_until_ns
    client.close()
    api.await_metric(f"vhs_requests_total {method} 499", 1)
    (tmp_path / "go").touch()
    eventually(lambda: not (repo.name_list()[0].leased_until_ns or repo.pin_list() or mounts_under(tmp_path)))


@pytest.mark.parametrize("hangs_up", [True, False], ids=["it hangs up", "it never reads"])
def test_a_client_keeps_no_file_system_frozen(serve, repo, tmp_path, hangs_up):
    # Far more events than a socket holds, and then a save that only ends if it is let go or cancelled.
    waiting = f"""
import os, time
from vhs.runtime.messages import warn
_run = run_capture
def run_capture(call, *rest):
    for _ in range(900):
        warn("x" * 1000)
    open("{tmp_path}/paused", "w").close()
    while not os.path.exists("{tmp_path}/go"):
        call.check()
        time.sleep(0.005)
    return _run(call, *rest)
"""
    api = serve(changes={"save/edits.py": waiting, LIMITS: "STALL_SECONDS = 600"})
    with ext4(tmp_path / "disk") as point:
        try:
            fields = {"source": point.with_suffix(".img"), "freeze": point, "name": "disk"}
            client = api.begin("pack", fields, NDJSON)
            eventually((tmp_path / "paused").exists)
            assert is_frozen(point)
            client.close() if hangs_up else (tmp_path / "go").touch()
            api.await_metric("vhs_calls_in_flight", 0)
            assert not is_frozen(point)
        finally:
            subprocess.run(["fsfreeze", "--unfreeze", point], capture_output=True)
    assert len(repo.name_list()) == (0 if hangs_up else 1)


def test_a_client_that_stalls_is_cut_off(serve, repo, source):
    repo.pack(write_tree(source, {"large": noise(8 * MIB)}), name="base")
    api = serve(
        changes={LIMITS: "STALL_SECONDS, IDLE_SECONDS = 0.5, 1", "host/keeper.py": "_SILENT_SECONDS = 1"}
    )
    silent = api.send_raw(b"")
    put = head("PUT", file_target(name="base", path="new"), Content_Length=9 * MIB)
    download = api.send_raw(head("GET", file_target(ref="base", path="large")))
    for start in (head("POST", "/v1/show", Content_Length=9) + b"{", put + b"x", put + bytes(2 * MIB)):
        assert api.send_raw(start).recv(4096).startswith(b"HTTP/1.1 408 ")
    chunk = head("PUT", file_target(name="base", path="new"), Transfer_Encoding="chunked") + b"200000\r\n"
    assert api.send_raw(chunk + bytes(2 * MIB) + b"\r\nno size\r\n\r\n").recv(4096).startswith(b"HTTP/1.1 40")
    assert api.send_raw(b"POST /v1/sh").recv(4096) == silent.recv(1) == b""
    api.await_metric("vhs_requests_total get_file 499", 1)
    api.await_metric("vhs_transfers_in_flight", 0)
    assert len(download.makefile("rb").read()) < 8 * MIB and len(repo.list()) == 1


def test_too_many_calls_get_503_and_stalled_clients_do_not_count(serve, repo, source):
    repo.pack(write_tree(source, {"large": noise(8 * MIB), "small": "x"}), name="base")
    api = serve(
        changes={LIMITS: "MOST_CALLS, MOST_TRANSFERS, MOST_CONNECTIONS, STALL_SECONDS = 2, 1, 30, 600"}
    )
    large, put = file_target(ref="base", path="large"), file_target(name="base", path="new")
    for _ in range(5):
        api.send_raw(head("POST", "/v1/show", Content_Length=9))
        api.send_raw(head("PUT", put, Content_Length=9))
    download = api.send_raw(head("GET", large))
    api.await_metric("vhs_transfers_in_flight", 1)
    assert api.exchange("GET", large).status == api.exchange("PUT", put, bytes(2 * MIB)).status == 503
    assert api.exchange("GET", file_target(ref="base", path="small")).body == b"x"
    download.close()

    with repo.lease("base") as lease:
        waiting = [api.begin("lease_acquire", {"name": "base", "wait": "1h"}) for _ in range(2)]
        api.await_metric("vhs_calls_in_flight", 2)
        busy = api.post("show", {"ref": "base"})
        assert (busy.status, busy.headers["Retry-After"], busy.json()["exit_status"]) == (503, "1", 5)
        assert api.exchange("GET", "/healthz").status == 200
        api.call("lease_renew", name="base", token=lease.token)
        waiting[0].close()
        eventually(lambda: api.post("show", {"ref": "base"}).status == 200)
        waiting[1].close()
    assert 503 in [api.another().exchange("GET", "/healthz").status for _ in range(30)]


def test_a_stalled_bucket_holds_up_no_other_call(serve, relay, s3_url, base, source, tmp_path):
    api = serve(changes={"context/host.py": "_UPLOAD_BYTES = 1", "packs/writer.py": "PACK_SIZE = 1"})
    api.call("pack", repo=s3_url, source=source)
    relay.rule = lambda request: (
        Fault.STRAGGLE if "/packs/" in request.key or "/new/" in request.key else None
    )
    relay.straggle = 600
    relay.clear()
    stalled = [
        api.begin(
            "pack", {"repo": s3_url, "source": write_tree(tmp_path / "large", {"file": noise(20 * MIB)})}
        )
    ]
    eventually(lambda: any(request.fault for request in relay.requests))
    opening = [api.begin("list", {"repo": f"{s3_url}/new"}) for _ in range(4)]
    api.await_metric("vhs_calls_in_flight", 5)
    assert api.exchange("PUT", file_target(name="base", path="new"), noise(2 * MIB)).status == 200
    for left, clients in (2, opening[1:]), (0, [*stalled, opening[0]]):
        for client in clients:
            client.close()
        api.await_metric("vhs_calls_in_flight", left)


def test_an_unmount_that_was_given_up_on_still_releases_all(serve, relay, s3_url, source, tmp_path):
    need_mounts()
    api = serve("--repo", s3_url)
    api.call("pack", source=write_tree(source, {"file": ""}), name="base")
    api.call("mount", ref="base", directory=(place := tmp_path / "place"), writable=True, exclusive=True)
    relay.rule, relay.straggle = in_turn(Fault.STRAGGLE, key_part="/names/"), 1
    client = api.begin("unmount", {"directory": place})
    eventually(lambda: any(request.fault for request in relay.requests))
    client.close()
    api.await_metric("vhs_calls_in_flight", 0)
    assert not api.call("pin_list")["items"] and api.call("lease_acquire", name="base")


def test_many_clients_lose_nothing_beside_gc(api, repo, base, tmp_path):
    need_mounts()
    (tmp_path / "places").mkdir()
    loop = SandboxLoop(api.path, "base", tmp_path / "places", "file", b"one")
    descriptors = f"/proc/{api.call('host_status')['gateway_pid']}/fd"
    before = len(os.listdir(descriptors))
    loop.run(64, float(os.environ.get("VHS_SOAK_SECONDS", 5)), lambda: 0)
    assert len(loop.last_logs) == 64 and loop.seconds["gc"]
    assert {name: repo.cat(name, LOG) for name in loop.last_logs} == loop.last_logs
    repo.verify(read_data=True)
    assert not repo.pin_list() and not any(name.leased_until_ns for name in repo.name_list())
    eventually(lambda: len(os.listdir(descriptors)) <= before)
    assert "Traceback" not in api.log() and not api.call("mounts")["items"]
