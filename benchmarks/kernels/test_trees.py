"""The kernels that make system calls for every file."""

import itertools
from contextlib import ExitStack
from pathlib import Path

import pytest
from pytest_benchmark.fixture import BenchmarkFixture

from benchmarks.compare import Fidelity, fingerprint, require_equal
from benchmarks.files import entries_under, total_bytes
from benchmarks.kernels.steps import HASHER, Captured, capture, opened, walk
from vhs import _core


@pytest.mark.parametrize("cached", [False, True], ids=["no stat cache", "stat cache"])
def test_walk(benchmark: BenchmarkFixture, tree: Path, captured: Captured, cached: bool) -> None:
    with opened(tree) as origins:
        walked = benchmark(walk, origins, captured.listing if cached else (b"", b""))
    assert walked.has_cache() == cached
    assert walked.count() == 1 + len(list(entries_under(tree)))


def test_read_and_hash(benchmark: BenchmarkFixture, tree: Path) -> None:
    with opened(tree) as origins:
        frames = benchmark(capture, origins).frames
    assert sum(map(len, frames.values())) == total_bytes(tree)


def test_write_frames(benchmark: BenchmarkFixture, tree: Path, captured: Captured, tmp_path: Path) -> None:
    """Only the writing is timed, which includes checking each chunk and creating each file."""
    batch = _core.Batch()
    directories = (tmp_path / str(number) for number in itertools.count())
    restores: list[tuple[Path, _core.Target]] = []

    def prepare() -> None:
        directory, target = next(directories), _core.Target(captured.table, [], False)
        directory.mkdir()
        origins = descriptors.enter_context(opened(directory))
        listed = _core.Walk(origins, b"", b"", True, [], b"", guide=target)
        while listed.step():
            pass
        target.reconcile(listed, _core.Table())
        while target.compare(batch, HASHER):
            pass
        target.settle()
        while target.remove_extras() or target.prepare(batch):
            pass
        restores.append((directory, target))

    def write() -> None:
        _, target = restores[-1]
        for number in range(target.plan()):
            target.write_frame(number, captured.frames[target.frame(number)[1]], batch, HASHER)

    with ExitStack() as descriptors:
        benchmark.pedantic(write, setup=prepare, rounds=5)  # type: ignore[no-untyped-call]
    require_equal(fingerprint(tree), restores[-1][0], Fidelity.CONTENT)
