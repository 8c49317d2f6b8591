"""`tar | zstd -1 -T0`."""

from pathlib import Path

from benchmarks.figures import Figures
from benchmarks.measure import Pipeline
from benchmarks.programs import Command, find_program
from benchmarks.tools.tool import ArchiveTool

# Records as large as a pipe's buffer take a sixth of the system calls of the default 10 KiB.
FAST_FLAGS = ["--blocking-factor=128", "--numeric-owner"]


class TarZstd(ArchiveTool):
    name = "tar+zstd"
    _is_image: bool

    def archiving_pipeline(self, source: Path) -> Pipeline:
        self._is_image = not source.is_dir()
        members: Command = (
            ["--sparse", "-C", source.parent, f"./{source.name}"] if self._is_image else ["-C", source, "."]
        )
        return [
            [find_program("tar"), *FAST_FLAGS, "-cf", "-", *members],
            [find_program("zstd"), "-q", "-1", "-T0", "-o", self.archive],
        ]

    def restore(self, target: Path) -> Figures:
        if self._is_image:
            destination: Command = ["-C", target.parent, f"--transform=s,.*,{target.name},"]
        else:
            target.mkdir()
            destination = ["-C", target]
        decompress: Command = [find_program("zstd"), "-q", "-dc", self.archive]
        extract = [find_program("tar"), *FAST_FLAGS, "--read-full-records", "-xpf", "-", *destination]
        return self.run([decompress, extract]).figures
