"""rsync, whose repository is a plain copy of the tree."""

from pathlib import Path

from benchmarks.figures import Figures
from benchmarks.programs import Command, find_program
from benchmarks.tools.tool import Tool


class Rsync(Tool):
    name = "rsync"

    def save(self, source: Path) -> Figures:
        syncfs: Command = [find_program("sync"), "--file-system", self.setting.folder]
        return self.run([self._mirror(source, self.setting.folder)], [syncfs]).figures

    def restore(self, target: Path) -> Figures:
        return self.run([self._mirror(self.setting.folder, target)]).figures

    def roll_back(self, target: Path) -> Figures:
        return self.restore(target)

    def diff(self, target: Path) -> tuple[Figures, list[str]]:
        measured = self.run([self._mirror(self.setting.folder, target, "--dry-run", "--out-format=%n")])
        return measured.figures, measured.output.splitlines()

    def _mirror(self, source: Path, target: Path, *more: str) -> Command:
        flags = ["--archive", "--delete", "--whole-file", "--numeric-ids", *more]
        return [find_program("rsync"), *flags, f"{source}/", target]
