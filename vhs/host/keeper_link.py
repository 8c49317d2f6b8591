"""The keeper, as a process that it has started sees it."""

from __future__ import annotations

import os
import socket

from vhs.errors import VhsError
from vhs.mount.service import launch
from vhs.mount.state.version import check_version
from vhs.runtime import messages


def join_keeper(folder: str) -> socket.socket:
    """Take up the service's state folder and its log, and return the channel to the keeper."""
    os.environ["VHS_STATE_DIR"] = folder
    launch.is_in_service = True
    messages.before_first_message = _log_to_keeper
    try:
        check_version()
    except VhsError as error:
        raise SystemExit(str(error)) from None
    channel = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # Or a child would keep the channel open after a kill.
    return channel


def _log_to_keeper() -> None:
    import logging

    logging.raiseExceptions = False  # The keeper may have gone.
    logging.getLogger("vhs").addHandler(logging.StreamHandler())
    logging.getLogger("vhs").setLevel(logging.INFO)
