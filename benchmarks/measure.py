"""Measure whole processes: wall time, CPU time, peak memory and bytes read."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.figures import Figures, Metric
from benchmarks.programs import Command, command_failure

LAUNCHER = Path(__file__).with_name("launcher.py")

Pipeline = Sequence[Command]


@dataclass(frozen=True)
class Measurement:
    figures: Figures
    output: str


def measure(
    *pipelines: Pipeline, cwd: Path | None = None, environment: Mapping[str, str] | None = None
) -> Measurement:
    """Run the pipelines in order, as a shell runs `a | b && c`. Each command starts with a program's path."""
    words = [[[str(word) for word in command] for command in pipeline] for pipeline in pipelines]
    with tempfile.NamedTemporaryFile("r") as report_file:
        launch: Command = [sys.executable, "-I", "-S", LAUNCHER, json.dumps(words), report_file.name]
        launched = subprocess.run(
            launch, cwd=cwd, env=environment, capture_output=True, text=True, errors="replace"
        )
        if launched.returncode != 0:
            raise command_failure(words[0][0], launched.returncode, launched.stderr)
        report = json.load(report_file)

    for pipeline, processes in zip(pipelines, report["pipelines"], strict=False):
        for command, process in zip(pipeline, processes, strict=True):
            if process["status"] != 0:
                raise command_failure(command, process["status"], launched.stderr or launched.stdout)

    every_process = [process for processes in report["pipelines"] for process in processes]
    figures: Figures = {
        Metric.SECONDS: report["seconds"],
        Metric.CPU_SECONDS: sum(process["cpu_seconds"] for process in every_process),
        # The processes of one pipeline are alive together, so their peaks add up.
        Metric.PEAK_MEMORY: max(
            sum(process["peak_bytes"] for process in processes) for processes in report["pipelines"]
        ),
    }
    if all(process["read_bytes"] is not None for process in every_process):
        figures[Metric.PROCESS_READ] = sum(process["read_bytes"] for process in every_process)
    return Measurement(figures, launched.stdout)
