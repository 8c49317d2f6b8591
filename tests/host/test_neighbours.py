"""Mounts that share a service, while some have wrong credentials, a store that is down, or damage."""

import errno
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import vhs
from testbed.faults import Fault, Reply
from tests.support.keys import write_key
from tests.support.services import eventually, server_after
from tests.support.trees import noise, write_tree
from vhs.catalog.roots import key_of_name, read_root

MIB = 1 << 20
DATA = noise(4 * MIB)
FAR = 3 * MIB
EXPIRED = Reply.error(400, "ExpiredToken")
DOWN = Reply.error(404, "NoRoute")  # A proxy's answer, which the client does not spend seconds on retrying.


@pytest.fixture
def repo(relay, s3_url):
    with vhs.Repository.open(s3_url, create=True) as repository:
        yield repository


@pytest.fixture
def work(repo, source, tmp_path):
    """Saves the tree `work` and the image `image` from another host, so that no cache here has them."""
    with vhs.Repository.open(repo.location, cache_dir=tmp_path / "elsewhere") as other:
        other.pack(write_tree(source, {"file": DATA}), name="work")
        other.pack(source / "file", name="image")


@pytest.fixture
def caller(s3_url, monkeypatch):
    """Opens the repository as a caller whose requests `caller_of` can tell from others'."""
    opened = []

    def open_as(name, **options):
        monkeypatch.setenv("AWS_SDK_UA_APP_ID", name)
        opened.append(vhs.Repository.open(s3_url, **options))
        return opened[-1]

    yield open_as
    for repository in opened:
        repository.close()


@pytest.fixture
def pool(mounts):
    with ThreadPoolExecutor(40) as threads:
        yield threads
        mounts.stop_service()  # Which ends any read that still waits.


def caller_of(request):
    return request.headers["user-agent"].partition("app/")[2].partition(" ")[0]


def fail(relay, fault, *callers):
    relay.clear()
    relay.rule = lambda request: fault if not callers or caller_of(request) in callers else None


def await_failed_read(relay):
    relay.clear()
    eventually(lambda: any(request.fault and "/packs/" in request.key for request in relay.requests))


def read_at(shown, offset=FAR):
    with (shown / "file").open("rb", buffering=0) as file:
        return os.pread(file.fileno(), 100, offset) == DATA[offset : offset + 100]


def assert_eio(shown, offset=FAR):
    with pytest.raises(OSError) as raised:
        read_at(shown, offset)
    assert raised.value.errno == errno.EIO


def renewed_ns(repo):
    with repo._call() as call:
        return read_root(call.repo, key_of_name(call.repo, "work")).root.lease.renewed_ns


