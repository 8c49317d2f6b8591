"""vhs through its command line."""

import json
import os
import sys
from pathlib import Path

from benchmarks.compare import Fidelity
from benchmarks.errors import BenchmarkError, UnavailableError
from benchmarks.figures import Figures, Metric
from benchmarks.measure import Measurement
from benchmarks.tools.tool import Tool

DEFAULT_VHS_PROGRAM = Path(sys.executable).with_name("vhs")
SNAPSHOT_NAME = "benchmark"


class VhsCommand(Tool):
    name = "vhs"
    fidelity = Fidelity.EXACT

    @property
    def repository(self) -> str:
        bucket = self.setting.bucket
        return f"s3://{bucket.name}/repository" if bucket else str(self.setting.folder / "repository")

    def own_environment(self) -> dict[str, str]:
        return {"VHS_CACHE_DIR": str(self.setting.cache)}

    def create(self) -> None:
        self._vhs("init")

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

    def roll_back(self, target: Path) -> Figures:
        return self._vhs("restore", SNAPSHOT_NAME, target, "--overwrite").figures

    def _vhs(self, *arguments: str | Path) -> Measurement:
        program = self.setting.vhs_program
        if not os.access(program, os.X_OK):
            raise UnavailableError(f"{program} is not installed")
        return self.run([[program, *arguments, "--repo", self.repository]])
