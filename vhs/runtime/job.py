"""One library call's progress, its cancellation, and the tasks that it has running."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from functools import partial
from types import TracebackType
from typing import Generic, Literal, Self, TypeVar

from vhs.errors import CancelledError
from vhs.runtime.cancellation import in_this_scope, note_error, watch
from vhs.runtime.pool import Pool
from vhs.value import Value

Item = TypeVar("Item")
Result = TypeVar("Result")
Unit = Literal["bytes", "entries", "objects"]

_POLL_SECONDS = 0.05

# Set by `vhs.run`, so that it can cancel any call without knowing its arguments.
ambient_cancel: ContextVar[threading.Event | None] = ContextVar("vhs_cancel", default=None)


class Progress(Value):
    """How far one phase of a call has come. `total` is None while it is unknown."""

    phase: str
    done: int
    total: int | None
    unit: Unit


OnProgress = Callable[[Progress], object] | None


class Caller:
    """A call's callbacks, which run only on the thread that made this."""

    def __init__(self, progress: OnProgress) -> None:
        self.phase: tuple[str, Unit, Callable[[], tuple[int, int | None]]] | None = None
        self.error: BaseException | None = None  # What a callback raised, which must reach it unchanged.
        self._progress = progress
        self._thread = threading.get_ident()
        self._reported: Progress | None = None

    def call_back(self, callback: Callable[..., object], *arguments: object) -> None:
        try:
            callback(*arguments)
        except OSError as error:
            self.error = error
            raise

    def report(self) -> None:
        if self._progress and self.phase and threading.get_ident() == self._thread:
            name, unit, measure = self.phase
            done, total = measure()
            total = None if total is None else max(done, total)
            if (now := Progress(phase=name, done=done, total=total, unit=unit)) != self._reported:
                self._reported = now
                self.call_back(self._progress, now)


class Job:
    """Work that reports progress and can be cancelled, unless it is `detached` from the call around it."""

    def __init__(
        self, progress: OnProgress = None, cancel: threading.Event | None = None, detached: bool = False
    ) -> None:
        self.caller = Caller(progress)
        self._cancels = [] if detached else [event for event in (cancel, ambient_cancel.get()) if event]
        watch(self._cancels)

    def phase(self, name: str, unit: Unit, measure: Callable[[], tuple[int, int | None]]) -> None:
        """Start a phase whose (done, total) is whatever `measure` says when asked."""
        self.check()
        self.caller.phase = (name, unit, measure)
        self.check()

    def check(self) -> None:
        """Report any progress, and raise if the call was cancelled."""
        self.caller.report()
        if any(event.is_set() for event in self._cancels):
            raise CancelledError("the call was cancelled")

    def map(self, pool: Pool, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """Call `function` on each item in parallel. Never use it on a thread of the same pool."""
        items = list(items)
        if len(items) <= 1:
            self.check()
            return [function(item) for item in items]
        with Tasks(self) as tasks:
            outcomes = [tasks.start(pool, partial(function, item)) for item in items]
        return [outcome.value for outcome in outcomes]

    def repeat(self, pool: Pool, step: Callable[[], bool]) -> None:
        """Call `step` on all of the pool's threads until it has returned False on each."""
        with Tasks(self) as tasks:
            tasks.repeat(pool, step)


class Outcome(Generic[Result]):
    """A task's result, which has its `value` once the task has been waited for."""

    value: Result


class Tasks:
    """Tasks that fail together. Leaving the block waits for all that have begun, whatever happened.

    So a task may borrow descriptors and buffers from the code around the block.
    """

    def __init__(self, job: Job) -> None:
        self._job = job
        self._changed = threading.Condition(threading.Lock())
        self._unfinished: set[object] = set()
        self._error: BaseException | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        try:
            # With nothing left to wait for, a late cancellation must not undo a finished call.
            if error is None and (self._unfinished or self._error):
                self.wait()
        except BaseException as failure:
            error = failure
            raise
        finally:
            if error is not None:
                self._stop(error)

    def start(
        self, pool: Pool, function: Callable[[], Result], always: Callable[[], None] | None = None
    ) -> Outcome[Result]:
        """Queue a task, from any thread.

        `always` runs once: after the task, or instead of it if another has failed or it cannot be queued.
        """
        outcome: Outcome[Result] = Outcome()
        claim = threading.Lock()  # An interrupt leaves it unknown whether the pool has the task.

        def run() -> None:
            if not claim.acquire(blocking=False):
                return
            try:
                if self._error is None:
                    outcome.value = function()
            except BaseException as error:
                self._error = self._error or error
            finally:
                if always:
                    always()
                self._finish(outcome)

        try:
            with self._changed:
                self._unfinished.add(outcome)
            pool.submit(in_this_scope(run))
        except BaseException as error:
            # An interrupt, or no thread to be had. With the error set, `run` only cleans up.
            self._error = self._error or error
            run()
            raise
        return outcome

    def repeat(self, pool: Pool, step: Callable[[], bool]) -> None:
        # Each step queues the next, so that calls which share the pool take turns.
        def run() -> None:
            if step():
                self.start(pool, run)

        for _ in range(pool.size):
            self.start(pool, run)

    def check(self) -> None:
        """Raise if a task has failed or the call was cancelled."""
        if self._error is not None:
            raise self._error
        self._job.check()

    def wait(self) -> None:
        while True:
            with self._changed:
                if self._unfinished:
                    self._changed.wait(_POLL_SECONDS)
                done = not self._unfinished
            self.check()
            if done:
                return

    def _finish(self, task: object) -> None:
        with self._changed:
            self._unfinished.discard(task)
            if not self._unfinished or self._error is not None:
                self._changed.notify_all()

    def _stop(self, error: BaseException) -> None:
        note_error(error)
        self._error = self._error or error
        with self._changed:
            self._changed.wait_for(lambda: not self._unfinished)


def once(function: Callable[[], object]) -> Callable[[], None]:
    """Make a function that calls another the first time, even if that raises, and then does nothing."""
    left = [function]

    def call() -> None:
        if left:
            left.pop()()

    return call
