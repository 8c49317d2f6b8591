"""Rows for a real guest: the memory of its forks, its pause for a save, and its resume on a new host."""

import mmap
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from benchmarks.errors import BenchmarkError, UnavailableError
from benchmarks.figures import Figures, Metric
from benchmarks.host_memory import memory_in_use, with_descendants
from benchmarks.inputs.generated import build_repeated
from benchmarks.object_store import object_store_for
from benchmarks.page_cache import level_page_cache
from benchmarks.rows.row import Row
from benchmarks.targets import AtMostTimes, Faster, Level
from benchmarks.tools.floors import Floor
from benchmarks.tools.guests import Base, ColdVhsForker, Forker, QemuMigration, RestoringForker, VhsForker
from benchmarks.tools.tool import Bucket
from benchmarks.tools.vhs_command import SNAPSHOT_NAME
from benchmarks.trial import ToolType, Trial
from testbed import guest as testbed
from testbed.guest import Guest, GuestError

USUAL_BYTES, LARGE_BYTES, LEAST_BYTES = 256 << 20, 2 << 30, 128 << 20
WRITTEN_SHARE = 0.08
QUESTION = "md5sum /ram/data /disk/data"


class PlainCopy(Floor):
    """Under a pause: copy as many bytes, from one piece of memory into new memory."""

    name = "plain-copy"

    def copy(self, size: int) -> Figures:
        source = os.urandom(size)
        with mmap.mmap(-1, size, mmap.MAP_PRIVATE) as target:
            started = time.perf_counter()
            target[:] = source
            return {Metric.SECONDS: time.perf_counter() - started, Metric.EDITED_FILES: size}


