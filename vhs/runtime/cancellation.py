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


class _Scope:
    """The cancellation state that all threads of one call share. Nothing is ever unset, so it has no lock."""

    def __init__(self) -> None:
        self.cancels: list[threading.Event] = []
        self.interrupted = False
        self.give_up_at: float | None = None


_scope: ContextVar[_Scope | None] = ContextVar("vhs_scope", default=None)
_is_shielded: ContextVar[bool] = ContextVar("vhs_shielded", default=False)


@contextmanager
def cancel_scope(cancels: Iterable[threading.Event]) -> Iterator[None]:
    """Run a block as one call, which `cancels` can stop. A call within it, as in a copy, shares its state."""
    token = _scope.set(_scope.get() or _Scope())
    try:
        watch(cancels)
        yield
    finally:
        _scope.reset(token)


def watch(cancels: Iterable[threading.Event]) -> None:
    if scope := _scope.get():
        scope.cancels += (event for event in cancels if event not in scope.cancels)


def note_error(error: BaseException | None) -> None:
    """Let the call's other threads know if it is Ctrl-C that this one is dealing with."""
    if isinstance(error, KeyboardInterrupt) and (scope := _scope.get()):
        scope.interrupted = True


def in_this_scope(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Wrap what another thread is to run, so that it is cancelled along with this one."""
    scope, is_shielded = _scope.get(), _is_shielded.get()

    def run(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        scope_before, shield_before = _scope.set(scope), _is_shielded.set(is_shielded)
        try:
            return function(*args, **kwargs)
        finally:
            _scope.reset(scope_before)
            _is_shielded.reset(shield_before)

    return run


def check_grace() -> None:
    """Raise if the call was stopped and its grace period is over. For whatever waits on a store."""
    scope = _scope.get()
    if scope is None:
        return
    note_error(sys.exception())
    if scope.interrupted or (not _is_shielded.get() and any(event.is_set() for event in scope.cancels)):
        scope.give_up_at = scope.give_up_at or time.monotonic() + GRACE_SECONDS
        if time.monotonic() >= scope.give_up_at:
            raise CancelledError("the call was cancelled")


@contextmanager
def held(lock: threading.Lock | threading.Condition) -> Iterator[None]:
    """Hold a lock whose last holder may be waiting for a store."""
    while not lock.acquire(timeout=_POLL_SECONDS):
        check_grace()
    try:
        yield
    finally:
        lock.release()


def abandonable(request: Callable[[], Result]) -> Result:
    """Run `request` on a thread that can be left behind. It must borrow nothing that could be closed."""
    if _scope.get() is None:
        return request()
    check_grace()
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
        check_grace()
    if errors:
        raise errors.pop()
    return results[0]


def shielded(publish: Callable[[], Result]) -> Result:
    """Run the last steps of a commit, which must bear repeating, so that they are not left half done.

    A cancellation no longer counts. After Ctrl-C they are completed if the store answers in time.
    """
    with uncancelled():
        try:
            return publish()
        except KeyboardInterrupt as interrupt:
            note_error(interrupt)
            with suppress(VhsError):
                publish()
            raise


@contextmanager
def uncancelled() -> Iterator[None]:
    """Run a block whose requests to a store only Ctrl-C gives up on."""
    token = _is_shielded.set(True)
    try:
        yield
    finally:
        _is_shielded.reset(token)
