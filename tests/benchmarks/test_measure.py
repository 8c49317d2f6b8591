"""A measurement describes the measured processes and nothing else."""

import sys

import pytest

from benchmarks.errors import BenchmarkError
from benchmarks.figures import Metric
from benchmarks.measure import measure

MIB = 1 << 20


def python(code: str) -> list[str]:
    return [sys.executable, "-I", "-S", "-c", code]


def test_peak_memory_excludes_the_harness() -> None:
    ballast = b"x" * (128 * MIB)
    assert measure([python("pass")]).figures[Metric.PEAK_MEMORY] < len(ballast) / 2


def test_peak_memory_adds_up_within_a_pipeline_only() -> None:
    allocate = python(f"b'x' * {64 * MIB}")
    assert measure([allocate, allocate]).figures[Metric.PEAK_MEMORY] > 128 * MIB
    assert 64 * MIB < measure([allocate], [allocate]).figures[Metric.PEAK_MEMORY] < 128 * MIB


def test_pipeline_is_connected() -> None:
    assert measure([python("print(20)"), python("print(int(input()) + 1)")]).output == "21\n"


def test_failure_early_in_a_pipeline_is_not_hidden() -> None:
    with pytest.raises(BenchmarkError, match="status 3"):
        measure([python("raise SystemExit(3)"), python("pass")], [python("pass")])
