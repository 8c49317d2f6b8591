"""Hand out inputs: the user's own, or standard ones that are built on first use and then kept."""

import fcntl
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks.errors import UnavailableError
from benchmarks.inputs.disk import build_debian_root, build_disk, build_package
from benchmarks.inputs.generated import build_small_files_in_tenths
from benchmarks.inputs.memory import build_memory
from benchmarks.inputs.snapshots import build_snapshots
from benchmarks.inputs.workspace import build_copies, build_workspace
from benchmarks.progress import announce


@dataclass(frozen=True)
class InputShelf:
    """Nothing may write to a path that this returns: edits go to a copy."""

    folder: Path
    own_workspace: Path | None = None
    own_disk: Path | None = None
    debian_mirror: str | None = None
    # Divides the numbers of generated files, snapshots and mounts, to try the rows that use them.
    shrink: int = 1

    def workspace(self) -> Path:
        return self.own_workspace or self._built("workspace", build_workspace)

    def tenfold_workspace(self) -> Path:
        if self.own_workspace:
            raise UnavailableError("only the standard workspace comes at ten times the size")
        return self._built("workspace-10x", lambda path: build_copies(path, self.workspace(), 10))

    def debian_root(self) -> Path:
        return self._built("debian-root", lambda path: build_debian_root(path, self.debian_mirror))

    def disk(self) -> Path:
        return self.own_disk or self._built("disk.img", lambda path: build_disk(path, self.debian_root()))

    def package(self) -> Path:
        return self._built("package", build_package)

    def memory(self) -> Path:
        return self._built("memory", build_memory)

    def million_files(self) -> Path:
        count = 1_000_000 // self.shrink
        return self._built(f"files-{count}", lambda path: build_small_files_in_tenths(path, count))

    def snapshots(self, count: int) -> Path:
        count = max(10, count // self.shrink)
        return self._built(f"snapshots-{count}.tar", lambda path: build_snapshots(path, count))

    def _built(self, name: str, build: Callable[[Path], None]) -> Path:
        # A marker rather than a rename shows that a build finished: a virtual environment cannot be moved.
        path, marker = self.folder / name, self.folder / f".{name}.built"
        self.folder.mkdir(parents=True, exist_ok=True)
        with (self.folder / f".{name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (marker.exists() and path.exists()):
                announce(f"building {path}")
                marker.unlink(missing_ok=True)
                if path.is_dir():
                    shutil.rmtree(path)
                build(path)
                marker.touch()
        return path
