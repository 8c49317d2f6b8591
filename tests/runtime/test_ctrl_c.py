"""Ctrl-C and cancellation while the store, or anything else, does not answer.

Left to itself a request is given up after 13 seconds, so the limit here can be generous to a loaded machine.
"""

import os
import signal
import subprocess
import sys
import threading
import time

import pytest

import vhs
from testbed.faults import Fault
from tests.support.archives import member, tar_of
from tests.support.saves import assert_restores
from tests.support.trees import noise, write_tree

THOROUGH = bool(os.environ.get("VHS_TEST_THOROUGH"))
LIMIT_SECONDS = 1 if THOROUGH else 4
MORE_COMMANDS = [
    ("verify --read-data", "GET", "packs/"),
    ("copy work --to TARGET --quiet", "GET", "packs/"),
    ("export work TARGET --format tar", "GET", "packs/"),
    ("import ARCHIVE --name work", "PUT", "packs/"),
    ("cat work file", "GET", "packs/"),
    ("diff work SOURCE", "GET", "packs/"),
    ("du", "GET", "snapshots/"),
    ("name delete work", "PUT", "names/"),
]


@pytest.fixture(autouse=True)
def _children_get_sigint():
    """Handle SIGINT, or children would inherit its being ignored, as it is in a shell's background job."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def fall_silent_at(relay, method, key_part):
    """Answer nothing from the first such request on. Return an event that says when that is."""
    silent = threading.Event()

    def rule(request):
        if request.method == method and key_part in request.key:
            silent.set()
        return Fault.STRAGGLE if silent.is_set() else None

    relay.straggle, relay.rule = 60, rule
    return silent


def assert_stops(process):
    started = time.monotonic()
    process.send_signal(signal.SIGINT)
    stderr = process.communicate(timeout=30)[1]
    assert time.monotonic() - started < LIMIT_SECONDS
    assert (process.returncode, stderr) == (130, "vhs: interrupted\n")


@pytest.fixture
def remote(relay, s3_url, source):
    with vhs.Repository.open(s3_url, create=True) as repo:
        repo.pack(write_tree(source, {"file": noise(100_000)}), name="work")
        write_tree(source, {"new": noise(1000, 1)})
        yield repo


@pytest.mark.parametrize(
    ("command", "method", "key_part"),
    [
        ("list", "GET", "config"),
        ("pack SOURCE --name work", "PUT", "packs/"),
        ("pack SOURCE --name work", "PUT", "log/"),
        ("restore work TARGET", "GET", "packs/"),
        ("fork work a b", "PUT", "names/"),
        ("gc", "GET", "snapshots/"),
        *(MORE_COMMANDS if THOROUGH else ()),
    ],
)
def test_ctrl_c_does_not_wait_for_a_silent_store(
    remote, relay, cli, source, tmp_path, command, method, key_part
):
    before = remote.list().items
    silent = fall_silent_at(relay, method, key_part)
    paths = {"SOURCE": source, "TARGET": tmp_path / "target", "ARCHIVE": tmp_path / "new.tar"}
    paths["ARCHIVE"].write_bytes(tar_of(member("new", b"data")))
    words = [paths.get(word, word) for word in command.split()]
    with cli.start(
        *words, "--repo", remote.location, env={"VHS_CACHE_DIR": str(tmp_path / "cold")}
    ) as process:
        assert silent.wait(60)
        assert_stops(process)
    relay.rule = None
    assert remote.list().items == before
    assert_restores(remote, remote.pack(source, name="work"), source)


@pytest.mark.parametrize(("method", "key_part"), [("GET", "names/"), ("PUT", "packs/"), ("PUT", "log/")])
def test_a_cancelled_call_does_not_wait_either(remote, relay, source, method, key_part):
    if key_part == "packs/":  # A full pack starts the heartbeat, which must not be waited for either.
        write_tree(source, {"large": noise(9 << 20, 2)})
    cancel = fall_silent_at(relay, method, key_part)
    cancelled_at = []
    watcher = threading.Thread(target=lambda: cancel.wait(60) and cancelled_at.append(time.monotonic()))
    watcher.start()
    with pytest.raises(vhs.CancelledError):
        remote.pack(source, name="work", cancel=cancel)
    watcher.join()
    assert time.monotonic() - cancelled_at[0] < LIMIT_SECONDS
    relay.rule = None
    assert len(remote.list()) == 1
    assert_restores(remote, remote.pack(source, name="work"), source)


def test_a_command_that_cannot_unwind_still_ends():
    program = """if True:
        import ctypes, signal, vhs.cli.main as cli
        def stuck(**_):
            signal.signal(signal.SIGINT, lambda *_: None)  # In case it comes before the sleep has begun.
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            print(flush=True)
            ctypes.CDLL(None).sleep(25)
        cli.main = stuck
        cli.run()"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as process:
        process.stdout.readline()
        assert_stops(process)
