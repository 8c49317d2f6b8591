"""Keep one `vhs.Repository` open, as a sandbox backend does: `vhs_library_worker.py REPOSITORY NAME`.

Each line of JSON names an operation and its arguments, and is answered with the seconds that it took. With a
`cold_cache`, the operation opens a repository of its own with that host cache, and the opening is timed too.
An argument `name` takes the place of NAME.
"""

import json
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import vhs


def save(repository: vhs.Repository, name: str, **arguments: Any) -> None:
    repository.pack(**arguments, name=name)


def resume(repository: vhs.Repository, name: str, directory: str, first_file: str | None) -> bytes:
    repository.mount(name, directory, writable=True)
    return Path(directory, first_file).read_bytes() if first_file else b""


def resume_guest(repository: vhs.Repository, name: str, directory: str) -> None:
    repository.mount(name, directory, writable=True, read_only=["memory", "state"])


def save_guest(repository: vhs.Repository, name: str, directory: str, pid: int, state: str) -> bytes:
    """Return the seconds until the guest could run again."""
    times = [time.perf_counter()]
    repository.pack(
        directory,
        mapped_by={"memory": pid},
        parts={"state": state},
        name=name,
        on_source_read=lambda: times.append(time.perf_counter()),
    )
    return str(times[1] - times[0]).encode()


def put_away(repository: vhs.Repository, name: str, directory: str) -> None:
    repository.unmount(directory, discard=True)


def roll_back(repository: vhs.Repository, name: str, target: str) -> None:
    repository.restore(name, target, overwrite=True)


def diff(repository: vhs.Repository, name: str, target: str) -> bytes:
    return json.dumps([difference.path for difference in repository.diff(name, Path(target))]).encode()


def show(repository: vhs.Repository, name: str) -> None:
    repository.show(name)


def fork(repository: vhs.Repository, name: str, names: list[str]) -> None:
    repository.fork(name, *names)


def merge(repository: vhs.Repository, name: str, theirs: str) -> None:
    repository.merge(name, theirs, name=name)


def patch(repository: vhs.Repository, name: str, other: str) -> bytes:
    text = "".join(difference.patch or "" for difference in repository.diff(name, other, patch=True))
    return text.encode(errors="surrogateescape")


def edit(repository: vhs.Repository, name: str, put: dict[str, str]) -> None:
    repository.edit(name=name, put=put)


def main(location: str, name: str) -> None:
    of_sandboxes = (save, resume, resume_guest, save_guest, put_away, roll_back)
    operations: dict[str, Any] = {
        each.__name__: each for each in (*of_sandboxes, diff, show, fork, merge, patch, edit)
    }
    with vhs.Repository.open(location, create=True) as long_lived:
        for request in map(json.loads, sys.stdin):
            with ExitStack() as opened:
                started = time.perf_counter()
                repository = long_lived
                if cache := request["cold_cache"]:
                    repository = opened.enter_context(vhs.Repository.open(location, cache_dir=cache))
                read = operations[request["operation"]](repository, **{"name": name} | request["arguments"])
                seconds = time.perf_counter() - started
            print(json.dumps({"seconds": seconds, "read": (read or b"").hex()}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
