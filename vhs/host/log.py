"""The service's one log, which only the keeper writes."""

from __future__ import annotations

import os
import select
import time
from contextlib import suppress

NAME = "host.log"
MAX_BYTES = 1 << 20


class Log:
    """A file that loses its older half whenever it is full. With no room on the disk, lines are lost."""

    def __init__(self, folder: int, echo: bool) -> None:
        self._folder = folder
        self._echo = echo

    def write(self, text: str) -> None:
        lines = text.splitlines()
        for line in lines if self._echo else ():
            with suppress(OSError):  # The keeper must not wait for a reader, so a full pipe loses lines.
                if select.select([], [2], [], 0)[1]:
                    os.write(2, line.encode(errors="backslashreplace")[: select.PIPE_BUF - 1] + b"\n")
        now = time.strftime("%Y-%m-%d %H:%M:%S")
        stamped = "".join(f"{now} {line}\n" for line in lines)
        data = stamped.encode(errors="backslashreplace")[-(MAX_BYTES // 2) :]
        with suppress(OSError):
            # Opened each time, so that it may be deleted or moved away.
            file = os.open(NAME, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600, dir_fd=self._folder)
            try:
                if (size := os.fstat(file).st_size) + len(data) > MAX_BYTES:
                    kept = os.pread(file, MAX_BYTES // 2, max(0, size - MAX_BYTES // 2)).partition(b"\n")[2]
                    os.ftruncate(file, size := os.pwrite(file, kept, 0))
                os.pwrite(file, data, size)
            finally:
                os.close(file)
