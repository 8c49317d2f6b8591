"""Room for repositories and restored trees, arranged so that no tool pays for a deletion.

ext4 without a journal avoids inodes that were freed in the last minute, and examines each of them again for
every file that it creates. A restore just after a large deletion is then many times slower. So nothing is
deleted until the last row has run, and a session that follows too soon waits.
"""

import contextlib
import fcntl
import itertools
import os
import shutil
import stat
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.errors import BenchmarkError
from benchmarks.files import entries_under, regular_files
from benchmarks.programs import find_program, run_program
from benchmarks.progress import announce

# RECENTCY_MIN in the kernel's fs/ext4/ialloc.c, and a margin for its rounding to seconds.
INODE_REUSE_SECONDS = 62
# Tells what a killed session left behind from a folder of the user that has the same name.
OWNERSHIP_MARKER = ".made-by-vhs-benchmarks"
WORTH_TRUNCATING_BYTES = 4096
# Mounted with `discard`, ext4 without a journal waits for the disk at each file that it frees.
DELETING_THREADS = 32


class Scratch:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._numbers = itertools.count(1)
        self._in_use: list[Path] = []

    def new_path(self, label: str) -> Path:
        """A path that does not exist, and did not before."""
        self._in_use.append(self._folder / f"{next(self._numbers)}-{label}")
        return self._in_use[-1]

    def new_folder(self, label: str) -> Path:
        folder = self.new_path(label)
        folder.mkdir()
        return folder

    def release(self, path: Path) -> None:
        """Give back a path's disk space and page cache, but keep its inodes."""
        self._in_use.remove(path)
        if path.exists() and not path.is_symlink():
            for file in regular_files(path):
                if os.stat(file).st_size > WORTH_TRUNCATING_BYTES:
                    os.chmod(file, stat.S_IRUSR | stat.S_IWUSR)
                    os.truncate(file, 0)

    def keep(self, path: Path) -> None:
        """Leave a path as it is until the last row has run."""
        self._in_use.remove(path)

    def release_all(self) -> None:
        for path in list(self._in_use):
            self.release(path)


@contextlib.contextmanager
def open_scratch(work_dir: Path) -> Iterator[Scratch]:
    folder, last_deletion = work_dir / "scratch", work_dir / ".scratch-deleted"
    work_dir.mkdir(parents=True, exist_ok=True)
    with (work_dir / ".scratch.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BenchmarkError(f"another benchmark is running in {work_dir}: wait for it to end") from None
        if folder.exists():
            if folder.is_symlink() or not (folder / OWNERSHIP_MARKER).exists():
                raise BenchmarkError(f"{folder} was not made by this harness: choose another --work-dir")
            _delete(folder, last_deletion)
        if last_deletion.exists() and _avoids_freed_inodes(work_dir):
            _wait_until(last_deletion.stat().st_mtime + INODE_REUSE_SECONDS)
        folder.mkdir()
        (folder / OWNERSHIP_MARKER).touch()
        _spread_subfolders(folder)
        try:
            yield Scratch(folder)
        finally:
            _delete(folder, last_deletion)


def _delete_tree(folder: Path) -> None:
    """Delete a tree even if it holds read-only directories."""
    folder.chmod(stat.S_IRWXU)
    for entry in entries_under(folder):
        if entry.is_dir(follow_symlinks=False):
            os.chmod(entry.path, stat.S_IRWXU)
    shutil.rmtree(folder)


def _delete(folder: Path, last_deletion: Path) -> None:
    with ThreadPoolExecutor(DELETING_THREADS) as pool:
        list(
            pool.map(_delete_tree, (each for each in folder.iterdir() if stat.S_ISDIR(each.lstat().st_mode)))
        )
    shutil.rmtree(folder)
    # A freed inode whose block is still dirty is avoided for five minutes more.
    os.sync()
    last_deletion.touch()


def _avoids_freed_inodes(folder: Path) -> bool:
    device = folder.stat().st_dev
    name = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}").resolve().name
    journal_task = Path("/sys/fs/ext4", name, "journal_task")
    return journal_task.exists() and journal_task.read_text().strip() == "<none>"


def _wait_until(moment: float) -> None:
    if (seconds := min(moment - time.time(), INODE_REUSE_SECONDS)) > 0:
        announce(f"waiting {seconds:.0f} s: this ext4 has no journal, and is slow just after deletions")
        time.sleep(seconds)


def _spread_subfolders(folder: Path) -> None:
    """Have ext4 put each subfolder in a quiet block group, away from what other programs delete."""
    # Other file systems refuse the attribute, and do not need it.
    with contextlib.suppress(BenchmarkError):
        run_program([find_program("chattr"), "+T", folder])
