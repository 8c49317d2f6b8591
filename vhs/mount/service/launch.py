"""The start of a service: its lock, its sockets and the command lines of its processes."""

from __future__ import annotations

import errno
import fcntl
import json
import os
import re
import socket
import stat
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import vhs
from vhs.arguments.host_paths import state_folder
from vhs.errors import CancelledError, ConflictError, TargetError
from vhs.mount.service.orders import Defaults
from vhs.mount.service.wire import SOCKET
from vhs.mount.state import reserve
from vhs.mount.state.places import SOURCE_PREFIX
from vhs.mount.state.version import check_version
from vhs.runtime import counters
from vhs.runtime.memory_file import memory_file
from vhs.runtime.messages import printable
from vhs.runtime.mount_table import mount_table
from vhs.store.environment import is_store_setting

# `-S` saves the time that `site` takes. The program is given this process's path instead.
_PROGRAM = "import sys; sys.path[:] = sys.argv[2:]; from vhs.host.{} import main; main(sys.argv[1])"
_BACKLOG = 1024
# A service outlives the caller that happened to start it, so it inherits nothing that looks like a secret.
# It keeps the other variables, since supervisors know the processes of a job by theirs.
_SECRET = re.compile(
    r"^[^=]*(AUTH|COOKIE|CRED|DSN|KEY|PASS|PRIVATE|SECRET|SESSION|TOKEN)|://[^/]*@", re.IGNORECASE
)

is_in_service = False  # Set in a process that a keeper started. It must not start the next service.


def command(module: str, argument: str) -> list[str]:
    """Give the command line that runs a module of `vhs.host` from the code that this process runs."""
    return [sys.executable, "-S", "-P", "-c", _PROGRAM.format(module), argument, *_import_path()]


def _import_path() -> list[str]:
    """Give this process's path, less its working directory and all mounts.

    A sandbox may put code in those, and a new server would wait for ever for a mount that it is to serve.
    """
    home, here = os.path.dirname(vhs.__path__[0]), "/proc/self/cwd"
    with suppress(OSError):  # It is deeper than any path, so no entry can name it.
        here = os.readlink(here)
    ours = [mount.point for mount in mount_table() if mount.source.startswith(SOURCE_PREFIX.encode())]
    mounts = tuple(f"{os.fsdecode(point)}/" for point in ours if point != b"/")
    is_library = f"{here}/".startswith((f"{sys.prefix}/", f"{sys.base_prefix}/lib"))
    path = dict.fromkeys([*(os.path.normpath(os.path.join(here, entry)) for entry in sys.path), home])
    return [
        entry
        for entry in path
        if entry == home or ((entry != here or is_library) and not f"{entry}/".startswith(mounts))
    ]


def environment(for_systemd: bool = False) -> dict[str, str]:
    """Give the service's environment. It has no credentials or key, since each mount brings its own."""
    unwanted = {name for name in os.environ if is_store_setting(name)} - {"HOME", "PATH"} | {"VHS_KEY_FILE"}
    if not for_systemd:
        unwanted.add("NOTIFY_SOCKET")
    return {name: value for name, value in os.environ.items() if name not in unwanted}


def is_running() -> bool:
    """Say whether a keeper has the state folder's lock."""
    with suppress(FileNotFoundError), ExitStack() as stack:
        stack.callback(os.close, lock := os.open(state_folder(), os.O_RDONLY | os.O_DIRECTORY))
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def socket_path(folder: int, name: str = SOCKET) -> str:
    """Name a socket in an open folder, whose own path may be too long for an address."""
    return f"/proc/self/fd/{folder}/{name}"


def _listen(path: str, stack: ExitStack) -> int:
    listener = stack.enter_context(socket.socket(socket.AF_UNIX))
    os.fchmod(listener.fileno(), 0o600)  # Before it has a name.
    _bind(listener, path)
    listener.listen(_BACKLOG)
    return listener.fileno()


