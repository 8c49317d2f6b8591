"""The gateway's life, its sockets, and whom it serves."""

import http.client
import json
import os
import signal
import socket
import stat
import subprocess
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from testbed.api_client import ApiClient
from tests.support.children import USER, in_child
from tests.support.gateways import Api, run_service
from tests.support.mounts import in_own_namespace, mounts_under, need_mounts
from tests.support.needs import need_program, need_root
from tests.support.services import WAIT_SECONDS, ask, eventually, install, server_after
from vhs.host.keeper import IDLE_SECONDS


def waiting_for_lease(api):
    waiting = api.begin("lease_acquire", {"name": "base", "wait": "1h"})
    api.await_metric("vhs_calls_in_flight", 1)
    return waiting


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except (FileNotFoundError, ProcessLookupError):
        return True


def test_calls_and_connections_outlive_a_kill_of_the_server_and_an_upgrade(api, cli, repo, base, tmp_path):
    def version(client):
        return client.exchange("GET", "/v1/openapi.json").json()["info"]["version"]

    first, old_version = api.call("host_status"), version(api)
    with repo.lease("base"):
        waiting = waiting_for_lease(api)
        os.kill(first["pid"], signal.SIGKILL)
        server_after(first["pid"], None)
        cli("host", "restart", **install(tmp_path / "new", "99.0"))
        assert version(api.another()) == "99.0"
        assert [version(api), version(api)] == [old_version, "99.0"]  # The first says to connect again.
    assert waiting.getresponse().status == 200
    eventually(lambda: has_ended(first["gateway_pid"]))
    metrics = api.metrics()
    assert (metrics["vhs_restarts_total server"], metrics["vhs_restarts_total gateway"]) == (2, 1)


def test_a_killed_gateway_is_replaced_and_its_mounts_go_on(api, repo, base, tmp_path):
    need_mounts()
    api.call("mount", ref="base", directory=(place := tmp_path / "place"), writable=True)
    (place / "new").write_text("written")
    before = api.call("host_status")
    os.kill(before["gateway_pid"], signal.SIGKILL)
    eventually(lambda: ask("status")["gateway_pid"] is None)
    assert (place / "folder/inner").read_text() == "two"
    api.close()
    api.call("unmount", directory=place, save=True)
    assert repo.cat("base", "new") == b"written" and api.call("host_status")["pid"] == before["pid"]


def test_a_gateway_that_does_not_start_says_why(api, cli, tmp_path):
    broken = install(tmp_path / "new", "99.0", {"host/gateway.py": "raise ImportError('a broken install')"})
    cli("host", "restart", **broken)
    reply = api.post("list", {})
    assert (reply.status, reply.headers["Retry-After"]) == (503, "1")
    assert "a broken install" in reply.json()["error"]
    eventually(lambda: "a broken install" in api.log())
    cli("host", "restart")
    assert api.call("host_restart")["restarts"] == 3


@pytest.mark.parametrize("how", ["host_stop", "SIGTERM"])
def test_a_stop_lets_calls_finish_and_sigterm_cancels_them(api, repo, base, how):
    gateway = api.call("host_status")["gateway_pid"]
    with repo.lease("base"):
        waiting = waiting_for_lease(api)
        api.call(how) if how == "host_stop" else api.keeper.terminate()
        assert api.keeper.wait(WAIT_SECONDS) == 0
        if how == "SIGTERM":
            eventually(lambda: has_ended(gateway))
    assert waiting.getresponse().status == (200 if how == "host_stop" else 503)
    eventually(lambda: has_ended(gateway))


def test_a_gateway_that_is_told_to_end_is_replaced_even_if_a_call_hangs(serve):
    hanging = {"history/log.py": "import time; list_snapshots = lambda *_: time.sleep(600)"}
    api = serve(changes=hanging | {"host/gateway.py": "_STOP_SECONDS = 2"})
    gateway = api.call("host_status")["gateway_pid"]
    api.begin("list", {})
    api.await_metric("vhs_calls_in_flight", 1)
    os.kill(gateway, signal.SIGTERM)
    eventually(lambda: ask("status")["gateway_pid"] is None)
    assert api.another().call("host_status")["gateway_pid"] != gateway
    eventually(lambda: has_ended(gateway))


