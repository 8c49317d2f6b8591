"""`make sanitize` and `make fuzz`."""

import argparse
import os
import sys

from tests.sanitizers import cores

_ADDRESS_TESTS = [
    "tests/cext",
    "tests/restore/test_fidelity.py",
    "tests/restore/test_hostile_manifests.py",
]
_THREAD_TESTS = ["tests/sanitizers/threads.py", "tests/mount/data/test_threads.py"]
_TESTS = "tests.sanitizers.run_tests"


def address(*words):
    return cores.start("address", cores.build("address"), _TESTS, *_ADDRESS_TESTS, *words).wait()


def allocations(*words):
    tests = "tests/sanitizers/failed_allocations.py"
    return cores.start(
        "address", cores.build("address"), _TESTS, tests, "-s", "--tb=short", *words, guard_objects=False
    ).wait()


def thread(*words):
    return cores.start("thread", cores.build("thread"), _TESTS, *_THREAD_TESTS, *words).wait()


def fuzz(seconds, jobs, targets):
    core = cores.build("address")
    engines = [
        cores.start("address", core, "tests.fuzz.engine", str(seconds), str(share), str(jobs), *targets)
        for share in range(jobs)
    ]
    return sum(abs(engine.wait()) for engine in engines)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.sanitizers", description=__doc__)
    parser.add_argument("check", choices=["address", "allocations", "thread", "fuzz"])
    parser.add_argument("targets", nargs="*", help="which fuzz targets or tests to run; by default all")
    parser.add_argument("--seconds", type=int, default=120, help="of fuzzing, for each target")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    arguments = parser.parse_intermixed_args()
    if arguments.check == "fuzz":
        return fuzz(arguments.seconds, arguments.jobs, arguments.targets)
    choice = ["-k", " or ".join(arguments.targets)] if arguments.targets else []
    return {"address": address, "allocations": allocations, "thread": thread}[arguments.check](*choice)


sys.exit(bool(main()))
