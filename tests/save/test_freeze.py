"""Saves of an image whose file system is mounted."""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import ExitStack

import pytest

import vhs
from tests.support.file_systems import ext4, is_frozen, loop_device, mounted, tmpfs
from tests.support.needs import need_program
from tests.support.trees import noise, write_tree

FILES = {f"file{number}": noise(5000, number) for number in range(200)}


def run(*words):
    need_program(words[0])
    subprocess.run(words, check=True, capture_output=True)


@pytest.fixture
def mounts():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def point(mounts, tmp_path):
    point = mounts.enter_context(ext4(tmp_path / "a disk"))
    mounts.callback(subprocess.run, ["fsfreeze", "--unfreeze", point], capture_output=True)
    return point


def assert_holds(mounts, repo, snapshot, files, tmp_path):
    repo.restore(snapshot, tmp_path / "restored.img")
    run("e2fsck", "-fn", tmp_path / "restored.img")
    copy = mounts.enter_context(mounted(tmp_path / "copy", "-o", "loop,ro", tmp_path / "restored.img"))
    assert {name: (copy / name).read_bytes() for name in files} == files


def test_a_mounted_image_is_warned_of_and_whole_with_freeze(cli, repo, mounts, point, tmp_path):
    image = point.with_suffix(".img")
    write_tree(point, FILES)
    assert f"--freeze {point}" in cli("pack", image).stderr
    result = cli("pack", image, "--freeze", point)
    assert "is mounted" not in result.stderr
    assert not is_frozen(point)
    assert_holds(mounts, repo, result.stdout.strip(), FILES, tmp_path)
    mounts.close()
    assert "is mounted" not in cli("pack", image).stderr


def test_a_devices_stale_page_cache_is_not_saved(repo, mounts, tmp_path, caplog):
    run("mkfs.ext4", "-q", tmp_path / "disk.img", "32M")
    device = mounts.enter_context(loop_device(tmp_path / "disk.img"))
    point = mounts.enter_context(mounted(tmp_path / "disk", device))
    with open(device, "rb") as reader:
        reader.read()
        write_tree(point, FILES)
        saved = repo.pack(device, freeze=point)
    assert "is mounted" not in caplog.text
    assert_holds(mounts, repo, saved, FILES, tmp_path)
    repo.pack(device)
    assert f"{device} is mounted on {point}" in caplog.text


def test_frozen_while_read_and_thawed_before_the_commit(repo, point):
    seen = {}
    repo.pack(
        write_tree(point, FILES),
        freeze=point,
        progress=lambda progress: seen.setdefault(progress.phase, is_frozen(point)),
        on_source_read=lambda: seen.update(released=is_frozen(point)),
    )
    assert (seen["scan"], seen["read"], seen["released"]) == (True, True, False)


def test_thawed_after_a_failure_or_a_cancellation(repo, point):
    with pytest.raises(vhs.NotFoundError):
        repo.pack(point, freeze=point, parent="missing")
    assert not is_frozen(point)
    cancel = threading.Event()
    with pytest.raises(vhs.CancelledError):
        repo.pack(point, freeze=point, progress=lambda _: cancel.set(), cancel=cancel)
    assert not is_frozen(point)


STUCK_SAVE = """
import sys, vhs
def wait(progress):
    print(flush=True)
    sys.stdin.read()
vhs.Repository.open(sys.argv[1]).pack(sys.argv[2], freeze=sys.argv[2], progress=wait)
"""


def test_thawed_when_the_whole_process_group_is_killed(repo, point, tmp_path):
    command = [sys.executable, "-c", STUCK_SAVE, tmp_path / "repo", point]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, process_group=0) as saver:
        saver.stdout.readline()
        assert is_frozen(point)
        os.killpg(saver.pid, signal.SIGKILL)
    deadline = time.monotonic() + 30
    while is_frozen(point):
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_refusals(cli, repo, mounts, point, source, tmp_path):
    def refusal(where, *words, status=2, **settings):
        return cli("pack", source, "--freeze", where, *words, status=status, **settings).stderr

    assert "the repository is on it" in refusal(point, "--repo", point / "repo")
    assert "the cache is on it" in refusal(point, env={"VHS_CACHE_DIR": str(point / "cache")})
    assert "not a mount point" in refusal(point / "lost+found")
    assert "no such directory" in refusal(tmp_path / "missing", status=3)
    assert "cannot be frozen" in refusal(mounts.enter_context(tmpfs(tmp_path / "ram")), status=1)
    inner = mounts.enter_context(ext4(point / "inner", 8 << 20))
    assert "the repository is on it" in refusal(point, "--repo", inner / "repo")
    assert not is_frozen(point)


def test_somebody_elses_freeze_is_left_alone(repo, point):
    run("fsfreeze", "--freeze", point)
    with pytest.raises(vhs.SourceError, match="frozen already"):
        repo.pack(point, freeze=point)
    assert is_frozen(point)
