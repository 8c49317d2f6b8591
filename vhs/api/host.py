"""`host`. These calls are about the state folder, and touch no repository."""

from __future__ import annotations

import threading
from contextlib import AbstractContextManager, suppress

from vhs.api.base import RepositoryBase
from vhs.errors import VhsError
from vhs.format.paths import AnyPath
from vhs.results import Page
from vhs.results.host import Check, HostStatus
from vhs.runtime.job import Job

_POLL_SECONDS = 0.05


class HostMethods(RepositoryBase):
    def host_run(self, *, socket: AnyPath | None = None, cancel: threading.Event | None = None) -> None:
        """Run the host service until `host_stop`. To `cancel` stops its mounts, and keeps their writes.

        HTTP calls default to this repository, with this process's credentials. They can come to `socket` too.
        """
        import subprocess

        from vhs.mount.service import launch

        job = Job(cancel=cancel)
        with self._keeper(job, socket) as (command, files):
            keeper = subprocess.Popen(command, pass_fds=files, env=launch.environment())
        try:
            while keeper.returncode is None:
                job.check()
                with suppress(subprocess.TimeoutExpired):
                    keeper.wait(_POLL_SECONDS)
        finally:
            keeper.terminate()
            keeper.wait()
        if keeper.returncode:
            raise VhsError("the host service failed; host.log in the state folder has the cause")

    def _keeper(
        self, job: Job, socket: AnyPath | None
    ) -> AbstractContextManager[tuple[list[str], list[int]]]:
        from vhs.mount.service import control
        from vhs.mount.service.orders import Defaults

        defaults = Defaults.at(self.location, self._host).with_secrets(self._key, self._key_file)
        return control.foreground_keeper(job, defaults, socket)

    def host_status(self) -> HostStatus:
        """Describe the host service, or raise `NotFoundError` if none runs."""
        from vhs.mount.service import control

        return control.status(Job())

    def host_restart(self) -> HostStatus:
        """Hand all mounts to the vhs that this process has loaded. For them it is only a pause.

        If the new server does not start, the old one goes on.
        """
        from vhs.mount.service import control

        return control.restart(Job())

    def host_stop(self) -> HostStatus:
        """End the host service. While it has mounts, that raises `ConflictError`."""
        from vhs.mount.service import control

        return control.stop(Job())

    def host_check(self) -> Page[Check]:
        """Find out what this host can do for mounts, and the remedy for each thing that it cannot."""
        from vhs.mount.checks import check_host

        return Page(items=tuple(check_host()))
