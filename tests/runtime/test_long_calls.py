"""Progress, cancellation, asyncio and threads."""

import asyncio
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import vhs
from tests.support.children import in_child
from tests.support.saves import assert_restores, at_phase
from tests.support.trees import assert_same_tree, noise, write_tree


@pytest.fixture
def tree(source):
    return write_tree(source, {f"{n}/file": noise(1 << 20, n) for n in range(10)})


def open_descriptors():
    return len(os.listdir("/proc/self/fd"))


def test_progress_only_rises_and_comes_on_the_calling_thread(repo, tree, tmp_path):
    calls = {
        "read": lambda **options: repo.pack(tree, name="work", **options),
        "write": lambda **options: repo.restore("work", tmp_path / "target", **options),
        "verify": lambda **options: repo.verify(read_data=True, **options),
    }
    for phase, call in calls.items():
        seen = []
        call(progress=lambda now, seen=seen: seen.append((threading.get_ident(), now)))
        assert {thread for thread, _ in seen} == {threading.get_ident()}
        steps = [now for _, now in seen if now.phase == phase]
        assert [now.done for now in steps] == sorted(now.done for now in steps)
        assert steps[-1].done == steps[-1].total > 0


@pytest.mark.parametrize("phase", ["scan", "read", "commit"])
def test_a_cancelled_save_leaves_no_snapshot(repo, tree, phase):
    cancel = threading.Event()
    with pytest.raises(vhs.CancelledError):
        repo.pack(tree, name="work", cancel=cancel, progress=at_phase(phase, cancel.set))
    assert len(repo.list()) == 0
    assert_restores(repo, repo.pack(tree, name="work"), tree)


@pytest.mark.parametrize("phase", ["scan", "compare", "write"])
def test_a_cancelled_restore_can_be_completed(repo, tree, tmp_path, phase):
    saved, cancel = repo.pack(tree), threading.Event()
    with pytest.raises(vhs.CancelledError):
        repo.restore(saved, tmp_path / "target", cancel=cancel, progress=at_phase(phase, cancel.set))
    repo.restore(saved, tmp_path / "target", overwrite=True)
    assert_same_tree(tree, tmp_path / "target")


def test_a_callbacks_error_comes_out_as_it_is_and_nothing_leaks(repo, tree, tmp_path):
    def fail_midway(now):
        if now.unit == "bytes" and now.done:
            raise ZeroDivisionError

    saved = repo.pack(tree)
    before = open_descriptors()
    for turn in range(4):
        write_tree(tree, {"new": noise(12 << 20, 100 + turn)})
        with pytest.raises(ZeroDivisionError):
            repo.pack(tree, progress=fail_midway)
        with pytest.raises(ZeroDivisionError):
            repo.pack(tree, on_source_read=lambda: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            repo.restore(saved, tmp_path / str(turn), progress=fail_midway)
    assert open_descriptors() <= before
    assert_restores(repo, repo.pack(tree), tree)


def test_closing_releases_threads_and_descriptors(tmp_path, tree):
    threads, descriptors = set(threading.enumerate()), open_descriptors()
    with vhs.Repository.open(tmp_path / "repo", create=True, threads=3) as repo:
        repo.restore(repo.pack(tree), tmp_path / "target")
        assert sum("vhs-cpu" in thread.name for thread in set(threading.enumerate()) - threads) <= 3
    assert set(threading.enumerate()) <= threads and open_descriptors() <= descriptors


def test_run_returns_results_and_errors(repo, tree):
    saved = asyncio.run(vhs.run(repo.pack, tree, name="work"))
    assert saved.id == repo.show("work").id
    with pytest.raises(vhs.NotFoundError):
        asyncio.run(vhs.run(repo.show, "nobody"))


def test_a_cancelled_run_returns_only_once_the_work_has_stopped(repo, tree):
    started, proceed = threading.Event(), threading.Event()

    async def main():
        stall = at_phase("read", lambda: (started.set(), proceed.wait()))
        task = asyncio.create_task(vhs.run(repo.pack, tree, progress=stall))
        await asyncio.to_thread(started.wait)
        task.cancel()
        finished, _ = await asyncio.wait([task], timeout=0.1)
        proceed.set()
        assert not finished
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())
    assert len(repo.list()) == 0


@pytest.mark.parametrize("threads", [1, 4])
def test_many_calls_share_one_repository(tmp_path, tree, threads):
    def sandbox(number):
        top = tmp_path / f"sandbox-{number}"
        repo.restore("base", top)
        for turn in range(3):
            write_tree(top, {"own": noise(300_000, 50 + number * 3 + turn), "shared": noise(1 << 20, 99)})
            saved = repo.pack(top, name=f"agent-{number}", base="base")
        assert_restores(repo, saved, top)

    with vhs.Repository.open(tmp_path / "repo", create=True, threads=threads) as repo:
        repo.pack(tree, name="base")
        with ThreadPoolExecutor(6) as pool:
            list(pool.map(sandbox, range(6)))
        assert repo.verify(read_data=True).snapshots == 19


def test_the_library_never_prints(repo, source, tmp_path, capfd):
    write_tree(source, {"file": "x"})
    saved = repo.pack(source, progress=at_phase("read", (source / "file").unlink))
    repo.restore(saved, tmp_path / "target")
    assert saved.changed_during_read and capfd.readouterr() == ("", "")


def test_a_repository_works_in_a_forked_child(repo, tree, tmp_path):
    def in_worker():
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(20)  # A hang must not outlive the test.
        repo.restore("work", tmp_path / "target")
        return repo.pack(write_tree(tmp_path / "target", {"new": "x"}), name="work").id

    repo.pack(tree, name="work")
    assert in_child(in_worker) == repo.show("work").id
    assert_restores(repo, "work", tmp_path / "target")
