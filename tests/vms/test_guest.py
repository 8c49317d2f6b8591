"""A real guest is saved, forked and resumed, and checks its own memory and disk."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

import vhs
from testbed import guest as testbed
from testbed.faults import Reply
from testbed.guest import Guest
from tests.support.mounts import Mounts, need_mounts
from tests.support.needs import need

MEMORY = 128 << 20
# The disk's file is checked as the disk has it, and not as the guest's cache does.
CHECK = "sync; echo 3 >/proc/sys/vm/drop_caches; md5sum /ram/* /disk/*.data"


def write_data(guest, name):
    """Return the guest's checksums from now on. What it writes to its disk is still in its cache."""
    guest.run(f"head -c 1500000 /dev/urandom >/ram/{name}; head -c 500000 /dev/urandom >/disk/{name}.data")
    return guest.run("md5sum /ram/* /disk/*.data")


@pytest.mark.timeout(400)
def test_forks_diverge_and_one_resumes_on_another_host(relay, s3_url, tmp_path, monkeypatch):
    need_mounts()
    need(testbed.is_installed(), "QEMU and a kernel, from .ci/install-guest")
    monkeypatch.setattr("tests.support.mounts.TIME_LIMIT_SECONDS", 350)
    files = {name: tmp_path / name for name in ("memory", "disk", "state")}
    files["memory"].touch()
    os.truncate(files["memory"], MEMORY)
    testbed.make_disk(files["disk"])

    def resume(stack, mounts, name):
        shown = mounts(name, writable=True, read_only=["memory", "state"])
        return shown, stack.enter_context(Guest(shown / "memory", shown / "disk", shown / "state"))

    with (
        vhs.Repository.open(s3_url, create=True) as repo,
        Mounts(repo, tmp_path) as mounts,
        ExitStack() as stack,
    ):
        with Guest(files["memory"], files["disk"]) as first:
            sums = {"base": write_data(first, "base")}
            first.pause(files["state"])
            repo.pack(parts=files, name="base")
        repo.fork("base", "left", "right")
        forks = {name: resume(stack, mounts, name) for name in ("left", "right")}
        for name, (shown, guest) in forks.items():
            assert guest.run(CHECK) == sums["base"]
            for turn in range(2):
                sums[name] = write_data(guest, f"{name}-{turn}")
                guest.pause(files["state"])
                relay.clear()

                def go_on(guest=guest):
                    assert not relay.requests
                    guest.go_on()
                    guest.run("rm /ram/base; echo later >/disk/later.data; sync")

                options = {
                    "mapped_by": {"memory": guest.pid},
                    "parts": {"state": files["state"]},
                    "name": name,
                }
                saved = repo.pack(shown, **options, on_source_read=go_on if turn else guest.go_on)
                assert saved.bytes_read < MEMORY / 4
        assert len(set(sums.values())) == 3

    monkeypatch.setenv("VHS_STATE_DIR", str(tmp_path / "other state"))
    with (
        vhs.Repository.open(s3_url, cache_dir=tmp_path / "other cache") as repo,
        Mounts(repo, tmp_path) as mounts,
        ExitStack() as stack,
    ):
        monkeypatch.setenv("VHS_CACHE_DIR", str(tmp_path / "other cache"))
        _, guest = resume(stack, mounts, "right")
        # With the store away, the guest waits for a page. Its server is killed in that wait.
        relay.clear()
        relay.rule = lambda request: Reply.error(503, "ServiceUnavailable")
        with ThreadPoolExecutor(1) as beside:
            checking = beside.submit(lambda: (guest.read_all_memory(), guest.run(CHECK))[1])
            while len(relay.requests) < 3 and not checking.done():
                time.sleep(0.01)
            assert not checking.done()
            mounts.kill(mounts.last.pid)
            relay.rule = None
            assert checking.result() == sums["right"]
        assert resume(stack, mounts, "left")[1].run(CHECK) == sums["left"]
