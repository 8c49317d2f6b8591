"""What a sandbox does in a mount, by ordinary programs, with a check of all that they saw."""

from pathlib import Path

from benchmarks.errors import BenchmarkError
from benchmarks.figures import Figures
from benchmarks.inputs.siblings import Siblings
from benchmarks.measure import measure
from benchmarks.programs import Command, find_program, run_program

VENV_PYTHON = "venv/bin/python"


class TreeScan:
    """A command that prints two facts and the path of each entry that it is about."""

    def __init__(self, siblings: Siblings, command: Command) -> None:
        self._siblings = siblings
        self._command = command
        self._of_source = self._facts_of(siblings.source)

    def __call__(self, directory: Path, number: int) -> Figures:
        """Time it on a mount of a sibling."""
        expected = self._of_source | self._facts_of(self._siblings.layer(number))
        measured = measure([self._command], cwd=directory)
        if wrong := sorted({path for path, _ in _facts(measured.output).items() ^ expected.items()}):
            raise BenchmarkError(f"{directory} differs from its source in {len(wrong)} entries: {wrong[:5]}")
        return measured.figures

    def _facts_of(self, tree: Path) -> dict[str, str]:
        return _facts(run_program(self._command, cwd=tree))


def stat_every_entry(siblings: Siblings) -> TreeScan:
    # The size of a directory is the file system's own affair.
    printing = ["(", "-type", "d", "-printf", r"%m d %p\0", "-o", "-printf", r"%m %s %p\0", ")"]
    return TreeScan(siblings, [find_program("find"), ".", "-mindepth", "1", *printing])


def read_every_file(siblings: Siblings) -> TreeScan:
    checksum: Command = [find_program("cksum"), "--zero", "{}", "+"]
    return TreeScan(siblings, [find_program("find"), ".", "-type", "f", "-exec", *checksum])


def import_pandas(tree: Path) -> Figures:
    measured = measure([[tree / VENV_PYTHON, "-I", "-c", "import pandas; print(pandas.__file__)"]])
    if not measured.output.startswith(str(tree)):
        raise BenchmarkError(f"pandas came from {measured.output.strip()}, not from the mount")
    return measured.figures


def _facts(output: str) -> dict[str, str]:
    records = (record.split(" ", 2) for record in output.split("\0")[:-1])
    return {path: f"{first} {second}" for first, second, path in records}
