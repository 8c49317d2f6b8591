"""restic 0.17 or later, on trees. It always encrypts."""

from pathlib import Path

from benchmarks.figures import Figures
from benchmarks.programs import Command, find_program
from benchmarks.tools.tool import Tool

S3_CONNECTIONS = 16


class Restic(Tool):
    name = "restic"

    def own_environment(self) -> dict[str, str]:
        bucket = self.setting.bucket
        repository = f"s3:{bucket.endpoint}/{bucket.name}" if bucket else str(self.setting.folder)
        return {
            "RESTIC_REPOSITORY": repository,
            "RESTIC_CACHE_DIR": str(self.setting.cache),
            "RESTIC_PASSWORD": "benchmark",
        }

    def create(self) -> None:
        self.run([self._restic("init")])

    def save(self, source: Path) -> Figures:
        # Grouping by host alone finds the parent even where the tree was restored to another path.
        backup = self._restic("backup", "--no-scan", "--no-extra-verify", "--group-by=host", ".")
        return self.run([backup], cwd=source).figures

    def restore(self, target: Path) -> Figures:
        return self.run([self._restic("restore", "latest", "--no-lock", "--target", target)]).figures

    def roll_back(self, target: Path) -> Figures:
        flags = ["--no-lock", "--overwrite=if-changed", "--delete"]
        return self.run([self._restic("restore", "latest", *flags, "--target", target)]).figures

    def _restic(self, *arguments: str | Path) -> Command:
        options = [f"--option=s3.connections={S3_CONNECTIONS}"] if self.setting.bucket else []
        return [find_program("restic"), "--quiet", *options, *arguments]
