"""BorgBackup 1.x, without encryption and with zstd at level 1."""

from pathlib import Path

from benchmarks.figures import Figures
from benchmarks.programs import Command, find_program
from benchmarks.tools.tool import Tool

# Fixed blocks are the only chunker that skips holes without reading them.
IMAGE_FLAGS = ["--sparse", "--chunker-params=fixed,4194304"]


class Borg(Tool):
    name = "borg"
    _saves = 0
    _image_name: str | None = None

    def own_environment(self) -> dict[str, str]:
        return {
            "BORG_REPO": str(self.setting.folder),
            "BORG_BASE_DIR": str(self.setting.cache),
            "BORG_UNKNOWN_UNENCRYPTED_REPO_ACCESS_IS_OK": "yes",
        }

    def create(self) -> None:
        self.run([[find_program("borg"), "init", "--encryption=none"]])

    def save(self, source: Path) -> Figures:
        self._saves += 1
        self._image_name = None if source.is_dir() else source.name
        flags = ["--compression=zstd,1", "--noflags", "--numeric-ids"]
        create: Command = [find_program("borg"), "create", *flags, f"::save-{self._saves}"]
        if self._image_name is None:
            return self.run([[*create, "."]], cwd=source).figures
        return self.run([[*create, f"./{source.name}", *IMAGE_FLAGS]], cwd=source.parent).figures

    def restore(self, target: Path) -> Figures:
        extract: Command = [find_program("borg"), "extract", "--numeric-ids", f"::save-{self._saves}"]
        if self._image_name is None:
            target.mkdir()
            return self.run([extract], cwd=target).figures
        figures = self.run([[*extract, "--sparse"]], cwd=self.setting.cache).figures
        (self.setting.cache / self._image_name).rename(target)
        return figures
