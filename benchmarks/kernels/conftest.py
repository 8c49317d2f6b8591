"""One tree of small files, and what a save makes of it, for all the kernels."""

from pathlib import Path

import pytest

from benchmarks.inputs.generated import build_small_files
from benchmarks.kernels.steps import Captured, capture, opened


@pytest.fixture(scope="session")
def tree(tmp_path_factory: pytest.TempPathFactory, pytestconfig: pytest.Config) -> Path:
    directory = tmp_path_factory.mktemp("kernels") / "tree"
    # To see that they still run takes few files.
    build_small_files(directory, 300 if pytestconfig.getoption("benchmark_disable") else 5000)
    return directory


@pytest.fixture(scope="session")
def captured(tree: Path) -> Captured:
    with opened(tree) as origins:
        return capture(origins)
