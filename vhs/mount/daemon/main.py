"""The process that serves one FUSE mount until it is unmounted. `launch.py` starts it."""

from __future__ import annotations

import gc
import os
import sys
import time
from contextlib import suppress
from typing import NoReturn

from vhs import errors
from vhs.cache.folder import CacheFolder
from vhs.catalog.bootstrap import open_repo
from vhs.catalog.refs import Located
from vhs.catalog.roots import StoredRoot
from vhs.context import Host, Repo
from vhs.errors import VhsError
from vhs.format.snapshots import SnapshotRecord
from vhs.manifest.cursor import Cursor
from vhs.mount import system
from vhs.mount.daemon.launch import Access, DaemonConfig, receive, send
from vhs.mount.fuse import protocol
from vhs.mount.fuse.connection import Connection
from vhs.mount.state.folder import MountState
from vhs.mount.views.prefetch import ReadHistory, prefetch
from vhs.mount.views.snapshot_view import SnapshotView
from vhs.store import open_store

_STDIN, _STDOUT, _STDERR = 0, 1, 2
_RECENT_BYTES = 96 << 20
_LOCAL_THREADS, _REMOTE_THREADS = 4, 24
# The history is also stored this long after the start, since a host may vanish without unmounting.
_RESUME_SECONDS = 30.0
_MAX_LOG_BYTES = 1 << 20


def main() -> NoReturn:
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))
    if os.fork():
        os._exit(0)
    gc.set_threshold(100_000)
    try:
        access = Access(**receive(_STDIN))
        host = Host(CacheFolder(access.cache, access.cache_limit))
        host.frames.limit = _RECENT_BYTES
        repo, _ = open_repo(host, open_store(access.location), False, access.key)
        os.chdir("/")  # The config may be long in coming, and the caller's folder must not stay busy.
        daemon = _Daemon(repo, DaemonConfig(**receive(_STDIN)))
    except EOFError:  # The caller has ended, and never needed this one.
        os._exit(0)
    except VhsError as error:
        kind = next(kind.__name__ for kind in type(error).__mro__ if hasattr(errors, kind.__name__))
        send(_STDOUT, (kind, str(error)))
        os._exit(1)
    except OSError as error:
        send(_STDOUT, ("TargetError", f"the mount's daemon did not start: {error.strerror}"))
        os._exit(1)
    daemon.run()
    os._exit(0)


def _log(error: Exception) -> None:
    with suppress(OSError):
        if os.fstat(_STDERR).st_size < _MAX_LOG_BYTES:
            print(time.strftime("%Y-%m-%d %H:%M:%S"), f"{type(error).__name__}: {error}", file=sys.stderr)


class _Daemon:
    def __init__(self, repo: Repo, config: DaemonConfig) -> None:
        self._repo = repo
        self._config = config
        self._state = MountState(config.directory, config.folder)
        self._history = ReadHistory(repo, config.resumed_from)
        snapshot = SnapshotRecord.decode(config.identity, config.placement, repo.protection, "the snapshot")
        located = Located(snapshot=snapshot, holder=StoredRoot(key=config.holder))
        self._claim = self._state.claim_for_daemon()
        self._view = self._open_view(located)
        self._connection = self._mount()

    def _open_view(self, located: Located) -> SnapshotView:
        if self._config.images:
            from vhs.mount.blocks.held_blocks import HeldBlocks
            from vhs.mount.views.image_view import ImageView

            images = {number: HeldBlocks(self._state.image(number)) for number in self._config.images}
            view: SnapshotView = ImageView(self._repo, located, self._history, images)
        else:
            lower = self._config.directory if self._config.under_overlay else None
            view = SnapshotView(self._repo, located, self._history, lower)

        def begin(_: Cursor) -> None:
            if self._repo.store.remote:
                view.frames.in_background(lambda: prefetch(self._history.load(), view.nodes, view.frames))
            view.nodes.get(protocol.ROOT)

        view.nodes.reader.read(begin)  # A snapshot that cannot be read at all is refused now.
        return view

    def _mount(self) -> Connection:
        config = self._config
        # A user's private mount shows all of the snapshot, as a restore by that user would.
        enforce = config.allow_other or os.geteuid() == 0
        options = ["default_permissions"] * enforce + ["allow_other"] * config.allow_other
        device = system.mount_fuse(self._state.source, config.directory, options, not config.images)
        connection = Connection(device, self._view.handlers(), _log)
        self._view.drop_cached = connection.drop_cached
        features = protocol.POSIX_ACL * enforce | protocol.EXPORT_SUPPORT * config.under_overlay
        connection.start(_REMOTE_THREADS if self._repo.store.remote else _LOCAL_THREADS, features)
        return connection

    def run(self) -> None:
        with suppress(OSError):  # A mount can do without a log, as on a full disk.
            os.dup2(os.open(self._state.log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), _STDERR)
        try:
            send(_STDOUT, os.getpid())
        except BrokenPipeError:  # The caller was killed, and so has told nobody of this mount.
            if self._state.is_visible():
                system.unmount(self._config.directory, even_if_busy=True)
        for seconds in (_RESUME_SECONDS, None):
            self._connection.ended.wait(seconds)
            if self._config.may_write_to_store:
                self._history.store()
        with suppress(OSError, VhsError):
            self._view.finish()
        if not (self._config.images or self._config.under_overlay):
            self._release()

    def _release(self) -> None:
        """Release the mount after a plain `umount`. After `vhs unmount` its folder is gone."""
        from vhs.catalog.pins import unpin

        os.close(self._claim)  # Whoever holds the lock may be waiting for that.
        with suppress(VhsError, OSError), self._state.locked(lambda: None) as exists:
            if exists:
                if (record := self._state.read()) and record.pin:
                    unpin(self._repo, record.pin)
                self._state.remove()
