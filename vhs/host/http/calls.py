"""Library calls on threads, for tasks of the event loop."""

from __future__ import annotations

import asyncio
import contextvars
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import Any, Generic, TypeVar

from vhs.errors import CancelledError, VhsError
from vhs.host.http import limits
from vhs.host.http.failures import BusyError, explained
from vhs.runtime.cancellation import cancel_scope
from vhs.runtime.job import ambient_cancel
from vhs.runtime.pool import Pool

Result = TypeVar("Result")


class Lane:
    """A limit on how much of one kind of work there is at once."""

    def __init__(self, most: int, what: str) -> None:
        self._most, self._what = most, what
        self.taken = 0

    def check(self) -> None:
        if self.taken >= self._most:
            raise BusyError(f"the host service has {self._most} {self._what} under way; try again shortly")

    @contextmanager
    def place(self) -> Iterator[None]:
        self.check()
        self.taken += 1
        try:
            yield
        finally:
            self.taken -= 1


class Running(Generic[Result]):
    """A call that has begun. Awaiting `outcome` gives its result or raises its `VhsError`."""

    def __init__(self) -> None:
        self.outcome: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self.cancel = threading.Event()
        self.results: list[Result] = []  # Unlike `outcome`, it is there after a cancellation too.
        self.undo: Callable[[Result], object] | None = None


class Calls:
    """The calls of one gateway, which only the event loop's thread may start or ask about.

    Unlike `vhs.run`, it keeps the result of a call that was cancelled too late, so that it can be undone.
    """

    def __init__(self) -> None:
        self.short = Lane(limits.MOST_CALLS, "calls")
        self.freeing = Lane(limits.MOST_CALLS, "calls that end or renew a lease")
        self.transfers = Lane(limits.MOST_TRANSFERS, "transfers of large files")
        self.running: set[Running[Any]] = set()
        self._threads = Pool(2 * (limits.MOST_CALLS + limits.MOST_TRANSFERS), "vhs-call")
        self._is_stopping = False
        self._ended: deque[tuple[Running[Any], Lane | None, VhsError | None]] = deque()  # Threads add to it.

    def start(self, work: Callable[[], Result], lane: Lane | None = None) -> Running[Result]:
        """Begin a call, which keeps its place in a lane until its thread is free again."""
        if self._is_stopping:
            raise CancelledError("the host service is stopping")
        if lane:
            lane.check()
        return self._start(work, lane)

    async def run(self, work: Callable[[], Result], lane: Lane | None = None) -> Result:
        call = self.start(work, lane)
        try:
            return await call.outcome
        except asyncio.CancelledError:
            self.abandon(call)
            raise

    def abandon(self, call: Running[Result], undo: Callable[[Result], object] | None = None) -> None:
        """Cancel a call whose result nobody will get. If it has one nonetheless, `undo` is given that."""
        call.cancel.set()
        call.undo = undo
        if not call.outcome.cancel() and not call.outcome.cancelled():
            call.outcome.exception()  # Marks it as seen.
        if call not in self.running:
            self._undo(call)

    def stop(self) -> None:
        self._is_stopping = True
        for call in self.running:
            call.cancel.set()

    def _start(self, work: Callable[[], Result], lane: Lane | None) -> Running[Result]:
        call: Running[Result] = Running()
        bell = self._bell

        def run() -> None:
            ambient_cancel.set(call.cancel)
            failure = None
            try:
                with cancel_scope([call.cancel]):
                    call.results.append(work())
            except Exception as error:
                failure = explained(error).with_traceback(None)
            self._ended.append((call, lane, failure))
            os.eventfd_write(bell, 1)

        self._threads.submit(partial(contextvars.Context().run, run))
        self.running.add(call)
        if lane:
            lane.taken += 1
        return call

    @cached_property
    def _bell(self) -> int:
        """What a thread rings when its call has ended. `call_soon_threadsafe` takes longer."""
        bell = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        asyncio.get_running_loop().add_reader(bell, self._finish_ended)
        return bell

    def _finish_ended(self) -> None:
        os.eventfd_read(self._bell)
        while self._ended:
            self._finish(*self._ended.popleft())

    def _finish(self, call: Running[Result], lane: Lane | None, failure: VhsError | None) -> None:
        self.running.remove(call)
        if lane:
            lane.taken -= 1
        if call.outcome.cancelled():
            self._undo(call)
        elif failure:
            call.outcome.set_exception(failure)
        else:
            call.outcome.set_result(call.results[0])

    def _undo(self, call: Running[Result]) -> None:
        if call.undo and call.results:
            with suppress(VhsError):  # There is no thread to be had.
                self._start(partial(call.undo, call.results.pop()), None).outcome.cancel()