def _listen_elsewhere(path: str, stack: ExitStack) -> int:
    """Listen on a socket of the operator's choice, in place of one that a killed service has left."""
    try:
        stack.callback(os.close, folder := os.open(os.path.dirname(path), os.O_PATH | os.O_DIRECTORY))
        short = socket_path(folder, os.path.basename(path))
        with suppress(FileNotFoundError), socket.socket(socket.AF_UNIX) as probe:
            if not stat.S_ISSOCK(os.lstat(short).st_mode):
                raise TargetError(f"cannot listen on {printable(path)}: it exists, and is not a socket")
            probe.setblocking(False)
            if probe.connect_ex(short) != errno.ECONNREFUSED:
                raise ConflictError(f"cannot listen on {printable(path)}: another program does")
            os.unlink(short)
        return _listen(short, stack)
    except OSError as error:
        raise TargetError(f"cannot listen on {printable(path)}: {error.strerror or error}") from error


def _bind(listener: socket.socket, path: str) -> None:
    """Make the socket, from the reserve if need be: no stopped mount can be recovered without a service."""
    try:
        listener.bind(path)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        reserve.release()
        try:
            listener.bind(path)
        finally:
            reserve.build()


@contextmanager
def keeper_command(
    folder: str, stays: bool, defaults: Defaults, also_at: str | None = None
) -> Iterator[tuple[list[str], list[int]] | None]:
    """Take the place of a state folder's service, unless another has it.

    Give a keeper's command line and the descriptors that it must inherit. Callers can connect from now on.
    """
    check_version()
    with suppress(FileExistsError):  # With `exist_ok`, a failing disk would be reported as that.
        os.makedirs(folder, 0o700)
    with ExitStack() as stack:
        stack.callback(os.close, lock := os.open(folder, os.O_RDONLY | os.O_DIRECTORY))
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)  # Which needs no room on a full disk.
        except BlockingIOError:
            yield None
            return
        inherited: list[int] = []

        def hand_down(file: int) -> int:
            # If the caller has closed a standard stream, the file may have its number.
            inherited.append(fcntl.fcntl(file, fcntl.F_DUPFD_CLOEXEC, 3))
            stack.callback(os.close, inherited[-1])
            return inherited[-1]

        if also_at == f"{folder}/{SOCKET}":
            also_at = None
        listeners = [_listen_elsewhere(also_at, stack)] if also_at else []
        with suppress(FileNotFoundError):
            os.unlink(SOCKET, dir_fd=lock)
        listeners.append(_listen(socket_path(lock), stack))
        stack.callback(os.close, counted := memory_file("vhs-counters"))
        os.ftruncate(counted, counters.FILE_SIZE)
        stack.callback(os.close, given := defaults.to_file())
        settings = {
            "folder": folder,
            "stays": stays,
            "socket": also_at,
            "lock": hand_down(lock),
            "listeners": list(map(hand_down, listeners)),
            "counters": hand_down(counted),
            "defaults": hand_down(given),
            "server": command("server", folder),
            "gateway": command("gateway", folder),
        }
        yield command("keeper", json.dumps(settings)), inherited


def start_in_background(folder: str, defaults: Defaults) -> None:
    """Start a service that ends when it is idle, unless one is running or starting."""
    import subprocess

    if is_in_service:
        raise CancelledError("the host service has been stopped")
    with keeper_command(folder, stays=False, defaults=defaults) as start:
        if start:
            quiet = subprocess.DEVNULL
            # A shell leaves the keeper to `init` at once, so that no caller has a child to wait for.
            subprocess.run(
                ["/bin/sh", "-c", '"$@" &', "sh", *start[0]],
                stdin=quiet,
                stdout=quiet,
                stderr=quiet,
                pass_fds=start[1],
                cwd="/",
                env={
                    name: value
                    for name, value in environment().items()
                    if not _SECRET.search(f"{name}={value}")
                },
                start_new_session=True,
                check=False,
            )
