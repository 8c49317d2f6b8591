"""New threads, which a container's limits can refuse."""

from __future__ import annotations

import threading
from collections.abc import Callable

from vhs.errors import VhsError


def start_thread(work: Callable[[], object], name: str) -> threading.Thread:
    """Run `work` on a new thread, which does not delay the process's exit."""
    thread = threading.Thread(target=work, name=name, daemon=True)
    try:
        thread.start()
    except RuntimeError as error:
        raise no_thread(error) from error
    return thread


def no_thread(error: RuntimeError) -> VhsError:
    """Explain Python's refusal to start a thread."""
    return VhsError(
        f"the system refused another thread ({error}); raise the limit on processes "
        "(ulimit -u, pids.max) or on memory, or try fewer --threads"
    )
