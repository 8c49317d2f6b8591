"""The kernels that work on a manifest's entries."""

import tempfile
from pathlib import Path

from pytest_benchmark.fixture import BenchmarkFixture

from benchmarks.files import regular_files
from benchmarks.kernels.steps import HASHER, PACK, Captured
from vhs import _core
from vhs.format.protection import Protection

Page = tuple[bytes, bytes, bytes, int]
PATTERNS = b"*.log\n*.py[cod]\n/build/\n**/node_modules/.cache\n.env*\n!.env.example\npackage-*/**/*7.js\n"


def encode(table: _core.Table) -> list[Page]:
    pages, position = [], (0, 0)
    while position[0] < len(table):
        content, placement, _, first_key, first_offset, _, _, position = table.encode_page(position)
        pages.append((content, placement, first_key, first_offset))
    return pages


def decode(pages: list[Page]) -> _core.Table:
    table = _core.Table()
    for page in pages:
        table.add_page(*page)
    return table


def contents(table: _core.Table) -> list[object]:
    return [(table.entry(index), table.extents(index)) for index in range(len(table))]


def test_page_encode(benchmark: BenchmarkFixture, captured: Captured) -> None:
    assert contents(decode(benchmark(encode, captured.table))) == contents(captured.table)


def test_page_decode(benchmark: BenchmarkFixture, captured: Captured) -> None:
    assert contents(benchmark(decode, encode(captured.table))) == contents(captured.table)


def test_index_look_up(benchmark: BenchmarkFixture, tree: Path, captured: Captured) -> None:
    """The core looks chunks up only as it hashes them, so that is timed too. The index knows every one."""
    files, batch = [Path(file).read_bytes() for file in regular_files(tree)], _core.Batch()

    def fill() -> tuple[tuple[_core.Intake], dict[str, object]]:
        intake = _core.Intake(HASHER, Protection.gear)
        intake.begin(batch)
        for content in files:
            intake.add(batch, content, 0, True)
        return (intake,), {}

    with tempfile.TemporaryFile() as segment:
        hints = _core.write_segment(segment.fileno(), captured.table, 0, captured.table.extent_count(), 0)

        def claim(intake: _core.Intake) -> object:
            return intake.claim(batch, [(segment.fileno(), hints)], PACK, b"", 0)

        assert benchmark.pedantic(claim, setup=fill, rounds=30) == []  # type: ignore[no-untyped-call]


def test_ignore_matching(benchmark: BenchmarkFixture, tree: Path, captured: Captured) -> None:
    verdicts = benchmark(_core.judge_entries, captured.table, 0, len(captured.table), PATTERNS, 0)
    assert sum(ignored for _, ignored in verdicts) == len(list(tree.rglob("*7.js")))
