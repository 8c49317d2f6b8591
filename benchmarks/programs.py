"""Find the outside programs that the harness uses, and run them where time does not matter."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from benchmarks.errors import BenchmarkError, UnavailableError

CHECKOUT = Path(__file__).resolve().parent.parent
CORES = len(os.sched_getaffinity(0))

Command = Sequence[str | Path]


def find_program(name: str) -> Path:
    """Look on PATH, then in the checkout's `.tools/*/bin`, then where only root's PATH usually looks."""
    folders = [*os.get_exec_path(), *map(str, sorted(CHECKOUT.glob(".tools/*/bin"))), "/usr/sbin", "/sbin"]
    found = shutil.which(name, path=os.pathsep.join(folders))
    if found is None:
        raise UnavailableError(f"{name} is not installed")
    return Path(found).absolute()


def run_program(
    command: Command,
    *,
    cwd: Path | None = None,
    environment: Mapping[str, str] | None = None,
    stdin: str = "",
) -> str:
    """Run a command to its end and return its standard output."""
    finished = subprocess.run(
        command, cwd=cwd, env=environment, input=stdin, capture_output=True, text=True, errors="replace"
    )
    if finished.returncode != 0:
        raise command_failure(command, finished.returncode, finished.stderr or finished.stdout)
    return finished.stdout


def command_failure(command: Command, status: int, output: str) -> BenchmarkError:
    last_lines = "\n".join(output.strip().splitlines()[-12:])
    return BenchmarkError(f"`{shlex.join(map(str, command))}` exited with status {status}:\n{last_lines}")


def copy_exactly(source: Path, copy: Path) -> Path:
    """Copy a tree or an image with its metadata and holes, sharing no blocks with the source."""
    flags = ["--archive", "--reflink=never", "--no-target-directory"]
    # The copy of a symbolic link would lead edits back to the source.
    run_program([find_program("cp"), *flags, source.resolve(), copy])
    return copy
