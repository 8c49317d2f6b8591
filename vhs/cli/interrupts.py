"""The watchdog by which Ctrl-C ends a command, whatever it is waiting for."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` spends a millisecond on building enums.
import _thread
import os
import time
from collections.abc import Callable
from contextlib import suppress

from vhs.errors import CancelledError, VhsError

_DEADLINE_SECONDS = 0.8


def unblock_interrupts() -> None:
    """Let Ctrl-C through, and raise one that the entry point has held back."""
    _signal.pthread_sigmask(_signal.SIG_UNBLOCK, [_signal.SIGINT])


def enforce_interrupts(claim_failure: Callable[[VhsError], str]) -> None:
    """Exit if the command has not unwound by a deadline after Ctrl-C. vhs survives that at every step.

    Python runs no handler while the main thread is in a long call to C, but it does write to this pipe.
    `claim_failure` gives what is then still to be printed on standard output.
    """
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    _signal.set_wakeup_fd(writing, warn_on_full_buffer=False)
    with suppress(RuntimeError):  # No thread to be had.
        _thread.start_new_thread(_watch, (reading, claim_failure))


def _watch(signals: int, claim_failure: Callable[[VhsError], str]) -> None:
    while os.read(signals, 1) != bytes([_signal.SIGINT]):
        pass
    time.sleep(_DEADLINE_SECONDS)
    import select

    for output, text in ((1, claim_failure(CancelledError("interrupted"))), (2, "vhs: interrupted\n")):
        with suppress(OSError):
            if text and select.select([], [output], [], 0)[1]:  # A full pipe must not hold this up.
                os.write(output, text.encode())
    os._exit(CancelledError.exit_status)
