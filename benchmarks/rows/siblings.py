"""Rows for siblings of the workspace: working in them, resuming them, and a thousand on one host."""

from collections.abc import Callable
from pathlib import Path

from benchmarks import crowd
from benchmarks.errors import BenchmarkError
from benchmarks.figures import Figures, Metric
from benchmarks.inputs.siblings import Siblings
from benchmarks.page_cache import level_page_cache
from benchmarks.rows.row import Row
from benchmarks.targets import AtMost, AtMostTimes, Faster, Level
from benchmarks.tools.layered import KernelSquashfs, Overlay, Squashfuse
from benchmarks.tools.sandbox_host import SandboxHost, VhsFuseHost, VhsHost
from benchmarks.tools.vhs_http import VhsHttpHost
from benchmarks.trial import ToolType, Trial, line_name
from benchmarks.workloads import VENV_PYTHON, import_pandas, read_every_file, stat_every_entry

MOUNT, STAT, READ, IMPORT = "mount", "stat", "read", "import"
CROWD, LEAST_CROWD = 1000, 3
RESUMES_A_RUN = 5
HOSTS = (VhsHost, VhsFuseHost, Squashfuse, KernelSquashfs, Overlay)


def siblings_of_workspace(trial: Trial) -> Siblings:
    session, source = trial.session, trial.session.inputs.workspace()
    if source not in session.siblings:
        session.scratch.keep(folder := session.scratch.new_folder("edits"))
        session.siblings[source] = Siblings(source, folder)
    return session.siblings[source]


def new_host(trial: Trial, tool_type: ToolType, count: int) -> SandboxHost:
    """One with an empty cache and state folder. What it will read is in the page cache."""
    assert issubclass(tool_type, SandboxHost)
    siblings = siblings_of_workspace(trial)
    host = trial.new_repository(tool_type)
    saved = trial.first_save(host.saver, siblings.source) if host.saver else None
    host.hold(siblings, count, saved)
    level_page_cache(saved.setting.folder if saved else siblings.source)
    return host


def measure_first_mount(trial: Trial) -> None:
    siblings = siblings_of_workspace(trial)
    scans = {STAT: stat_every_entry(siblings), READ: read_every_file(siblings)}

    def scan_on_new_hosts(tool_type: ToolType, turn: int) -> dict[str, Figures]:
        figures = {}
        for operation, scan in scans.items():
            host, directory = new_host(trial, tool_type, 1), trial.session.scratch.new_path("mount")
            figures[MOUNT], _ = host.mount(0, directory)
            figures[operation] = scan(directory, 0)
            host.close()
        return figures

    trial.take_turns_at_operations(scan_on_new_hosts, once=[VhsFuseHost])


def measure_sibling(trial: Trial) -> None:
    siblings = siblings_of_workspace(trial)
    work: dict[str, Callable[[Path, int], Figures]] = {
        STAT: stat_every_entry(siblings),
        READ: read_every_file(siblings),
    }
    if (siblings.source / VENV_PYTHON).exists():
        work[IMPORT] = lambda directory, number: import_pandas(directory)
    hosts: dict[ToolType, SandboxHost] = {}
    others: dict[ToolType, Path] = {}

    def mount_another(tool_type: ToolType) -> None:
        hosts[tool_type] = new_host(trial, tool_type, 1 + trial.session.more_runs * len(work))
        others[tool_type] = trial.session.scratch.new_path("mount")
        hosts[tool_type].mount(0, others[tool_type])

    def work_in_new_siblings(tool_type: ToolType, turn: int) -> dict[str, Figures]:
        figures = {}
        for number, (operation, do) in enumerate(work.items(), start=1 + turn * len(work)):
            # Each time, since a kernel that reclaims idle pages does so during the other tools' turns.
            do(others[tool_type], 0)
            hosts[tool_type].mount(number, directory := trial.session.scratch.new_path("mount"))
            figures[operation] = do(directory, number)
            hosts[tool_type].unmount(directory)
        return figures

    trial.for_each_tool(mount_another)
    trial.take_turns_at_operations(
        work_in_new_siblings, runs=trial.session.more_runs, once=[VhsFuseHost, Squashfuse]
    )


def measure_resume(trial: Trial) -> None:
    """vhs keeps its host, on which another sibling is mounted. The peers mount their archive each time."""
    siblings, runs = siblings_of_workspace(trial), RESUMES_A_RUN * trial.session.runs
    hosts: dict[ToolType, SandboxHost] = {}

    def resume(host: SandboxHost, number: int) -> tuple[Figures, Path]:
        directory, file = trial.session.scratch.new_path("mount"), siblings.first_file(number)
        figures, content = host.mount(number, directory, file)
        if content != siblings.content(number, file):
            raise BenchmarkError(f"{directory / file} differs from its source")
        return figures, directory

    def warm_up(tool_type: ToolType) -> None:
        hosts[tool_type] = new_host(trial, tool_type, 1 + runs)
        resume(hosts[tool_type], 0)

    def resume_next(tool_type: ToolType, turn: int) -> Figures:
        host = hosts[tool_type]
        if isinstance(host, Overlay):
            host.close()
        figures, directory = resume(host, 1 + turn)
        host.unmount(directory)
        return figures

    trial.for_each_tool(warm_up)
    trial.take_turns(resume_next, runs=runs)


