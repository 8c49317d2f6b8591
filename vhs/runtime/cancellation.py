"""How long a call that was cancelled or interrupted still waits for a store.

It gets a moment to withdraw what it has begun. After that it leaves its requests behind, which is as safe
as being killed: the protocol already allows for a write that lands late.
"""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import ParamSpec, TypeVar

from vhs.errors import CancelledError, VhsError
from vhs.runtime.threads import start_thread

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

GRACE_SECONDS = 0.4
_POLL_SECONDS = 0.05


class _Call:
    """Shared by the threads that work for one library call. Nothing is ever unset, so it needs no lock."""

    def __init__(self) -> None:
        self.cancels: list[threading.Event] = []
        self.interrupted = False
        self.give_up_at: float | None = None


_call: ContextVar[_Call | None] = ContextVar("vhs_call", default=None)
_is_publishing: ContextVar[bool] = ContextVar("vhs_publishing", default=False)


@contextmanager
def one_call(cancels: Iterable[threading.Event]) -> Iterator[None]:
    """A call within a call, as on the destination of a copy, is part of it."""
    token = _call.set(_call.get() or _Call())
    try:
        heed(cancels)
        yield
    finally:
        _call.reset(token)


def heed(cancels: Iterable[threading.Event]) -> None:
    if call := _call.get():
        call.cancels += (event for event in cancels if event not in call.cancels)


def note_error(error: BaseException | None) -> None:
    """Let the call's other threads know if it is Ctrl-C that this one is dealing with."""
    if isinstance(error, KeyboardInterrupt) and (call := _call.get()):
        call.interrupted = True


def for_this_call(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Wrap what another thread is to run, so that it is as patient as this one."""
    call = _call.get()

    def run(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        token = _call.set(call)
        try:
            return function(*args, **kwargs)
        finally:
            _call.reset(token)

    return run


def check_patience() -> None:
    """For whatever waits on a store. Raise once the call has been stopping for too long."""
    call = _call.get()
    if call is None:
        return
    note_error(sys.exception())
    if call.interrupted or (not _is_publishing.get() and any(event.is_set() for event in call.cancels)):
        call.give_up_at = call.give_up_at or time.monotonic() + GRACE_SECONDS
        if time.monotonic() >= call.give_up_at:
            raise CancelledError("the call was cancelled")


def within_patience(request: Callable[[], Result]) -> Result:
    """Run `request` on a thread that can be left behind. It must borrow nothing that could be closed."""
    if _call.get() is None:
        return request()
    check_patience()
    results: list[Result] = []
    errors: list[BaseException] = []
    ended = threading.Event()

    def run() -> None:
        try:
            results.append(request())
        except BaseException as error:
            errors.append(error)
        ended.set()

    start_thread(run, "vhs-request")
    while not ended.wait(_POLL_SECONDS):
        check_patience()
    if errors:
        raise errors.pop()
    return results[0]


def see_through(publish: Callable[[], Result]) -> Result:
    """Run the last steps of a commit, which must bear repeating, so that they are not left half done.

    A cancellation no longer counts. After Ctrl-C they are completed if the store answers in time.
    """
    token = _is_publishing.set(True)
    try:
        return publish()
    except KeyboardInterrupt as interrupt:
        note_error(interrupt)
        with suppress(VhsError):
            publish()
        raise
    finally:
        _is_publishing.reset(token)
