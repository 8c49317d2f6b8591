"""The row for the host service: how long a sandbox waits when its server is killed or upgraded."""

import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from pathlib import Path

from benchmarks.errors import BenchmarkError
from benchmarks.figures import Figures, Metric
from benchmarks.inputs.edits import editable_files
from benchmarks.rows.mounts import holding, new_place
from benchmarks.rows.row import Row
from benchmarks.targets import AtMostTimes, Level
from benchmarks.tools.mounted import VhsMount
from benchmarks.trial import ToolType, Trial, line_name

COLD, KILL, RESTART = "cold mount", "kill", "restart"
READS_AROUND = 200  # Before the disturbance, and after it.
READ_BYTES = 64 << 10  # Of each file. To read all of a large one would take longer than any wait.


def longest_wait(source: Path, mounted: Path, names: list[str], disturb: Callable[[], object]) -> Figures:
    """Read files past the page cache, one after another, from before `disturb` is called until after it."""
    longest, files = 0.0, cycle(names)

    def read() -> None:
        nonlocal longest
        name, started = next(files), time.perf_counter()
        try:
            with open(mounted / name, "rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
                content = file.read(READ_BYTES)
        except OSError as error:
            raise BenchmarkError(f"a reader got an error: {error}") from None
        longest = max(longest, time.perf_counter() - started)
        with open(source / name, "rb") as original:
            if content != original.read(READ_BYTES):
                raise BenchmarkError(f"{mounted / name} differs from its source")

    for _ in range(READS_AROUND):
        read()
    with ThreadPoolExecutor(1) as beside:
        disturbance = beside.submit(disturb)
        while not disturbance.done():
            read()
        disturbance.result()
    for _ in range(READS_AROUND):
        read()
    return {Metric.SECONDS: longest}


def measure_pause(trial: Trial) -> None:
    source = trial.session.inputs.workspace()
    names = editable_files(source)
    tools = holding(trial, source)

    def mount_kill_and_restart(tool_type: ToolType, turn: int) -> dict[str, Figures]:
        with new_place(trial, tools[tool_type]) as (tool, directory):
            assert isinstance(tool, VhsMount)
            cold = tool.run(*tool.resume_commands(directory)).figures
            figures = {
                COLD: {Metric.SECONDS: cold[Metric.SECONDS]},
                KILL: longest_wait(source, directory, names, tool.kill_server),
                RESTART: longest_wait(source, directory, names, tool.restart_server),
            }
            if tool.service_status()["restarts"] != 2:
                raise BenchmarkError("the server was not replaced exactly twice")
            return figures

    trial.take_turns_at_operations(mount_kill_and_restart, runs=7)


def wait_target(level: Level, factor: float, operation: str) -> AtMostTimes:
    lines = ((line_name(each, VhsMount), Metric.SECONDS) for each in (operation, COLD))
    text = f"a reader waits at most {{factor}} times a cold mount's time across a {operation}"
    return AtMostTimes(level, factor, next(lines), next(lines), text)


ROWS = (
    Row(
        "host-pause",
        "A reader's longest wait across a kill of the server, and across `host restart`",
        measure_pause,
        tools=(VhsMount,),
        targets=tuple(
            wait_target(level, factor, operation)
            for level, factor in ((Level.MUST, 5), (Level.GOAL, 1))
            for operation in (KILL, RESTART)
        ),
        columns=(Metric.SECONDS,),
    ),
)