def test_wrong_credentials_and_keys_fail_alone_and_get_nothing(
    encrypted, mounts, work, cli, s3_url, tmp_path
):
    shown, place = mounts("work", writable=True), mounts.new_path()
    assert read_at(shown, 0)
    for wrong, cause in [
        ({"AWS_SECRET_ACCESS_KEY": "wrong"}, "credentials are not valid"),
        ({"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, "no credentials"),
        ({"VHS_KEY_FILE": str(write_key(tmp_path / "other-key"))}, "key"),
    ]:
        with cli.start("mount", mounts.last.id, place, "--no-pin", "--repo", s3_url, env=wrong) as process:
            assert cause in process.communicate()[1]
        assert process.returncode and not place.exists()
    assert read_at(shown)


def test_new_credentials_replace_expired_ones_for_reads_renewals_and_saves(mounts, work, relay, caller):
    shown = mounts("work", repo=caller("old"), writable=True, exclusive=True, save_every="100ms")
    fail(relay, EXPIRED, "old")
    assert_eio(shown, 0)

    new = caller("new")
    new.unmount(mounts("image", repo=new))
    assert read_at(shown, 0)

    reader = caller("reader")  # The latest, but no good for a drive.
    reader.unmount(mounts("image", repo=reader, pin=False))
    denied = {"old": ("GET", "PUT", "DELETE"), "reader": ("PUT", "DELETE")}
    relay.rule = lambda request: EXPIRED if request.method in denied.get(caller_of(request), ()) else None
    killed_ns = time.time_ns()
    mounts.kill(server_after())
    assert read_at(shown)
    eventually(lambda: renewed_ns(new) > killed_ns)
    (shown / "file").write_text("written")
    eventually(lambda: new.cat("work", "file") == b"written")


def test_a_save_brings_credentials_to_a_read_that_waits_for_them(mounts, work, relay, caller, pool):
    shown = mounts("work", repo=caller("old"), writable=True, outage_wait="1m")
    (shown / "new").write_text("written")
    fail(relay, EXPIRED, "old")
    reading = pool.submit(read_at, shown)
    await_failed_read(relay)
    caller("new").pack(shown)
    assert reading.result()


def test_the_services_own_environment_serves_no_caller(mounts, work, relay, caller, cli):
    with cli.start("host", "run", env={"AWS_SDK_UA_APP_ID": "service"}, stderr=subprocess.DEVNULL) as service:
        try:
            eventually(Path(os.environ["VHS_STATE_DIR"], "host.sock").exists)
            shown = mounts("work", writable=True, exclusive=True, save_every="100ms")
            assert read_at(shown)
            (shown / "file").write_text("written")
            watcher = caller("watcher")
            eventually(lambda: watcher.cat("work", "file") == b"written")
        finally:
            service.terminate()
    assert {caller_of(request) for request in relay.requests} == {"", "watcher"}


def test_a_provider_of_credentials_sees_its_callers_settings_and_stalls_nobody_else(
    mounts, work, caller, tmp_path, monkeypatch, pool
):
    keys = os.environ["AWS_ACCESS_KEY_ID"], os.environ["AWS_SECRET_ACCESS_KEY"]
    provider = f"""echo "$AWS_SDK_UA_APP_ID" >>{tmp_path}/calls
        while [ -e {tmp_path}/stall ] && [ -d /proc/$PPID ]; do touch {tmp_path}/stalled; sleep 0.02; done
        echo '{{"Version": 1, "AccessKeyId": "{keys[0]}", "SecretAccessKey": "{keys[1]}",
            "Expiration": "{time.strftime("%FT%TZ", time.gmtime(time.time() + 300))}"}}'"""
    write_tree(
        tmp_path, {"provider": provider, "config": f"[default]\ncredential_process=sh {tmp_path}/provider"}
    )
    with monkeypatch.context() as changes:
        changes.delenv("AWS_ACCESS_KEY_ID")
        changes.delenv("AWS_SECRET_ACCESS_KEY")
        changes.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
        slow = mounts("work", repo=caller("slow"))
    assert read_at(slow, 0)  # They expire so soon that each request fetches them again.

    (tmp_path / "stall").touch()
    mounts.kill(server_after())
    eventually((tmp_path / "stalled").exists)
    reading = pool.submit(read_at, slow)
    assert read_at(mounts("work", repo=caller("quick")), 2 * MIB)
    (tmp_path / "stall").unlink()
    assert reading.result()
    assert set((tmp_path / "calls").read_text().splitlines()) == {"slow"}


def test_an_image_waits_out_an_outage_and_a_kill_while_a_tree_gives_eio(mounts, work, relay, pool):
    image, tree, brief = mounts("image", writable=True), mounts("work"), mounts("work", outage_wait="300ms")
    assert read_at(image, 0) and read_at(tree, 0) and read_at(brief, 0)
    fail(relay, DOWN)
    reading = pool.submit(read_at, image)
    await_failed_read(relay)
    mounts.kill(server_after())
    assert_eio(tree)
    assert_eio(brief)
    assert not reading.done()
    relay.rule = None
    assert reading.result()


@pytest.mark.parametrize("fault", [DOWN, Fault.STRAGGLE], ids=["down", "silent"])
def test_a_reader_can_be_killed_and_its_mount_unmounted_in_an_outage(mounts, work, relay, caller, fault):
    shown = mounts("image", repo=caller("cut-off"), writable=True)
    assert read_at(shown, 0)
    relay.straggle = 600
    fail(relay, fault, "cut-off")
    flags = os.O_DIRECT if fault is DOWN else 0  # A direct read lasts until it is answered, even if killed.
    program = f"import os, sys; os.pread(os.open(sys.argv[1], {flags}), 4096, {FAR})"
    with subprocess.Popen([sys.executable, "-c", program, shown / "file"]) as reader:
        eventually(lambda: hex(FAR) in Path(f"/proc/{reader.pid}/syscall").read_text().split())
        eventually(lambda: any("/packs/" in request.key for request in relay.requests))
        reader.kill()
        reader.wait(60)
    other = caller("other")
    other.unmount(shown)
    assert not list(other.mounts())


def test_a_stalled_greedy_reader_holds_up_no_neighbour(mounts, work, relay, caller, pool):
    # Read-only ones would have the very same pages.
    stalled, other = (mounts("image", repo=caller(name), writable=True) for name in ("stalled", "other"))
    relay.straggle = 600
    fail(relay, Fault.STRAGGLE, "stalled")
    offsets = range(MIB, len(DATA), 100_000)
    readings = [pool.submit(read_at, stalled, offset) for offset in offsets]
    await_failed_read(relay)
    assert (other / "file").read_bytes() == DATA  # The very frames that the other has claimed.
    relay.rule = None
    mounts.kill(server_after())
    assert all(reading.result() for reading in readings)


def test_a_damaged_pack_fails_only_the_reads_that_need_it(mounts, work, repo, relay, source):
    repo.pack(write_tree(source, {"file": DATA[::-1]}), name="other")
    healthy = mounts("other")
    relay.clear()
    damaged = mounts("work", outage_wait="10m")
    assert read_at(damaged, 0)
    packs = {request.key for request in relay.requests if "/packs/" in request.key}
    relay.rule = lambda request: Reply.error(404, "NoSuchKey") if request.key in packs else None
    assert_eio(damaged)
    assert (healthy / "file").read_bytes() == DATA[::-1]
    relay.rule = None
    assert read_at(damaged)
