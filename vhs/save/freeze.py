"""The freeze of a file system while a save reads it, or the image that it lives in."""

from __future__ import annotations

import errno
import fcntl
import os
import stat
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from vhs.context import Repo
from vhs.errors import NotFoundError, SourceError, UsageError
from vhs.runtime.messages import printable
from vhs.runtime.mount_table import MountedFileSystem
from vhs.save import freeze_keeper
from vhs.save.options import SaveOptions
from vhs.save.sources.mounted_images import backing_file, mount_holding

_MAX_STACKING = 8
_REASONS = {
    errno.EPERM: "only root may; run as root, or unmount it and save without --freeze",
    errno.EBUSY: "it is frozen already; save without --freeze, or thaw it with `fsfreeze --unfreeze`",
    errno.EOPNOTSUPP: "its file system cannot be frozen; pause its writers, and save without --freeze",
}


class Freeze:
    """A frozen file system. A separate process does the freezing, so that killing this one thaws it."""

    def __init__(self, device: bytes, directory: int, keeper: subprocess.Popen[bytes]) -> None:
        self.device = device
        self._directory = directory
        self._keeper = keeper

    def thaw_after_read(self, options: SaveOptions) -> SaveOptions:
        def on_source_read() -> None:
            self.thaw()
            if options.on_source_read:
                options.on_source_read()

        return options.replace(on_source_read=on_source_read)

    def thaw(self) -> None:
        if self._keeper.returncode is None:
            # A byte rather than the end of the pipe, which a forked child of this process may hold open.
            self._keeper.communicate(b"\0")
            if self._keeper.returncode:  # Somebody killed the keeper.
                with suppress(OSError):
                    fcntl.ioctl(self._directory, freeze_keeper.FITHAW)


@contextmanager
def frozen(repo: Repo, point: bytes, also_written: Iterable[tuple[str, str]] = ()) -> Iterator[Freeze]:
    refusal = f"cannot freeze {printable(point)}"
    with ExitStack() as stack:
        try:
            directory = os.open(point, os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(os.close, directory)
            mount = mount_holding(directory)
            if mount is None or mount.point != os.path.realpath(point):
                raise UsageError(f"{refusal}: it is not a mount point; give the place where one is mounted")
            for what, place in (*_written_while_saving(repo), *also_written):
                if _depends_on(mount_holding(place), mount.device):
                    raise UsageError(
                        f"{refusal}: {what} is on it, so the save would hang; move that elsewhere"
                    )
            keeper = _start_keeper(directory)
        except (FileNotFoundError, NotADirectoryError):
            raise NotFoundError(f"{refusal}: there is no such directory") from None
        except OSError as error:
            raise SourceError(f"{refusal}: {error.strerror}") from error
        freeze = Freeze(mount.device, directory, keeper)
        stack.callback(freeze.thaw)
        answer = keeper.stdout.read(1) if keeper.stdout else b""
        if answer != b"\0":
            code = answer[0] if answer else errno.ECHILD
            raise SourceError(f"{refusal}: {_REASONS.get(code, os.strerror(code))}")
        yield freeze


def _written_while_saving(repo: Repo) -> Iterator[tuple[str, str | int]]:
    repo.host.cache.ensure()
    if not repo.store.remote:
        yield "the repository", repo.store.location
    yield "the cache", repo.host.cache.path
    # Python writes bytecode beside what it imports.
    yield from (("vhs itself", place) for place in (__file__, os.__file__))
    with suppress(OSError):
        if stat.S_ISREG(os.fstat(2).st_mode):
            yield "the file that takes standard error", 2


def _depends_on(mount: MountedFileSystem | None, device: bytes) -> bool:
    """Say whether writing to a mount writes to a device, even through loop devices and overlays."""
    for _ in range(_MAX_STACKING):
        if mount is None or mount.device == device:
            break
        beneath = mount.upper or backing_file(mount.device)
        mount = mount_holding(beneath) if beneath else None
    return mount is not None and mount.device == device


def _start_keeper(directory: int) -> subprocess.Popen[bytes]:
    with ExitStack() as stack:
        descriptors = [directory]
        # With an old kernel, or a Python built for one, there is only the end of the pipe to go by.
        with suppress(OSError, AttributeError):
            descriptors.append(os.pidfd_open(os.getpid()))
            stack.callback(os.close, descriptors[-1])
        return subprocess.Popen(
            [sys.executable, "-I", "-S", "-B", freeze_keeper.__file__, *map(str, descriptors)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            pass_fds=descriptors,
            cwd="/",
            start_new_session=True,
        )
