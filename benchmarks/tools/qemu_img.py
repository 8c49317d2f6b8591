"""qemu-img, keeping an image as zstd-compressed qcow2."""

from pathlib import Path

from benchmarks.figures import Figures
from benchmarks.measure import Pipeline
from benchmarks.programs import Command, find_program
from benchmarks.tools.tool import ArchiveTool


class QemuImg(ArchiveTool):
    name = "qemu-img"

    def archiving_pipeline(self, source: Path) -> Pipeline:
        formats = ["-f", "raw", "-O", "qcow2", "-c", "-o", "compression_type=zstd"]
        return [[*self._convert(), *formats, source, self.archive]]

    def restore(self, target: Path) -> Figures:
        return self.run([[*self._convert(), "-f", "qcow2", "-O", "raw", self.archive, target]]).figures

    def _convert(self) -> Command:
        # The most coroutines allowed, writing in any order.
        return [find_program("qemu-img"), "convert", "-m", "16", "-W"]