class Forks:
    """The tools of a row, each of which has the same guest."""

    def __init__(
        self, trial: Trial, size: int, new_bucket: Callable[[], Bucket | None] = lambda: None
    ) -> None:
        if not testbed.is_installed():
            raise UnavailableError("QEMU or its kernel is not installed: run .ci/install-guest")
        self._trial, self.size = trial, max(LEAST_BYTES, size // trial.session.inputs.shrink)
        self.tools: dict[ToolType, Forker] = {}
        folder, filler = trial.session.scratch.new_folder("guest"), trial.session.inputs.memory() / "base.img"
        # A guest that has run for a while has no page of zeros left.
        build_repeated(folder / "memory", filler, -(-self.size // filler.stat().st_size))
        os.truncate(folder / "memory", self.size)
        testbed.make_disk(folder / "disk")

        def adopt(tool_type: ToolType) -> None:
            if issubclass(tool_type, Forker):
                self.tools[tool_type] = trial.new_repository(tool_type, new_bucket())
                self.tools[tool_type].adopt(Base(folder, guest))

        with _as_benchmark_error(), Guest(folder / "memory", folder / "disk") as guest:
            self._answer = guest.run(f"head -c 100000 /dev/urandom | tee /ram/data >/disk/data; {QUESTION}")
            guest.pause(folder / "state")
            trial.for_each_tool(adopt)

    @contextmanager
    def running(self, tool_type: ToolType) -> Iterator[tuple[Guest, Path]]:
        """Give a new fork once it has answered, and where its files are."""
        place = self._trial.session.scratch.new_path("fork")
        with _as_benchmark_error(), self.tools[tool_type].forked(place) as guest:
            if guest.run(QUESTION) != self._answer:
                raise BenchmarkError("a fork's data differs from its parent's")
            yield guest, place


@contextmanager
def _as_benchmark_error() -> Iterator[None]:
    try:
        yield
    except GuestError as error:
        raise BenchmarkError(str(error)) from error


def guest_memory(guest: Guest) -> tuple[int, int]:
    """Give a guest's share of the pages that hold its memory, and the bytes of those that are anonymous."""
    for mapping in re.split(r"\n(?=[0-9a-f]+-)", Path(f"/proc/{guest.pid}/smaps").read_text()):
        sizes = {name: int(size) << 10 for name, size in re.findall(r"(\w+): +(\d+) kB", mapping)}
        if sizes["Size"] == guest.memory_bytes and mapping.split()[1].startswith("rw"):
            return sizes["Pss"], sizes["Anonymous"]
    raise BenchmarkError("QEMU has no mapping of its guest's size")


def measure_forks(trial: Trial, count: int) -> None:
    forks = Forks(trial, USUAL_BYTES)

    def held_for(tool: Forker, guests: list[Guest]) -> float:
        """vhs's service counts. What a guest has written does not, where that can be told."""
        pages = [guest_memory(guest) for guest in guests]
        if not isinstance(tool, VhsForker):
            return sum(share for share, _ in pages)
        service = memory_in_use(with_descendants(tool.service_status()["keeper_pid"]))[Metric.SERVICE_MEMORY]
        return service + sum(share - written for share, written in pages)

    def fork_all(tool_type: ToolType) -> None:
        guests, seconds, tool = [], [], forks.tools[tool_type]
        level_page_cache(tool.setting.folder)
        with ExitStack() as running:
            for _ in range(max(2, count // trial.session.inputs.shrink)):
                started = time.perf_counter()
                guest, _ = running.enter_context(forks.running(tool_type))
                seconds.append(time.perf_counter() - started)
                guest.ask("stop")
                guest.read_all_memory()
                guests.append(guest)
                if len(guests) == 1:
                    of_one = held_for(tool, guests)
            held = {Metric.DATA_CACHE: held_for(tool, guests), Metric.DATA_CACHE_OF_ONE: of_one}
        trial.runs_by_line[tool_type.name] = [
            {Metric.SECONDS: each, Metric.RUNS: len(guests)} | held for each in seconds
        ]

    trial.for_each_tool(fork_all)


def measure_pause(trial: Trial) -> None:
    forks = Forks(trial, USUAL_BYTES)
    wanted = int(forks.size * WRITTEN_SHARE)

    def write_and_save(tool_type: ToolType, turn: int) -> Figures:
        if issubclass(tool_type, PlainCopy):
            return trial.new_repository(tool_type).copy(wanted)
        with forks.running(tool_type) as (guest, place):
            # It has written some pages by now, of which only a private mapping keeps count.
            so_far = guest_memory(guest)[1] if tool_type is VhsForker else 0
            guest.run(f"yes | head -c {wanted - so_far} >/ram/written")
            written = guest_memory(guest)[1] if tool_type is VhsForker else wanted
            return forks.tools[tool_type].pause_for_save(guest, place) | {Metric.EDITED_FILES: written}

    trial.for_each_tool(lambda tool_type: write_and_save(tool_type, -1))  # A backend has saved before.
    trial.take_turns(write_and_save, runs=trial.session.more_runs)


def measure_cold_resume(trial: Trial) -> None:
    store = object_store_for(trial)
    forks = Forks(trial, LARGE_BYTES, store.new_bucket)

    def save_a_fork(tool_type: ToolType) -> None:
        """The snapshot to resume is this save, so its prefetch list is one that was handed down."""
        if isinstance(tool := forks.tools[tool_type], VhsForker):
            with forks.running(tool_type) as (guest, place):
                tool.pause_for_save(guest, place, SNAPSHOT_NAME)

    def resume(tool_type: ToolType, turn: int) -> Figures:
        def until_it_answers() -> Figures:
            started = time.perf_counter()
            running.enter_context(forks.running(tool_type))
            return {Metric.SECONDS: time.perf_counter() - started}

        os.sync()
        with ExitStack() as running:
            return store.with_traffic(until_it_answers)

    trial.for_each_tool(save_a_fork)
    trial.take_turns(resume)


def _forks_row(count: int, tools: tuple[ToolType, ...], factors: dict[Level, float]) -> Row:
    text = "they hold at most {factor} times the memory of one, besides what they wrote"
    held, of_one = ((VhsForker.name, metric) for metric in (Metric.DATA_CACHE, Metric.DATA_CACHE_OF_ONE))
    return Row(
        f"vm-{count}-forks",
        f"Resume {count} forks of a guest, each of which then reads all of its memory",
        partial(measure_forks, count=count),
        tools=tools,
        targets=tuple(AtMostTimes(level, factor, held, of_one, text) for level, factor in factors.items()),
        columns=(Metric.SECONDS, Metric.RUNS, Metric.DATA_CACHE, Metric.DATA_CACHE_OF_ONE),
    )


ROWS = (
    _forks_row(10, (VhsForker, QemuMigration), {Level.MUST: 1.3, Level.GOAL: 1.1}),
    _forks_row(100, (VhsForker,), {Level.GOAL: 1.3}),
    Row(
        "vm-pause",
        "A fork's pause for a save, with 8% of its pages written",
        measure_pause,
        tools=(VhsForker, QemuMigration, PlainCopy),
        targets=tuple(
            AtMostTimes(
                level,
                factor,
                (VhsForker.name, Metric.SECONDS),
                (PlainCopy.name, Metric.SECONDS),
                "it takes at most {factor} times a plain copy of those pages",
            )
            for level, factor in ((Level.MUST, 3), (Level.GOAL, 1.5))
        ),
        columns=(Metric.SECONDS, Metric.EDITED_FILES),
    ),
    Row(
        "s3-vm-resume",
        "S3: resume a fork of a 2 GiB guest with an empty host cache, until it answers",
        measure_cold_resume,
        tools=(ColdVhsForker, RestoringForker),
        targets=tuple(
            Faster(*goal, (RestoringForker.name,), ColdVhsForker.name)
            for goal in ((Level.MUST, 3), (Level.GOAL, 10))
        ),
        columns=(Metric.SECONDS, Metric.REQUESTS, Metric.ROUND_TRIPS, Metric.FETCHED),
        slow=True,
    ),
)
