"""mksquashfs and unsquashfs, with zstd at level 1."""

from pathlib import Path

from benchmarks.figures import Figures
from benchmarks.measure import Pipeline
from benchmarks.programs import find_program
from benchmarks.tools.tool import ArchiveTool

QUIET = ["-quiet", "-no-progress"]


class Squashfs(ArchiveTool):
    name = "squashfs"

    def archiving_pipeline(self, source: Path) -> Pipeline:
        compression = ["-comp", "zstd", "-Xcompression-level", "1"]
        return [[find_program("mksquashfs"), source, self.archive, *compression, "-no-exports", *QUIET]]

    def restore(self, target: Path) -> Figures:
        return self.run([[find_program("unsquashfs"), *QUIET, "-dest", target, self.archive]]).figures
