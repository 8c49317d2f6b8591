"""The program that makes one periodic save of a drive. Its orders are its standard input."""

from __future__ import annotations

import logging
import os

from vhs.cache.folder import CacheFolder
from vhs.context import Host
from vhs.errors import AccessDeniedError, SourceError, VhsError
from vhs.host.drives import BUSY_STATUS, DENIED_STATUS
from vhs.mount import system
from vhs.mount.drive import save_to_name
from vhs.mount.service.orders import Orders
from vhs.mount.state.folder import MountState
from vhs.repository import Repository
from vhs.runtime.messages import printable, warn

_NICENESS = 5


def _give_way() -> None:
    """End rather than wait for another save of the mount, since other drives wait for this one's turn."""
    raise SystemExit(BUSY_STATUS)


def main(_: str) -> None:
    orders = Orders.from_file(0)
    assert orders.drive
    access, state = orders.access, MountState(orders.drive.directory, orders.drive.folder)
    logging.raiseExceptions = False  # The server, whose output this shares, may have been replaced.
    logging.basicConfig(format=f"{printable(state.directory).replace('%', '%%')}: %(message)s")
    try:
        system.enter_mount_namespace(orders.drive.namespace)
        os.nice(_NICENESS)
        host = Host(CacheFolder(access.cache, access.cache_limit))
        key = bytes.fromhex(access.key) if access.key else None
        with state.locked(_give_way) as exists:
            # After a conflict it is for the user to say what becomes of the name.
            if exists and (record := state.read()) and not record.conflict:
                if not state.is_visible():
                    raise SourceError("the mount is no longer on its directory, or something is over it")
                with Repository._unopened(access.location, False, host, key or False) as repository:
                    save_to_name(repository._call, state, record)
    except (VhsError, OSError) as error:
        warn(f"the periodic save failed: {error}")
        raise SystemExit(DENIED_STATUS if isinstance(error, AccessDeniedError) else 1) from None
