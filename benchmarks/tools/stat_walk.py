"""The bare parallel stat walk: not a peer, but the floor under any save of a plain directory."""

import os
from pathlib import Path

from benchmarks.errors import BenchmarkError
from benchmarks.figures import Figures
from benchmarks.files import entries_under
from benchmarks.programs import find_program, run_program
from benchmarks.tools.tool import Tool


class StatWalk(Tool):
    name = "stat-walk"
    keeps_data = False

    def create(self) -> None:
        source_code = Path(__file__).with_suffix(".c")
        run_program([find_program("cc"), "-O2", "-pthread", "-o", self._program(), source_code])

    def save(self, source: Path) -> Figures:
        measured = self.run([[self._program(), source, str(len(os.sched_getaffinity(0)))]])
        walked, present = int(measured.output), sum(1 for _ in entries_under(source))
        if walked != present:
            raise BenchmarkError(f"the stat walk saw {walked} of {present} entries")
        return measured.figures

    def _program(self) -> Path:
        return self.setting.folder / "stat_walk"
