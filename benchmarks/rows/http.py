"""Rows for the HTTP API: what it adds to a small call, and many clients at once."""

from http.client import HTTPException

from benchmarks.errors import BenchmarkError
from benchmarks.figures import Figures, Metric
from benchmarks.host_memory import memory_in_use, with_descendants
from benchmarks.inputs.edits import editable_files
from benchmarks.rows.row import Row
from benchmarks.sandbox_loop import LOG, LOOP, SandboxLoop
from benchmarks.targets import AtMost, AtMostTimes, Level
from benchmarks.tools.tool import Tool
from benchmarks.tools.vhs_command import SNAPSHOT_NAME, VhsCommand
from benchmarks.tools.vhs_http import BareHttp, VhsHttp
from benchmarks.tools.vhs_library import VhsLibrary
from benchmarks.trial import ToolType, Trial, line_name
from testbed.api_client import ApiError

SHOW, FORK = "show", "fork"
CALLS_A_RUN = 200
CLIENTS, SOAK_SECONDS = 64, 300


def holding_workspace(trial: Trial, tool_type: ToolType) -> Tool:
    tool = trial.new_repository(tool_type)
    if isinstance(tool, VhsCommand):
        tool.take_over(trial.first_save(VhsCommand, trial.session.inputs.workspace()))
    return tool


def measure_small_calls(trial: Trial) -> None:
    tools: dict[ToolType, Tool] = {}

    def call(tool_type: ToolType, turn: int) -> dict[str, Figures]:
        # Each operation has its own turns, so that no call finds its process still awake from another.
        operation, tool = (SHOW, FORK)[turn % 2], tools[tool_type]
        if isinstance(tool, VhsLibrary):
            return {operation: tool.show() if operation == SHOW else tool.fork(f"{tool.name}-{turn}")}
        assert isinstance(tool, BareHttp)
        return {operation: tool.timed_call(operation, ref=SNAPSHOT_NAME)[0]}

    def provide(tool_type: ToolType) -> None:
        # Both forks go into one folder, since the time to make a file depends on where on the disk that is.
        if tool_type is VhsLibrary and VhsHttp in tools:
            tools[tool_type] = VhsLibrary(tools[VhsHttp].setting)
            trial.resources.callback(tools[tool_type].close)
        else:
            tools[tool_type] = holding_workspace(trial, tool_type)

    trial.for_each_tool(provide)
    trial.for_each_tool(lambda tool_type: [call(tool_type, turn) for turn in (-2, -1)])
    runs = CALLS_A_RUN * trial.session.runs // trial.session.inputs.shrink
    trial.take_turns_at_operations(call, runs=2 * max(1, runs))


def measure_soak(trial: Trial) -> None:
    session, source = trial.session, trial.session.inputs.workspace()
    first_file = (names := editable_files(source))[len(names) // 2]

    def soak(tool_type: ToolType) -> None:
        tool = holding_workspace(trial, tool_type)
        assert isinstance(tool, VhsHttp)
        places, content = session.scratch.new_folder("mounts"), (source / first_file).read_bytes()
        loop = SandboxLoop(tool.socket, SNAPSHOT_NAME, places, first_file, content)
        try:
            processes = with_descendants(tool.client().call("host_status")["keeper_pid"])
            seconds = SOAK_SECONDS / session.inputs.shrink
            loop.run(CLIENTS, seconds, lambda: memory_in_use(processes)[Metric.SERVICE_MEMORY])
        except (ApiError, HTTPException, OSError) as error:
            raise BenchmarkError(f"a client got an error: {error}") from error
        elsewhere = trial.on_new_host(tool)
        elsewhere.verify()
        if lost := [
            name for name, log in loop.last_logs.items() if elsewhere.read(name, LOG) != log.decode()
        ]:
            raise BenchmarkError(f"saves were lost in {', '.join(lost)}")
        for method, times in loop.seconds.items():
            runs = [{Metric.SECONDS: each, Metric.RUNS: len(times)} for each in times]
            trial.runs_by_line[line_name(method, tool_type)] = runs
        whole = {Metric.PEAK_MEMORY: max(loop.memory), Metric.MEMORY_GROWTH: loop.memory_growth()}
        trial.runs_by_line[line_name(LOOP, tool_type)][0] |= whole

    trial.for_each_tool(soak)


def small_call_target(operation: str) -> AtMostTimes:
    http, library, bare = (
        (line_name(operation, tool), Metric.SECONDS) for tool in (VhsHttp, VhsLibrary, BareHttp)
    )
    text = f"{operation}: an HTTP call takes at most {{factor}} times the library call, plus a bare exchange"
    return AtMostTimes(Level.MUST, 1.2, http, library, text, plus=bare)


ROWS = (
    Row(
        "http-call",
        "A small call over HTTP",
        measure_small_calls,
        tools=(VhsHttp, VhsLibrary, BareHttp),
        targets=(small_call_target(SHOW), small_call_target(FORK)),
        columns=(Metric.SECONDS, Metric.P99_SECONDS),
    ),
    Row(
        "http-soak",
        f"{CLIENTS} clients run the sandbox loop over HTTP for five minutes, beside gc",
        measure_soak,
        tools=(VhsHttp,),
        targets=(
            AtMost(
                Level.MUST,
                1.1,
                (line_name(LOOP, VhsHttp), Metric.MEMORY_GROWTH),
                "the service's peak in the last third is at most {limit} times that in the middle third",
                "x",
            ),
        ),
        columns=(Metric.SECONDS, Metric.P99_SECONDS, Metric.RUNS, Metric.PEAK_MEMORY),
        slow=True,
    ),
)
