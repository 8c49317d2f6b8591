"""The output of an export: a file that gets its name only once it is whole, or a stream."""

from __future__ import annotations

import errno
import io
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from vhs.arguments.host_paths import AnyPath
from vhs.context import Repo
from vhs.errors import NoSpaceError, TargetError, UsageError
from vhs.runtime.messages import printable

PARTIAL = b".vhs-partial-"

_DESCRIPTORS = (b"/dev/stdout", b"/dev/fd/", b"/proc/")


class Output:
    def __init__(self, file: BinaryIO, name: str) -> None:
        self._file = file
        self._name = name
        self.size = 0

    def write(self, data: bytes | memoryview) -> None:
        rest = memoryview(data)
        with explaining_output(self._name):
            while rest:  # An unbuffered file may take only part.
                written = self._file.write(rest)
                rest = rest[len(rest) if written is None else written :]
        self.size += len(data)


@contextmanager
def explaining_output(name: str) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise  # The reader has had enough, which a command line does not report.
    except OSError as error:
        kind = NoSpaceError if error.errno in (errno.ENOSPC, errno.EDQUOT) else TargetError
        raise kind(f"cannot write {name}: {error.strerror or error}") from error


@contextmanager
def open_output(target: AnyPath | BinaryIO) -> Iterator[Output]:
    if not isinstance(target, str | bytes | os.PathLike):
        if isinstance(target, io.TextIOBase) or not hasattr(target, "write"):
            raise UsageError(
                f"an export goes to a path or a file that is open for binary writing, not {target!r}"
            )
        yield Output(target, "the output")
        with explaining_output("the output"):
            target.flush()
        return
    path = os.fsencode(target)
    if not path or b"\0" in path:
        raise UsageError(f"'{printable(path)}' is not a path")
    name, mode = printable(path), None
    with explaining_output(name), suppress(FileNotFoundError):
        mode = os.stat(path).st_mode
    is_file = not path.endswith(b"/") if mode is None else stat.S_ISREG(mode)
    if is_file and not path.startswith(_DESCRIPTORS):
        with _replacing(os.path.realpath(path), mode, name) as file:
            yield Output(file, name)
        return
    with explaining_output(name):  # A device, a FIFO or an open descriptor is written to, never replaced.
        file = open(path, "wb", buffering=0)  # noqa: SIM115
    with file:
        yield Output(file, name)


@contextmanager
def scratch_file(repo: Repo) -> Iterator[tuple[Output, int]]:
    """Yield an unnamed file and its descriptor. It goes beside the host cache, since /tmp may be memory."""
    import tempfile

    # `gettempdir` would not say why a folder cannot be written to.
    folder = repo.host.cache.path if repo.host.cache.ensure() else os.environ.get("TMPDIR") or "/tmp"
    name = f"a temporary file in {printable(folder)}"
    with explaining_output(name):
        file = tempfile.TemporaryFile(buffering=0, dir=folder)  # noqa: SIM115
    with file:
        yield Output(file, name), file.fileno()


@contextmanager
def _replacing(path: bytes, old_mode: int | None, name: str) -> Iterator[BinaryIO]:
    folder = os.path.dirname(path)
    partial = os.path.join(folder, PARTIAL + os.urandom(8).hex().encode())
    with explaining_output(name):
        file = open(partial, "xb", buffering=0)  # noqa: SIM115
    try:
        with file:
            if old_mode is not None:
                with suppress(OSError):  # Some file systems have no modes.
                    os.fchmod(file.fileno(), old_mode & 0o777)
            yield file
            with explaining_output(name):
                os.fsync(file.fileno())
                os.rename(partial, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(partial)
        raise
    with explaining_output(name), suppress(PermissionError):  # A folder may be writable but not readable.
        directory = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            os.fsync(directory)
        finally:
            os.close(directory)
