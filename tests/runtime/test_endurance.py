"""One repository under 32 threads of mixed calls, some cancelled. VHS_TEST_THOROUGH=1 makes 10,000 calls."""

import ctypes
import gc
import itertools
import os
import random
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import vhs
from tests.support.trees import noise, write_tree
from vhs.format import control

THREADS = 32
THOROUGH = bool(os.environ.get("VHS_TEST_THOROUGH"))
ROUNDS, CALLS_A_ROUND = (10, 1000) if THOROUGH else (3, 200)


class CancelledAtRandom(threading.Event):
    """An event that is set after so many looks at it, which reaches every check whatever the load."""

    def __init__(self, looks):
        super().__init__()
        self._looks, self._looked = looks, itertools.count()

    def is_set(self):
        return next(self._looked) >= self._looks


class Sandbox:
    """One thread's name and folders, and what the name must hold."""

    def __init__(self, repo, top, number):
        self._repo, self._name, self._random = repo, f"agent-{number}", random.Random(number)
        self._source, self._target = top / f"source-{number}", top / f"target-{number}"
        self._files = {"shared": noise(20_000), "own": b""}
        repo.pack(write_tree(self._source, self._files), name=self._name)
        repo.name_set(self._name, keep_last=1)

    def step(self):
        calls = {self.pack: 30, self.restore: 25, self.read: 25, self.fork: 10, self.verify: 9, self.gc: 1}
        (call,) = self._random.choices(list(calls), list(calls.values()))
        cancel = CancelledAtRandom(self._random.randrange(25)) if self._random.random() < 0.3 else None
        try:
            call(cancel)
        except vhs.CancelledError:
            assert cancel
            return "cancelled"
        return call.__name__

    def pack(self, cancel):
        files = {**self._files, "own": self._random.randbytes(self._random.randrange(5000))}
        self._repo.pack(write_tree(self._source, files), name=self._name, cancel=cancel)
        self._files = files

    def restore(self, cancel):
        self._repo.restore(self._name, self._target, overwrite=True, cancel=cancel)
        assert {path.name: path.read_bytes() for path in self._target.iterdir()} == self._files

    def read(self, _):
        assert self._repo.cat(self._name, "own") == self._files["own"]
        assert {entry.path for entry in self._repo.ls(self._name)} == self._files.keys()

    def fork(self, _):
        self._repo.fork(self._name, fork := f"{self._name}-fork")
        assert self._repo.cat(fork, "own") == self._files["own"]
        self._repo.name_delete(fork)

    def verify(self, cancel):
        self._repo.verify(self._name, read_data=True, cancel=cancel)

    def gc(self, cancel):
        self._repo.gc(grace="5s", cancel=cancel)


class MallocCounts(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_size_t)
        for name in (
            "arena",
            "ordblks",
            "smblks",
            "hblks",
            "hblkhd",
            "usmblks",
            "fsmblks",
            "uordblks",
            "fordblks",
            "keepcost",
        )
    )


def resources(repo):
    """Measure the process, without recent frames and doomed packs, whose own bounds this would not reach."""
    with repo._call() as call:
        call.host.frames.clear()
        call.host.interiors.clear()
        call.repo.last_control = None
    control.Control.decode.cache_clear()
    control._unusable.cache_clear()
    gc.collect()
    libc = ctypes.CDLL(None)
    libc.malloc_trim(0)
    libc.mallinfo2.restype = MallocCounts
    heap = libc.mallinfo2()
    return {
        "descriptors": len(os.listdir("/proc/self/fd")),
        "threads": threading.active_count(),
        "objects": sys.getallocatedblocks(),
        "allocated": heap.uordblks + heap.hblkhd,
        "resident": int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE"),
    }


@pytest.mark.timeout(1800)
def test_results_are_right_and_nothing_grows(tmp_path, caplog):
    caplog.set_level("ERROR", "vhs")  # pytest would keep every record.
    outcomes, samples = Counter(), []
    others = threading.active_count()
    with vhs.Repository.open(tmp_path / "repo", create=True, threads=4) as repo:
        sandboxes = [Sandbox(repo, tmp_path, number) for number in range(THREADS)]
        repo.gc()  # Its imports are not growth.
        for _ in range(ROUNDS):
            steps = range(-(-CALLS_A_ROUND // THREADS))
            with ThreadPoolExecutor(THREADS) as pool:
                for done in pool.map(lambda box, steps=steps: [box.step() for _ in steps], sandboxes):
                    outcomes.update(done)
            samples.append(resources(repo))
        for sandbox in sandboxes:
            sandbox.restore(None)
        repo.verify(read_data=True)
    print(outcomes, *samples, sep="\n")
    first, last = samples[0], samples[-1]
    assert outcomes["cancelled"] and outcomes["pack"] and outcomes["restore"]
    assert last["descriptors"] <= first["descriptors"]
    assert last["threads"] - others <= 4 + 6  # The two pools.
    assert last["objects"] - first["objects"] < 2000
    assert last["allocated"] - first["allocated"] < 16 << 20
    if THOROUGH:  # By half-way every thread has its batch, so a far smaller leak shows.
        assert last["allocated"] - samples[ROUNDS // 2]["allocated"] < 1 << 20
    # Resident memory also has what the allocator keeps, which takes thousands of calls to level off.
    assert last["resident"] - samples[ROUNDS // 2]["resident"] < 16 << 20
