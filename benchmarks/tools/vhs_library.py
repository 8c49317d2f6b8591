"""vhs through a long-lived library object. Only the call is timed."""

import contextlib
import json
import subprocess
import sys
from pathlib import Path

from benchmarks.figures import Figures, Metric
from benchmarks.programs import Command, command_failure
from benchmarks.tools.vhs_command import SNAPSHOT_NAME, VhsCommand

WORKER = Path(__file__).with_name("vhs_library_worker.py")


class VhsLibrary(VhsCommand):
    name = "vhs-library"
    _worker: "subprocess.Popen[str] | None" = None

    def save(self, source: Path) -> Figures:
        return self._call("save", source=str(source))[0]

    def save_diff(self, name: str, diff: Path) -> Figures:
        return self._call("save", sparse_diffs={name: str(diff)})[0]

    def roll_back(self, target: Path) -> Figures:
        return self._call("roll_back", target=str(target))[0]

    def diff(self, target: Path) -> tuple[Figures, list[str]]:
        figures, paths = self._call("diff", target=str(target))
        return figures, json.loads(paths)

    def show(self) -> Figures:
        return self._call("show")[0]

    def fork(self, name: str) -> Figures:
        return self._call("fork", names=[name])[0]

    def _cold_cache(self) -> str | None:
        """An empty host cache, if the next call is to have that and a new `Repository`."""
        return None

    def _call(self, operation: str, **arguments: object) -> tuple[Figures, bytes]:
        """Have the worker do one of its operations. Return what that cost, and what it read."""
        request = {"operation": operation, "arguments": arguments, "cold_cache": self._cold_cache()}
        log = self.setting.folder / "worker.log"
        if self._worker is None:
            with log.open("w") as errors:
                self._worker = subprocess.Popen(
                    self._worker_command(),
                    env=self.environment(),
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=errors,
                    text=True,
                )
        assert self._worker.stdin is not None and self._worker.stdout is not None
        # A worker that has died is reported below, with its log.
        with contextlib.suppress(BrokenPipeError):
            print(json.dumps(request), file=self._worker.stdin, flush=True)
        if not (line := self._worker.stdout.readline()):
            raise command_failure(self._worker_command(), self._worker.wait(), log.read_text())
        answer = json.loads(line)
        return {Metric.SECONDS: answer["seconds"]}, bytes.fromhex(answer["read"])

    def close(self) -> None:
        if self._worker is not None:
            self._worker.communicate()
            self._worker = None
        super().close()

    def _worker_command(self) -> Command:
        # The interpreter beside the chosen `vhs` script imports the same build of vhs.
        beside_script = self.setting.vhs_program.with_name("python")
        interpreter = beside_script if beside_script.exists() else sys.executable
        return [interpreter, "-P", WORKER, self.repository, SNAPSHOT_NAME]
