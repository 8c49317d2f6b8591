"""`mount`, `unmount` and pins."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from vhs.api.base import Ref, RepositoryBase, ref_text
from vhs.arguments.host_paths import host_path
from vhs.catalog.bootstrap import open_repo
from vhs.context import Repo
from vhs.errors import UsageError
from vhs.format.paths import AnyPath
from vhs.results import Page
from vhs.results.mounts import Mount, Pin
from vhs.runtime.job import Job
from vhs.runtime.messages import printable
from vhs.store import open_store

if TYPE_CHECKING:
    from vhs.mount.daemon.standby import Standby


def _real_path(directory: AnyPath) -> str:
    path = host_path(directory)
    if not path or "\0" in path:
        raise UsageError(f"'{printable(path)}' is not a path")
    return os.path.realpath(path)


class MountMethods(RepositoryBase):
    _daemons: Standby | None = None

    def mount(
        self,
        ref: Ref,
        directory: AnyPath,
        *,
        writable: bool = False,
        allow_other: bool = False,
        pin: bool = True,
        cancel: threading.Event | None = None,
    ) -> Mount:
        """Show a snapshot at `directory`, which must be missing or empty, fetching only what is read.

        It returns once the mount is usable. A daemon serves it until `unmount`, even after this process
        has ended. With `writable`, `pack(directory)` saves what was written; and writes that an earlier
        mount of `directory` left unsaved are found again.
        """
        text, path = ref_text(ref), _real_path(directory)
        with self._standby().lend() as launch, self._call(cancel=cancel) as call:
            if pin:
                call.repo.store.expect_writes()
            from vhs.mount import session  # While the daemon starts.

            options = session.MountOptions(
                ref=text, directory=path, writable=writable, allow_other=allow_other, pin=pin
            )
            return session.MountSession(call, options, launch, self._reopen).run()

    def unmount(self, directory: AnyPath, *, discard: bool = False) -> Mount:
        """Take a mount away, with its pin. Unsaved writes raise `ConflictError`, unless `discard` is set."""
        from vhs.mount.unmount import unmount

        return unmount(Job(), _real_path(directory), discard, self._reopen)

    def pin_list(self) -> Page[Pin]:
        """The pins of all hosts' mounts, newest first."""
        from vhs.catalog.pins import list_pins

        with self._call() as call:
            return Page(items=tuple(list_pins(call.repo)))

    def pin_delete(self, pin: Pin | str) -> Pin:
        """Remove a pin that a lost host has left, by its ID or a unique prefix of that."""
        from vhs.catalog.pins import delete_pin

        with self._call() as call:
            return delete_pin(call.repo, pin.id if isinstance(pin, Pin) else pin)

    def close(self) -> None:
        super().close()
        if self._daemons:
            self._daemons.close()

    def _standby(self) -> Standby:
        from vhs.mount.daemon.launch import Access
        from vhs.mount.daemon.standby import Standby

        cache = self._host.cache
        access = Access(location=self.location, cache=cache.location, cache_limit=cache.limit, key=self._key)
        with self._state:
            self._daemons = self._daemons or Standby(access)
            return self._daemons

    @contextmanager
    def _reopen(self, location: str) -> Iterator[Repo]:
        """Open the repository that a mount names, which may not be this one."""
        if location == self.location:
            with self._call() as call:
                yield call.repo
        else:
            with closing(open_repo(self._host, open_store(location), False, self._key)[0]) as repo:
                yield repo
