"""vhs through its command line."""

import json
import os
import shutil
import sys
from pathlib import Path

from benchmarks.compare import Fidelity
from benchmarks.errors import BenchmarkError, UnavailableError
from benchmarks.figures import Figures, Metric
from benchmarks.measure import Measurement
from benchmarks.programs import Command, copy_exactly
from benchmarks.tools.tool import Role, Tool

DEFAULT_VHS_PROGRAM = Path(sys.executable).with_name("vhs")
SNAPSHOT_NAME = "benchmark"


class VhsCommand(Tool):
    name = "vhs"
    role = Role.VHS
    fidelity = Fidelity.EXACT

    @property
    def repository(self) -> str:
        bucket = self.setting.bucket
        return f"s3://{bucket.name}/repository" if bucket else str(self.setting.folder / "repository")

    def own_environment(self) -> dict[str, str]:
        return {"VHS_CACHE_DIR": str(self.setting.cache)}

    def create(self) -> None:
        self._vhs("init")

    def take_over(self, original: Tool) -> None:
        assert isinstance(original, VhsCommand)
        shutil.rmtree(self.repository)
        copy_exactly(Path(original.repository), Path(self.repository))

    def save(self, source: Path) -> Figures:
        return self._pack(source)

    def save_diff(self, name: str, diff: Path) -> Figures:
        """Lay a sparse diff over the last save's file `name`."""
        return self._pack("--sparse-diff", f"{name}={diff}")

    def _pack(self, *sources: str | Path) -> Figures:
        measured = self._vhs("pack", *sources, "--name", SNAPSHOT_NAME, "--json")
        try:
            summary = json.loads(measured.output)
            reported = {Metric.SOURCE_READ: summary["bytes_read"], Metric.STORED: summary["bytes_stored"]}
        except (ValueError, KeyError) as error:
            raise BenchmarkError(f"`vhs pack --json` printed {measured.output!r}: {error!r}") from None
        return measured.figures | reported

    def restore(self, target: Path) -> Figures:
        return self._vhs("restore", SNAPSHOT_NAME, target).figures

    def restore_part(self, part: str, target: Path) -> Path:
        """Restore one folder of the last save into a tree at `target`, and return where it is."""
        self._vhs("restore", SNAPSHOT_NAME, target, "--path", part)
        return target / part

    def roll_back(self, target: Path) -> Figures:
        return self._vhs("restore", SNAPSHOT_NAME, target, "--overwrite").figures

    def diff(self, target: Path) -> tuple[Figures, list[str]]:
        measured = self._vhs("diff", SNAPSHOT_NAME, target, "--json")
        return measured.figures, [difference["path"] for difference in json.loads(measured.output)["items"]]

    def read(self, ref: str, path: str) -> str:
        return self._vhs("cat", ref, path).output

    def verify(self) -> None:
        self._vhs("verify", "--read-data")

    def _vhs(self, *arguments: str | Path) -> Measurement:
        return self.run([self._command(*arguments)])

    def _command(self, *arguments: str | Path) -> Command:
        program = self.setting.vhs_program
        if not os.access(program, os.X_OK):
            raise UnavailableError(f"{program} is not installed")
        return [program, *arguments, "--repo", self.repository]