def test_a_mount_that_outlasts_a_stop_starts_no_other_service(api, repo, base, tmp_path):
    need_mounts()
    fields = {
        "ref": "base",
        "directory": tmp_path / "place",
        "writable": True,
        "exclusive": True,
        "wait": "1h",
    }
    with repo.lease("base"):
        waiting = api.begin("mount", fields)
        api.await_metric("vhs_calls_in_flight", 1)
        api.call("host_stop")
    assert waiting.getresponse().status == 503
    assert not (api.path.exists() or repo.pin_list() or repo.name_list()[0].leased_until_ns)


def test_a_service_that_a_mount_started_lasts_while_it_has_a_client(mounts, repo, base):
    shown, keeper = mounts("base"), repo.host_status().keeper_pid
    assert repo.host_status().gateway_pid is None
    with closing(Api()) as api:
        assert api.call("show", ref="base")["id"] == base.id  # In the repository of that mount.
        mounts.watch(gateway := api.call("host_status")["gateway_pid"])
        api.call("unmount", directory=shown)
        assert not mounts.has_ended(keeper, IDLE_SECONDS + 1)
    assert mounts.has_ended(keeper) and mounts.has_ended(gateway)


def test_a_socket_of_the_operators_choice(cli, repo, base, tmp_path, monkeypatch):
    (folder := tmp_path / ("long" * 40)).mkdir()
    monkeypatch.chdir(folder)
    with socket.socket(socket.AF_UNIX) as other:
        other.bind("api.sock")
        other.listen()
        assert "another program does" in cli("host", "run", "--socket", "api.sock", status=4).stderr
    Path("file").write_text("kept")
    assert "is not a socket" in cli("host", "run", "--socket", "file", status=1).stderr
    assert "No such file" in cli("host", "run", "--socket", "missing/api.sock", status=1).stderr
    with ExitStack() as stack:
        api = run_service(stack, cli, "--socket", "api.sock", "--repo", os.path.relpath(repo.location))
        client = stack.enter_context(closing(ApiClient(folder / "api.sock")))
        assert client.call("show", ref="base") == api.call("show", ref="base")
        assert repo.host_status().socket == str(folder / "api.sock")
        assert stat.S_IMODE(os.stat("api.sock").st_mode) == 0o600
    assert os.listdir() == ["file"]


def test_another_user_is_refused(api, base):
    need_root()
    folder = os.open(api.state, os.O_PATH)

    def show():
        connection = http.client.HTTPConnection("localhost")
        connection.sock = socket.socket(socket.AF_UNIX)
        try:
            connection.sock.connect(f"/proc/self/fd/{folder}/host.sock")
        except PermissionError:
            return "denied"
        connection.request("POST", "/v1/show", b'{"ref": "base"}')
        response = connection.getresponse()
        return response.status, json.loads(response.read())["error_type"]

    assert in_child(show, USER) == "denied"
    api.state.chmod(0o755)
    api.path.chmod(0o666)
    assert in_child(show, USER) == (403, "AccessDeniedError")
    assert ask("status")["gateway_pid"] is None
    os.close(folder)


def test_a_client_in_another_mount_namespace_gets_only_paths_that_it_shares(
    api, repo, base, source, tmp_path
):
    need_mounts()
    need_program("curl")
    (own := tmp_path / "own").mkdir()
    (own / "the host's").touch()
    (tmp_path / "link").symlink_to(own)
    calls = [
        ("pack", {"source": str(source)}),
        ("restore", {"ref": "base", "target": str(own), "overwrite": True}),
        ("restore", {"ref": "base", "target": f"{tmp_path}/link/new/deeper"}),
        ("mount", {"ref": "base", "directory": f"{tmp_path}/place"}),
    ]
    script = f"mount -t tmpfs tmpfs {own}; cd {api.state}\n" + "\n".join(
        f"curl -sS --unix-socket host.sock localhost/v1/{method} -d '{json.dumps(fields)}'"
        for method, fields in calls
    )
    saved, *refused, mounted = map(json.loads, subprocess.check_output(in_own_namespace(script)).splitlines())
    assert saved["entries"] == base.entries
    assert all("different mount namespaces" in reply["error"] for reply in refused)
    assert os.listdir(own) == ["the host's"]
    assert "does not show in this client's mount namespace" in mounted["error"]
    assert not mounts_under(tmp_path) and not repo.pin_list()
