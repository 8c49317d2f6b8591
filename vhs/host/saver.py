"""The program that makes one periodic save of a drive. Its orders are its standard input."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from vhs.cache.folder import CacheFolder
from vhs.context import Host
from vhs.errors import AccessDeniedError, SourceError, VhsError
from vhs.host.drives import BUSY_STATUS, DENIED_STATUS
from vhs.mount import system
from vhs.mount.listing import present_path
from vhs.mount.name_save import save_to_name
from vhs.mount.service.orders import Access, Orders
from vhs.mount.state.folder import MountState
from vhs.mount.state.record import MountRecord
from vhs.repository import Repository
from vhs.runtime import counters
from vhs.runtime.messages import printable, warn
from vhs.store.environment import with_settings

_NICENESS = 5
_ERROR_CHARACTERS = 500


def _give_way() -> None:
    """End rather than wait for another save of the mount, since other drives wait for this one's turn."""
    raise SystemExit(BUSY_STATUS)


def main(_: str) -> None:
    orders = Orders.from_file(0)
    assert orders.drive
    state = MountState(orders.drive.directory, orders.drive.folder)
    logging.raiseExceptions = False  # The server, whose output this shares, may have been replaced.
    logging.basicConfig(format=f"{printable(state.directory).replace('%', '%%')}: %(message)s")
    # Only now, since `/proc` shows the environment that a process began with.
    environment = with_settings(os.environ, orders.access.environment)
    os.environ.clear()
    os.environ.update(environment)
    os.umask(orders.umask)
    if orders.counters is not None:
        counters.share(orders.counters)
    try:
        system.enter_mount_namespace(orders.drive.namespace)
        os.nice(_NICENESS)
        with state.locked(_give_way) as exists:
            # After a conflict it is for the user to say what becomes of the name.
            if exists and (record := state.read()) and not record.conflict:
                with _outcome_recorded(state):
                    _save(orders.access, MountState(present_path(state, record), state.folder), record)
    except (VhsError, OSError) as error:
        warn(f"the periodic save failed: {error}")
        raise SystemExit(DENIED_STATUS if isinstance(error, AccessDeniedError) else 1) from None


def _save(access: Access, state: MountState, record: MountRecord) -> None:
    if not state.is_visible():
        raise SourceError("the mount is no longer on its directory, or something is over it")
    host = Host(CacheFolder(access.cache, access.cache_limit))
    key = bytes.fromhex(access.key) if access.key else None
    with Repository._unopened(access.location, False, host, key or False) as repository:
        save_to_name(repository._call, state, record)


@contextmanager
def _outcome_recorded(state: MountState) -> Iterator[None]:
    """Note in a locked mount's record why the block failed, if it did, for `vhs mounts` to show."""
    cause = None
    try:
        yield
    except (VhsError, OSError) as error:
        cause = str(error)[:_ERROR_CHARACTERS]
        raise
    finally:
        with suppress(OSError):
            if (record := state.read()) and not record.conflict and record.save_error != cause:
                state.write(record.replace(save_error=cause))
