"""The mount of an image."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from vhs.mount import system
from vhs.mount.state import loop
from vhs.runtime.memory_file import memory_file

Runs = Sequence[tuple[int, bytes | memoryview]]


def mount_image(runs: Runs, directory: str, scratch: str | None) -> None:
    """Mount an image from a file that has no name, so that nothing can change it once it has been checked.

    That file lies in the folder `scratch` if there is room, and otherwise in memory.
    """
    with _unnamed_file(runs, scratch) as path:
        try:
            system.mount(path, directory, "erofs", "", read_only=True)
        except OSError as error:
            if error.errno != errno.ENOTBLK:  # It needs a device for memory, and before Linux 6.12.
                raise
            with loop.device_of(path) as device:
                system.mount(device, directory, "erofs", "", read_only=True)


@contextmanager
def _unnamed_file(runs: Runs, scratch: str | None) -> Iterator[str]:
    def filled(file: int) -> str:
        stack.callback(os.close, file)
        os.ftruncate(file, runs[-1][0] + len(runs[-1][1]))
        for offset, data in runs:
            system.write_all(file, data, offset)
        return f"/proc/self/fd/{file}"

    with ExitStack() as stack:
        path = None
        with suppress(OSError):
            path = filled(os.open(scratch, os.O_TMPFILE | os.O_RDWR, 0o600)) if scratch else None
        yield path or filled(memory_file("vhs-image"))
