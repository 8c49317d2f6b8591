"""The bridge from asyncio to library calls."""

from __future__ import annotations

import contextvars
import threading
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from vhs.runtime.job import ambient_cancel
from vhs.runtime.threads import no_thread

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


async def run(
    call: Callable[Arguments, Result], /, *args: Arguments.args, **kwargs: Arguments.kwargs
) -> Result:
    """Run any vhs call, or a function that makes some, on the loop's default executor.

    Cancelling the task cancels the call, and takes effect only once its work has stopped. So the caller
    may then delete the source or the target.
    """
    import asyncio

    cancel = threading.Event()

    def work() -> Result:
        ambient_cancel.set(cancel)
        return call(*args, **kwargs)

    loop = asyncio.get_running_loop()
    try:
        future = loop.run_in_executor(None, contextvars.copy_context().run, work)
    except RuntimeError as error:
        cancel.set()  # The executor has queued the work, and may yet find a thread for it.
        raise no_thread(error) from error
    cancelled = None
    while not future.done():
        try:
            await asyncio.wait([future])
        except asyncio.CancelledError as error:
            cancelled = error
            cancel.set()
    if cancelled:
        future.exception()  # Marks it as seen.
        raise cancelled
    return future.result()
