"""Build a repository of many real snapshots, and keep it as a tar archive, which is quick to unpack."""

import itertools
import multiprocessing
import os
import tempfile
import time
from pathlib import Path

from benchmarks.programs import CORES, find_program, run_program

SNAPSHOTS_A_NAME = 100
# On tmpfs an fsync costs nothing. Each snapshot takes about 16 KiB there.
MEMORY_FOLDER = "/dev/shm"


def build_snapshots(archive: Path, count: int) -> None:
    parent = MEMORY_FOLDER if os.access(MEMORY_FOLDER, os.W_OK) else archive.parent
    with tempfile.TemporaryDirectory(prefix="vhs-snapshots-", dir=parent) as folder:
        numbers = range(count)
        names = [numbers[first : first + SNAPSHOTS_A_NAME] for first in numbers[::SNAPSHOTS_A_NAME]]
        start_ns = time.time_ns() - count * 10**9
        # Processes of their own, since they set the clock.
        with multiprocessing.get_context("spawn").Pool(CORES) as pool:
            jobs = [(Path(folder), own, start_ns) for own in names]
            pool.apply(_save_under_one_name, jobs[0])
            pool.starmap(_save_under_one_name, jobs[1:], chunksize=1)
        run_program([find_program("tar"), "-cf", archive, "-C", Path(folder, "repository"), "."])


def unpack_snapshots(archive: Path, repository: Path) -> None:
    repository.mkdir()
    run_program([find_program("tar"), "-xf", archive, "-C", repository])


def _save_under_one_name(folder: Path, numbers: range, start_ns: int) -> None:
    """Snapshots are dated a second apart, as on a busy host, and not crowded into the minutes this takes."""
    import vhs

    with tempfile.TemporaryDirectory(dir=folder) as own:
        tree = Path(own, "tree")
        tree.mkdir()
        with vhs.Repository.open(
            folder / "repository", create=True, threads=1, cache_dir=Path(own, "cache")
        ) as repository:
            for number in numbers:
                time.time_ns = itertools.count(start_ns + number * 10**9).__next__
                (tree / "turn").write_text(f"turn {number}\n")
                repository.pack(tree, name=f"sandbox-{numbers.start}")
