"""The benchmarks of the C kernels still run, and get the right results."""

import subprocess
import sys

from benchmarks.programs import CHECKOUT


def test_each_kernel_benchmark_runs_once(tmp_path):
    flags = ["--benchmark-disable", f"--basetemp={tmp_path / 'inner'}", "-p", "no:cacheprovider"]
    command = [sys.executable, "-m", "pytest", "benchmarks/kernels", *flags]
    finished = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr
