"""`mount`, `unmount` and pins."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

from vhs.api.base import Ref, RepositoryBase, ref_text
from vhs.arguments.checks import IdMap, one_or_many, parse_idmap, parse_size
from vhs.arguments.durations import Duration, parse_duration
from vhs.arguments.host_paths import host_path
from vhs.context import Call
from vhs.errors import UsageError
from vhs.format.paths import AnyPath
from vhs.results import Page
from vhs.results.mounts import Mount, MountStatus, Pin
from vhs.runtime.job import Job
from vhs.runtime.messages import printable


def _real_path(directory: AnyPath) -> str:
    path = host_path(directory)
    if not path or "\0" in path:
        raise UsageError(f"'{printable(path)}' is not a path")
    return os.path.realpath(path)


class MountMethods(RepositoryBase):
    def mount(
        self,
        ref: Ref,
        directory: AnyPath,
        *,
        writable: bool = False,
        allow_other: bool = False,
        pin: bool = True,
        quota: int | str | None = None,
        exclusive: bool = False,
        wait: Duration = 0,
        create: bool = False,
        save_every: Duration | None = None,
        suid: bool = False,
        idmap: str | IdMap | None = None,
        outage_wait: Duration | None = None,
        read_only: str | Iterable[str] | None = None,
        cancel: threading.Event | None = None,
    ) -> Mount:
        """Show a snapshot at `directory`, which must be missing or empty, fetching only what is read.

        It returns once the mount is usable. The host service serves it until `unmount`, even after this
        process has ended. With `writable`, `pack(directory)` saves what was written, up to `quota` bytes;
        and writes that an earlier mount of `directory` left unsaved are found again.

        `exclusive` holds the name's lease until `unmount`, after waiting up to `wait` for another's to end.
        `create` starts a missing name as an empty tree. `save_every` saves any changes to the name.
        A read waits `outage_wait` for an unreachable store: by default 10 minutes, for images only.
        The `read_only` parts of a writable mount are in pages that all mounts of the same bytes share.
        """
        from vhs.mount.options import MountOptions
        from vhs.mount.service.client import Service
        from vhs.mount.service.orders import Defaults

        options = MountOptions(
            ref=ref_text(ref),
            directory=_real_path(directory),
            writable=writable,
            allow_other=allow_other,
            pin=pin,
            quota=None if quota is None else parse_size(quota, "--quota"),
            exclusive=exclusive,
            wait_ns=parse_duration(wait, "--wait"),
            create=create,
            save_every_ns=None if save_every is None else parse_duration(save_every, "--save-every"),
            suid=suid,
            idmap=parse_idmap(idmap),
            outage_wait_ns=None if outage_wait is None else parse_duration(outage_wait, "--outage-wait"),
            read_only=sorted(set(map(os.fsdecode, one_or_many(read_only)))),
        ).checked()
        start = Defaults.at(self.location, self._host)
        with Service(Job(cancel=cancel).check, start) as service, self._call(cancel=cancel) as call:
            if pin:
                call.repo.store.expect_writes()
            from vhs.mount.service.handover import Handover  # While the service starts.
            from vhs.mount.session import MountSession

            return MountSession(
                call, options, Handover(service, call.repo, self._key, options), self._reopen
            ).run()

    def unmount(self, directory: AnyPath, *, discard: bool = False, save: bool = False) -> Mount:
        """Take a mount away, with its pin and its lease. Unsaved writes raise `ConflictError`.

        `discard` drops them. `save` first saves them to the name that was mounted; if another writer has
        moved that, `ConflictError` has the ID of the kept snapshot, and the mount stays.
        """
        from vhs.mount.unmount import unmount

        if save and discard:
            raise UsageError("give either --save or --discard, not both")
        return unmount(Job(), _real_path(directory), discard, save, self._reopen)

    def mounts(self, *, cancel: threading.Event | None = None) -> Page[MountStatus]:
        """List this host's mounts by directory, those of other repositories and stopped ones too."""
        from vhs.mount.listing import list_mounts

        return Page(items=tuple(list_mounts(Job(cancel=cancel), self._reopen)))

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

    @contextmanager
    def _reopen(self, location: str) -> Iterator[Call]:
        """Begin a call on the repository that a mount names, which may not be this one."""
        with ExitStack() as stack:
            owner: RepositoryBase = self
            if location != self.location:
                owner = stack.enter_context(self._unopened(location, False, self._host, self._key or False))
            yield stack.enter_context(owner._call())
