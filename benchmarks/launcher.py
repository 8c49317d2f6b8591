"""Run pipelines one after another and write what they cost as JSON: `launcher.py PIPELINES REPORT`.

This is a process of its own because Linux carries the peak resident size across fork and exec. A child of the
harness would report at least the harness's size; a child of this script reports at least about 10 MiB.
"""

import json
import os
import signal
import sys
import time


def start(pipeline: list[list[str]]) -> list[int]:
    pids = []
    source = os.open(os.devnull, os.O_RDONLY)
    for position, command in enumerate(pipeline, start=1):
        next_source, sink = os.pipe() if position < len(pipeline) else (-1, os.dup(1))
        redirections = [(os.POSIX_SPAWN_DUP2, source, 0), (os.POSIX_SPAWN_DUP2, sink, 1)]
        # Python ignores SIGPIPE, and the programs would inherit that.
        pids.append(
            os.posix_spawn(
                command[0], command, os.environ, file_actions=redirections, setsigdef=[signal.SIGPIPE]
            )
        )
        os.close(source)
        os.close(sink)
        source = next_source
    return pids


def bytes_read_by(pid: int) -> int | None:
    """Wait for the process to end but leave it unreaped, since its counters vanish with it."""
    os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
    try:
        with open(f"/proc/{pid}/io") as counters:
            return int(counters.readline().removeprefix("rchar:"))
    except OSError:
        return None


def finish(pid: int) -> dict[str, float | None]:
    read_bytes = bytes_read_by(pid)
    _, status, usage = os.wait4(pid, 0)
    return {
        "status": os.waitstatus_to_exitcode(status),
        "cpu_seconds": usage.ru_utime + usage.ru_stime,
        "peak_bytes": usage.ru_maxrss * 1024,
        "read_bytes": read_bytes,
    }


def main(pipelines: list[list[list[str]]], report_path: str) -> None:
    finished = []
    started = time.perf_counter()
    for pipeline in pipelines:
        finished.append([finish(pid) for pid in start(pipeline)])
        if any(process["status"] for process in finished[-1]):
            break
    seconds = time.perf_counter() - started
    with open(report_path, "w") as report:
        json.dump({"seconds": seconds, "pipelines": finished}, report)


if __name__ == "__main__":
    main(json.loads(sys.argv[1]), sys.argv[2])
