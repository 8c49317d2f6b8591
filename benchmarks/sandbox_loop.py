"""Many clients that take sandboxes through their loop over HTTP, beside a gc that never rests."""

import math
import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import closing
from pathlib import Path
from typing import Any

from benchmarks.errors import BenchmarkError
from testbed.api_client import ApiClient

LOOP = "loop"
LOG = "loop.log"

_SAMPLES = 100
_SCRATCH_BYTES = 32 << 10


class SandboxLoop:
    """Each turn forks a client's last save, mounts it, writes, saves, unmounts, and deletes the old name.

    A turn adds a line to a log in the sandbox, so the last save shows whether any was lost.
    """

    def __init__(self, socket: Path, base: str, places: Path, first_file: str, content: bytes) -> None:
        self._socket, self._base, self._places = socket, base, places
        self._first_file, self._content = first_file, content
        self._stop = threading.Event()
        self.seconds: defaultdict[str, list[float]] = defaultdict(list)  # Of each call, by its method.
        self.last_logs: dict[str, bytes] = {}  # By each client's last name.
        self.memory: list[float] = []  # At even steps.
        self.bytes_freed = 0

    def run(self, clients: int, seconds: float, memory: Callable[[], float]) -> None:
        """Raise the first error that any client meets."""
        with ThreadPoolExecutor(clients + 1) as pool:
            work = [pool.submit(self._collect), *(pool.submit(self._take_turns, n) for n in range(clients))]
            try:
                end = time.monotonic() + seconds
                while time.monotonic() < end and not wait(work, seconds / _SAMPLES, FIRST_EXCEPTION).done:
                    self.memory.append(memory())
            finally:
                self._stop.set()
        for each in work:
            each.result()

    def memory_growth(self) -> float:
        """Give the peak of the run's last third over that of its middle third."""
        third = math.ceil(len(self.memory) / 3)
        return max(self.memory[-third:]) / max(self.memory[-2 * third : -third] or self.memory)

    def _call(self, client: ApiClient, method: str, **fields: object) -> Any:
        started = time.perf_counter()
        result = client.call(method, **fields)
        self.seconds[method].append(time.perf_counter() - started)
        return result

    def _collect(self) -> None:
        with closing(ApiClient(self._socket)) as client:
            while not self._stop.is_set():
                self.bytes_freed += self._call(client, "gc", grace="0s")["bytes_freed"]

    def _take_turns(self, number: int) -> None:
        last, log, turn = self._base, b"", 0
        with closing(ApiClient(self._socket)) as client:
            while not (turn and self._stop.is_set()):
                started, name, turn = time.perf_counter(), f"client-{number}-{turn}", turn + 1
                self._call(client, "fork", ref=last, names=[name])
                log = self._work_in(client, name, log)
                if last != self._base:
                    self._call(client, "name_delete", names=[last])
                last = name
                self.seconds[LOOP].append(time.perf_counter() - started)
        self.last_logs[last] = log

    def _work_in(self, client: ApiClient, name: str, log: bytes) -> bytes:
        place = self._places / name
        self._call(client, "mount", ref=name, directory=place, writable=True, exclusive=True)
        try:
            if (place / self._first_file).read_bytes() != self._content:
                raise BenchmarkError(f"{self._first_file} differs from its source in {name}")
            if log and (place / LOG).read_bytes() != log:
                raise BenchmarkError(f"{name} lacks an earlier save")
            (place / "scratch.bin").write_bytes(os.urandom(_SCRATCH_BYTES))
            with (place / LOG).open("ab") as file:
                file.write(line := f"{name}\n".encode())
            self._call(client, "pack", source=place, name=name)
        except BaseException:
            client.close()
            client.post("unmount", {"directory": place, "discard": True})
            raise
        self._call(client, "unmount", directory=place)
        place.rmdir()
        return log + line
