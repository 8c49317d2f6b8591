"""The kernels that look at every byte."""

import random

import pytest
from pytest_benchmark.fixture import BenchmarkFixture

from benchmarks.kernels.steps import HASHER
from vhs import _core
from vhs.format.protection import Protection

BATCH_BYTES = 4 << 20


def test_chunker(benchmark: BenchmarkFixture) -> None:
    data = random.Random(0).randbytes(BATCH_BYTES)
    chunks, _ = benchmark(_core.cut, Protection.gear, data, 0, False, True)
    assert sum(length for _, length in chunks) == len(data)


@pytest.mark.parametrize("aligned", [True, False], ids=["image", "file"])
def test_zero_detection(benchmark: BenchmarkFixture, aligned: bool) -> None:
    # Written zeros, since untouched memory is all one page and would stay in the processor's cache.
    zeros = bytes(bytearray(BATCH_BYTES))
    assert benchmark(_core.cut, Protection.gear, zeros, 0, aligned, True) == ([], len(zeros))


@pytest.mark.parametrize("length", [1100, 64 << 10], ids=["small files", "image"])
def test_hashing(benchmark: BenchmarkFixture, length: int) -> None:
    data = random.Random(0).randbytes(BATCH_BYTES)
    chunks = [(start, length) for start in range(0, len(data) - length + 1, length)]
    expected = b"".join(Protection().digest(data[start : start + length]) for start, _ in chunks)
    assert benchmark(HASHER.ids, data, chunks) == expected
