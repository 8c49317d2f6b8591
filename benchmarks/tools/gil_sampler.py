"""vhs under py-spy, to learn what share of its CPU time passes with the GIL held."""

import re
from pathlib import Path

from benchmarks.errors import BenchmarkError
from benchmarks.figures import Figures, Metric
from benchmarks.measure import measure
from benchmarks.programs import Command, find_program
from benchmarks.tools.vhs_command import SNAPSHOT_NAME, VhsCommand

SAMPLES_A_SECOND = 250


def seconds_with_gil(command: Command, environment: dict[str, str], stacks: Path) -> float:
    """Sample a Python process without pausing it.

    It errs upwards: a holder that is waiting for a core counts, and so does a sample that could not be read.
    """
    flags = ["--gil", "--idle", "--nonblocking", "--format=raw", f"--rate={SAMPLES_A_SECOND}"]
    sampler: Command = [find_program("py-spy"), "record", *flags, "--output", stacks, "--", *command]
    output = measure([sampler], environment=environment).output
    if not (counts := re.search(r"Samples: (\d+) Errors: (\d+)", output)):
        raise BenchmarkError(f"py-spy printed no count of samples: {output!r}")
    return sum(map(int, counts.groups())) / SAMPLES_A_SECOND


class VhsSampled(VhsCommand):
    """py-spy hides its child's exit status, so only a check of the restored result shows a failure."""

    name = "vhs-sampled"

    def save(self, source: Path) -> Figures:
        return self._sampled("pack", source, "--name", SNAPSHOT_NAME)

    def restore(self, target: Path) -> Figures:
        return self._sampled("restore", SNAPSHOT_NAME, target)

    def _sampled(self, *arguments: str | Path) -> Figures:
        stacks = self.setting.folder / f"{arguments[0]}.stacks"
        return {Metric.GIL_SECONDS: seconds_with_gil(self._command(*arguments), self.environment(), stacks)}
