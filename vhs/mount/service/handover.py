"""A new mount's way to the service. The caller mounts, so the mount appears in the caller's namespace."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import ExitStack, suppress

from vhs.catalog.refs import Located
from vhs.catalog.roots import key_of_name
from vhs.context import Repo
from vhs.errors import VhsError
from vhs.format import layout
from vhs.mount import system
from vhs.mount.fuse import handshake, protocol
from vhs.mount.options import MountOptions
from vhs.mount.service.client import Service
from vhs.mount.service.orders import Access, Drive, View
from vhs.mount.state.folder import MountState
from vhs.mount.state.record import MountRecord
from vhs.runtime.memory_file import memory_file


def drive_key(state: MountState) -> str:
    return f"drive-{os.path.basename(state.folder)}"


class Handover:
    """The requests that one call of `mount` makes of the service."""

    def __init__(self, service: Service, repo: Repo, key: bytes | None, options: MountOptions) -> None:
        self._service, self._repo, self._options = service, repo, options
        self._access = Access.to(repo, key)

    def offer(self) -> int:
        """Bring the caller's credentials, and return the server's process ID."""
        return self._service.offer(self._access)

    def serve(
        self,
        record: MountRecord,
        located: Located,
        state: MountState,
        images: Sequence[int] = (),
        under_overlay: bool = False,
    ) -> None:
        """Mount a snapshot through FUSE on the directory of `state`, and have the service answer for it."""
        options, snapshot = self._options, located.snapshot
        allow_other = options.allow_other and not under_overlay
        # A user's private mount shows all of the snapshot, as a restore by that user would.
        enforce = allow_other or os.geteuid() == 0
        names = [key_of_name(self._repo, options.name)] if options.name else []
        view = View(
            directory=state.directory,
            folder=state.folder,
            namespace=record.namespace,
            holder=located.holder.key,
            identity=snapshot.identity.hex(),
            placement=snapshot.placement().hex(),
            resumed_from=[*names, layout.snapshot_key(snapshot.id)],
            may_write_to_store=options.pin,
            under_overlay=under_overlay,
            images=list(images),
            idmap=record.idmap or [],
            outage_wait_ns=record.outage_wait_ns,
        )
        files: dict[str, int] = {}
        with ExitStack() as opened:

            def add(name: str, file: int) -> None:
                files[name] = file
                opened.callback(os.close, file)

            add("claim", state.claim_for_server())
            if images:
                add("data", os.open(state.data, os.O_PATH | os.O_DIRECTORY))
            for number in images:
                add(f"held-{number}", memory_file("vhs-held"))
            flags = ["default_permissions"] * enforce + ["allow_other"] * allow_other
            suid = options.suid and not under_overlay
            add("device", system.mount_fuse(state.source, state.directory, flags, not images, suid))
            try:
                features = protocol.POSIX_ACL * enforce | protocol.EXPORT_SUPPORT * under_overlay
                handshake.agree(files["device"], features)
                self._service.hold(f"view-{os.urandom(8).hex()}", self._access, files, view)
            except BaseException:
                opened.close()  # First, or the unmount could wait for an answer.
                with suppress(VhsError):
                    system.unmount(state.directory, even_if_busy=True)
                raise

    def start_drive(self, state: MountState, record: MountRecord) -> None:
        """Have the service renew a mount's lease and make its periodic saves, if it has either."""
        if not (record.name and (record.lease or record.save_every_ns)):
            return
        drive = Drive(
            directory=state.directory,
            folder=state.folder,
            namespace=record.namespace,
            name=record.name,
            token=record.lease,
            save_every_ns=record.save_every_ns,
        )
        self._service.hold(drive_key(state), self._access, {}, drive)