def measure_crowd(trial: Trial) -> None:
    siblings, count = siblings_of_workspace(trial), max(LEAST_CROWD, CROWD // trial.session.inputs.shrink)

    def mount_all(tool_type: ToolType, turn: int) -> dict[str, Figures]:
        host = new_host(trial, tool_type, count)
        figures = crowd.measure_crowd(host, siblings, count, trial.session.scratch.new_folder("mounts"))
        host.close()
        return figures

    trial.take_turns_at_operations(mount_all, runs=1)


def against_floor(level: Level, factor: float, operation: str) -> AtMostTimes:
    vhs, floor = ((line_name(operation, tool), Metric.SECONDS) for tool in (VhsHost, Overlay))
    return AtMostTimes(
        level, factor, vhs, floor, f"{operation}: vhs takes at most {{factor}} times the floor"
    )


def of_crowd(metric: Metric, operation: str = crowd.ALL) -> tuple[str, Metric]:
    return line_name(operation, VhsHost), metric


def memory_each(level: Level, limit: float) -> AtMost:
    text = "a mount takes at most {limit} KiB"
    return AtMost(level, limit, of_crowd(Metric.MEMORY_EACH), text, "KiB", 1 << 10)


def last_against_first(level: Level, factor: float) -> tuple[AtMostTimes, ...]:
    return tuple(
        AtMostTimes(
            level,
            factor,
            of_crowd(Metric.SECONDS, last),
            of_crowd(Metric.SECONDS, first),
            f"the last sibling's {verb} takes at most {{factor}} times the first's",
        )
        for verb, first, last in (
            ("mount", crowd.FIRST_MOUNT, crowd.LAST_MOUNT),
            ("unmount", crowd.FIRST_UNMOUNT, crowd.LAST_UNMOUNT),
        )
    )


ROWS = (
    Row(
        "sandbox-first",
        "Stat every entry, and read every file, of the first mount on a host",
        measure_first_mount,
        tools=HOSTS,
        targets=(
            against_floor(Level.MUST, 1.6, STAT),
            against_floor(Level.MUST, 4, READ),
            Faster(Level.MUST, 1, (line_name(READ, Squashfuse),), line_name(READ, VhsHost)),
            against_floor(Level.GOAL, 1.2, STAT),
            against_floor(Level.GOAL, 2.5, READ),
        ),
        columns=(Metric.SECONDS,),
    ),
    Row(
        "sandbox-sibling",
        "Stat, read and `import pandas` in a sibling, on a host where another has done the same",
        measure_sibling,
        tools=HOSTS,
        targets=tuple(
            against_floor(level, factor, operation)
            for level, factor in ((Level.MUST, 1.3), (Level.GOAL, 1.1))
            for operation in (STAT, READ, IMPORT)
        ),
        columns=(Metric.SECONDS,),
    ),
    Row(
        "sandbox-resume",
        "Resume a sibling: mount it writable, and read a first file",
        measure_resume,
        tools=(VhsHost, VhsHttpHost, *HOSTS[1:]),
        targets=(
            Faster(Level.MUST, 1, (Squashfuse.name,), VhsHost.name),
            Faster(Level.GOAL, 3, (Squashfuse.name,), VhsHost.name),
        ),
        columns=(Metric.SECONDS,),
    ),
    Row(
        "sandbox-crowd",
        "Mount 1,000 siblings, and read the same 20 MB in each",
        measure_crowd,
        # With the FUSE backend each has a page cache of its own, which would come to 20 GB.
        tools=(VhsHost, Squashfuse, KernelSquashfs, Overlay),
        targets=(
            AtMost(Level.MUST, 3, of_crowd(Metric.PROCESSES), "the service has at most {limit} processes"),
            memory_each(Level.MUST, 256),
            AtMostTimes(
                Level.MUST,
                1.2,
                of_crowd(Metric.DATA_CACHE),
                of_crowd(Metric.DATA_CACHE_OF_ONE),
                "the page cache of their data is at most {factor} times one's",
            ),
            *last_against_first(Level.MUST, 1.5),
            memory_each(Level.GOAL, 64),
            *last_against_first(Level.GOAL, 1.1),
        ),
        columns=(
            Metric.SECONDS,
            Metric.PROCESSES,
            Metric.MEMORY_EACH,
            Metric.SERVICE_MEMORY,
            Metric.KERNEL_MEMORY,
            Metric.OTHER_CACHE,
            Metric.DATA_CACHE,
            Metric.DATA_CACHE_OF_ONE,
        ),
        first=True,
    ),
)
