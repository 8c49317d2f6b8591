"""See which files of a mount are read, by any process, without asking the tool that reads them."""

import ctypes
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from benchmarks.errors import BenchmarkError, UnavailableError
from benchmarks.system_calls import call

# From linux/fanotify.h.
CLOEXEC, NONBLOCK, UNLIMITED_QUEUE = 0x1, 0x2, 0x10
MARK_ADD, MARK_FILESYSTEM = 0x1, 0x100
ACCESS, CLOSE_NOWRITE = 0x1, 0x10
EVENT = struct.Struct("16xi4x")
# Each comes with an open descriptor.
EVENTS_AT_ONCE = 128


@contextmanager
def files_read_in(mount: Path) -> Iterator[dict[str, int]]:
    """On leaving, the dictionary has the size of each file that was read, or opened only for reading."""
    try:
        queue = call("fanotify_init", CLOEXEC | NONBLOCK | UNLIMITED_QUEUE, os.O_RDONLY)
    except BenchmarkError as error:
        raise UnavailableError(str(error)) from None
    try:
        events = ctypes.c_uint64(ACCESS | CLOSE_NOWRITE)
        call("fanotify_mark", queue, MARK_ADD | MARK_FILESYSTEM, events, -1, os.fsencode(mount))
        sizes: dict[str, int] = {}
        yield sizes
        with suppress(BlockingIOError):
            while True:
                for (file,) in EVENT.iter_unpack(os.read(queue, EVENTS_AT_ONCE * EVENT.size)):
                    name = os.readlink(f"/proc/self/fd/{file}").removesuffix(" (deleted)")
                    sizes[name] = os.fstat(file).st_size
                    os.close(file)
    finally:
        os.close(queue)
