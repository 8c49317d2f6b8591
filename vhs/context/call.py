"""One library call on one repository."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable

from vhs.context.repo import Repo
from vhs.runtime.job import Item, Job, OnProgress, Result


class Call(Job):
    """A job with its repository and host. What needs only one of the three asks for that one."""

    def __init__(
        self,
        repo: Repo,
        progress: OnProgress = None,
        cancel: threading.Event | None = None,
        detached: bool = False,
    ) -> None:
        super().__init__(progress, cancel, detached)
        self.repo = repo
        self.host = repo.host

    def on(self, repo: Repo) -> Call:
        """Give the same call on another repository, such as the destination of a copy."""
        other = Call(repo)
        other._cancels, other.caller = self._cancels, self.caller
        return other

    def detached(self) -> Call:
        """Give a call on this repository that nothing cancels, for steps that must not stop halfway."""
        return Call(self.repo, detached=True)

    def map_io(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """Make a request of the store for each item, in parallel. Not for threads of the I/O pool."""
        return self.map(self.repo.io, function, items)

    def map_reads(self, read: Callable[[Item], Result], items: Iterable[Item]) -> Iterable[Result]:
        """Make small reads: in parallel from a bucket, and in turn from a disk, where that is quicker."""
        return self.map_io(read, items) if self.repo.store.remote else map(read, items)

    def repeat_cpu(self, step: Callable[[], bool]) -> None:
        """Call `step` on all of the host's threads until it has returned False on each."""
        self.repeat(self.host.cpu, step)
