"""What the host service and the kernel still hold of a scene's mounts."""

import os
import time
from contextlib import suppress
from pathlib import Path

import vhs
from vhs.mount.service.client import Service
from vhs.mount.service.orders import Orders

_PATIENCE_SECONDS = 20


def soon(condition):
    """Say whether a condition comes to hold."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not (holds := condition()) and time.monotonic() < deadline:
        time.sleep(0.002)
    return holds


def mounts_held():
    """List the views and drives in the keeper, each of which keeps the service from ending."""
    try:
        with Service() as service:
            keeper = service.ask({"do": "status"})["keeper_pid"]
            paths = list(Path(f"/proc/{keeper}/fd").iterdir())
    except vhs.NotFoundError:
        return []
    held = []
    for path in paths:
        with suppress(FileNotFoundError):
            if "vhs-orders" in os.readlink(path):
                with open(path, "rb") as file:
                    held.append(Orders.from_file(file.fileno()))
    return [orders for orders in held if orders.view or orders.drive]


def drives_held():
    return [orders.drive for orders in mounts_held() if orders.drive]


def loop_devices_under(folder, name=""):
    found = []
    for path in Path("/sys/block").glob("loop*/loop/backing_file"):
        with suppress(OSError):  # Another test's has just gone.
            if (backing := path.read_text()).startswith(f"{folder}/") and name in backing:
                found.append(path.parts[3])
    return found
