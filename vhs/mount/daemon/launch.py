"""The start of a daemon, and the few messages that pass before it is on its own."""

from __future__ import annotations

import marshal
import os
import select
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any

import vhs
from vhs import errors
from vhs.value import Value

# `-S` saves the time that `site` takes. The daemon is given this process's path instead.
_PROGRAM = "import sys; sys.path[:] = sys.argv[1:]; from vhs.mount.daemon.main import main; main()"
_POLL_MILLISECONDS = 50
_KILL = 9  # SIGKILL.

# Set by the CLI, whose process ends after one mount. It then needs no standby, and it may fork, which is
# sooner ready than a new interpreter: a library's caller may have memory, locks and secrets that a daemon
# should not keep.
is_last = False


class Access(Value):
    """How to open the repository. It may hold a key, so it is only ever sent through a pipe."""

    location: str
    cache: str
    cache_limit: int
    key: bytes | None


class DaemonConfig(Value):
    """What to serve, and where."""

    directory: str
    folder: str
    holder: str  # The key of a root that holds the snapshot.
    identity: bytes
    placement: bytes
    resumed_from: list[str]  # The keys of roots, for the history of reads.
    may_write_to_store: bool
    allow_other: bool
    under_overlay: bool
    images: list[int]  # The nodes that can be written to.


def send(pipe: int, message: object) -> None:
    data = marshal.dumps(message)  # type: ignore[arg-type]
    view = memoryview(len(data).to_bytes(4, "little") + data)
    while view:
        view = view[os.write(pipe, view) :]


def receive(pipe: int) -> Any:
    def exactly(size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (more := os.read(pipe, size - len(data))):
                raise EOFError
            data += more
        return data

    return marshal.loads(exactly(int.from_bytes(exactly(4), "little")))


def _spawn(streams: tuple[int, ...]) -> int:
    import subprocess

    path = [*map(os.path.abspath, sys.path), os.path.dirname(vhs.__path__[0])]
    # Not `os.posix_spawn`, which in some builds of Python cannot start a session.
    process = subprocess.Popen(
        [sys.executable, "-S", "-P", "-c", _PROGRAM, *path],
        stdin=streams[0],
        stdout=streams[1],
        stderr=streams[2],
        start_new_session=True,
    )
    process.returncode = 0  # `Launch` reaps it, as it does a fork.
    return process.pid


def _fork(streams: tuple[int, ...]) -> int:
    if child := os.fork():
        return child
    try:
        os.setsid()
        for number, pipe in enumerate(streams):
            os.dup2(pipe, number)
        import_module("vhs.mount.daemon.main").main()
    except BaseException as error:
        os.write(2, f"{type(error).__name__}: {error}\n".encode(errors="replace"))
    finally:
        os._exit(1)  # Never back into the caller's code.


class Launch:
    """A daemon that starts up before it is told what to serve. `close` kills it unless it is serving."""

    def __init__(self, access: Access) -> None:
        self._configured = self._serving = False
        self._parent = os.getpid()
        ends: list[int] = []
        try:
            for _ in range(3):
                ends += os.pipe()
            input_, self._stdin, self._stdout, output, self._stderr, error = ends
            theirs = (input_, output, error)
            self._child = (_fork if is_last and threading.active_count() == 1 else _spawn)(theirs)
        except OSError as failure:
            for pipe in ends:
                os.close(pipe)
            raise errors.VhsError(f"cannot start the mount's daemon: {failure.strerror}") from None
        for pipe in theirs:
            os.close(pipe)
        with suppress(BrokenPipeError):
            send(self._stdin, access.as_dict())

    def is_idle(self) -> bool:
        """Say whether it awaits its config. One that has failed or ended has replied, or closed its pipe."""
        return not self._configured and not self._events(0)

    def close(self) -> None:
        if self._parent == os.getpid():  # In a fork of the caller, only the pipes are ours.
            # Once the daemon has ended, and if the caller reaps all its children, the ID may be another's.
            is_alive = not self._events(0) & select.POLLHUP
            for kill in (os.kill, os.killpg) if is_alive and not self._serving else ():
                with suppress(ProcessLookupError, PermissionError):  # It may not have its own group yet.
                    kill(self._child, _KILL)
            # The daemon is this child's child, so nobody need wait for that.
            with suppress(ChildProcessError):
                os.waitpid(self._child, 0 if is_alive or self._configured else os.WNOHANG)
        for pipe in (self._stdin, self._stdout, self._stderr):
            os.close(pipe)

    def serve(self, config: DaemonConfig, check: Callable[[], None]) -> int:
        """Tell the daemon what to serve, and return its process ID once the mount is usable."""
        self._configured = True
        with suppress(BrokenPipeError):
            send(self._stdin, config.as_dict())
        while not self._events(_POLL_MILLISECONDS):
            check()
        try:
            reply = receive(self._stdout)
        except EOFError:
            stderr = os.read(self._stderr, 1 << 16).decode(errors="replace")
            cause = stderr.strip().rpartition("\n")[2] or "it was killed"
            raise errors.VhsError(f"the mount's daemon did not start: {cause}") from None
        if not isinstance(reply, int):
            kind, message = reply
            raise getattr(errors, kind, errors.VhsError)(message)
        self._serving = True
        return reply

    def _events(self, milliseconds: int) -> int:
        replies = select.poll()
        replies.register(self._stdout, select.POLLIN)
        return sum(events for _, events in replies.poll(milliseconds))
