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
from vhs.mount.service.client import Service, drop
from vhs.mount.service.orders import Access, Drive, View
from vhs.mount.shared_images import SharedImage, warn_of_no_sharing
from vhs.mount.state.folder import MountState
from vhs.mount.state.record import MountRecord
from vhs.runtime.memory_file import memory_file

_HISTORY_SECONDS = 5.0


def drive_key(state: MountState) -> str:
    return f"drive-{state.name}"


def _history_key(state: MountState) -> str:
    return f"history-{state.name}"


def end_history(state: MountState) -> None:
    """Have the service store the prefetch list of a tree on a data layer, if it keeps one."""
    if state.has_server():
        drop(_history_key(state))
        state.await_server_exit(_HISTORY_SECONDS)


def _passed_through(view: View, device: int, shared: Sequence[SharedImage], was_asked: bool) -> View:
    """Give a view that shows some images from the data layer. If the kernel refuses, it serves them."""
    try:
        backing = [(image.node, handshake.register_backing(device, image.file)) for image in shared]
    except OSError as error:
        if was_asked:
            warn_of_no_sharing(f"this kernel does not pass FUSE files through ({error.strerror})")
        return view
    return view.replace(backing=backing, aliases=[(image.alias.hex(), image.key.hex()) for image in shared])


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
        shared: Sequence[SharedImage] = (),
    ) -> None:
        """Mount a view or a data layer on the directory of `state`, and have the service answer for it."""
        options, is_view = self._options, not (under_overlay and record.on_data_layer)
        allow_other = options.allow_other and not under_overlay
        # A user's private mount shows all of the snapshot, as a restore by that user would.
        enforce = is_view and (allow_other or os.geteuid() == 0)
        view = self._view(record, located, state).replace(
            under_overlay=under_overlay, images=list(images), role="view" if is_view else "data"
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
                features = protocol.POSIX_ACL * enforce | protocol.EXPORT_SUPPORT * (
                    under_overlay and is_view
                )
                handshake.agree(files["device"], features | protocol.PASSTHROUGH * bool(shared), not is_view)
                if images:
                    system.allow_dirty_pages(state.directory)
                view = _passed_through(view, files["device"], shared, bool(record.read_only))
                self._service.hold(f"view-{os.urandom(8).hex()}", self._access, files, view)
            except BaseException:
                opened.close()  # First, or the unmount could wait for an answer.
                with suppress(VhsError):
                    system.unmount(state.directory, even_if_busy=True)
                raise

    def _view(self, record: MountRecord, located: Located, state: MountState) -> View:
        options, snapshot = self._options, located.snapshot
        names = [key_of_name(self._repo, options.name)] if options.name else []
        return View(
            directory=state.directory,
            folder=state.folder,
            namespace=record.namespace,
            holder=located.holder.key,
            identity=snapshot.identity.hex(),
            placement=snapshot.placement().hex(),
            resumed_from=[*names, layout.snapshot_key(snapshot.id)],
            may_write_to_store=options.pin,
            under_overlay=False,
            images=[],
            idmap=record.idmap or [],
            outage_wait_ns=record.outage_wait_ns,
            salt=int.from_bytes(os.urandom(8)),
            wants_base=record.wants_base and not record.recovered,
            has_read_only=bool(record.read_only),
        )

    def start_history(self, state: MountState, record: MountRecord, located: Located) -> None:
        """Have the service use and keep the prefetch list of a tree that has no FUSE mount of its own."""
        if record.base and self._repo.store.remote:
            end_history(state)
            view = self._view(record, located, state).replace(role="history")
            with ExitStack() as opened:
                opened.callback(os.close, claim := state.claim_for_server())
                self._service.hold(_history_key(state), self._access, {"claim": claim}, view)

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
