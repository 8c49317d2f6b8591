"""How long a mount's requests wait for a store that is down, or for new credentials."""

from __future__ import annotations

import signal
import struct
import time
from collections.abc import Callable

from vhs.errors import AccessDeniedError, StoreUnavailableError
from vhs.mount.fuse import protocol
from vhs.mount.fuse.connection import Handler, Reply
from vhs.runtime.messages import warn

OUTAGES = (StoreUnavailableError, AccessDeniedError)

_POLL_SECONDS = 0.25
_REPEAT_SECONDS = 1.0  # The kernel repeats a failed read at once, which must not wait all over again.
_WARNING_SECONDS = 60.0
_OPERATION_AND_THREAD = struct.Struct("=4xI24xI")


class OutageWait:
    """The waiting of one mount's requests, on any thread."""

    def __init__(self, seconds: float, has_ended: Callable[[], bool]) -> None:
        self._seconds, self.has_ended = seconds, has_ended
        self._waits_from = self._warns_from = 0.0

    def answer(self, handler: Handler, node: int, request: memoryview) -> Reply:
        """Call a handler until its store is back, or the wait is over."""
        deadline = self._deadline()
        while True:
            try:
                return handler(node, request)
            except OUTAGES as error:
                if not self._pause(deadline, request, error):
                    raise

    def _deadline(self) -> float:
        """Give the time until which a request that begins now may wait, or 0."""
        if not self._seconds or (now := time.monotonic()) < self._waits_from:
            return 0
        return now + self._seconds

    def _pause(self, deadline: float, request: memoryview, error: Exception) -> bool:
        """Wait a little after a failure, and say whether to try again."""
        if not deadline or self.has_ended() or _is_read_of_killed(request):
            return False
        if (now := time.monotonic()) > deadline:
            self._waits_from = now + _REPEAT_SECONDS
            return False
        if now > self._warns_from:
            self._warns_from = now + _WARNING_SECONDS
            warn(f"a mount is waiting for its store: {error}")
        time.sleep(_POLL_SECONDS)
        return True


def _is_read_of_killed(request: memoryview) -> bool:
    """Say whether a reader was killed. It cannot end, and so free the mount, until it has its answer."""
    operation, thread = _OPERATION_AND_THREAD.unpack_from(request)
    if operation != protocol.READ:
        return False
    try:
        with open(f"/proc/{thread}/status", "rb") as status:
            pending = [int(line.split()[1], 16) for line in status if line.startswith((b"SigPnd", b"ShdPnd"))]
    except OSError:
        return False
    return any(signals >> (signal.SIGKILL - 1) & 1 for signals in pending)
