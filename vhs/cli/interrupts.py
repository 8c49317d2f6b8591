"""Making sure that Ctrl-C ends a command, whatever it is waiting for."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` spends a millisecond on building enums.
import _thread
import os
import time
from contextlib import suppress

from vhs.errors import CancelledError

_DEADLINE_SECONDS = 0.8


def enforce_interrupts() -> None:
    """A command that has not unwound by the deadline just exits, which vhs survives at every step.

    Python runs no handler while the main thread is in a long call to C, but it does write to this pipe.
    """
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    _signal.set_wakeup_fd(writing, warn_on_full_buffer=False)
    with suppress(RuntimeError):  # No thread to be had.
        _thread.start_new_thread(_watch, (reading,))


def _watch(signals: int) -> None:
    while os.read(signals, 1) != bytes([_signal.SIGINT]):
        pass
    time.sleep(_DEADLINE_SECONDS)
    import select

    with suppress(OSError):
        if select.select([], [2], [], 0)[1]:  # A full pipe must not hold this up.
            os.write(2, b"vhs: interrupted\n")
    os._exit(CancelledError.exit_status)
