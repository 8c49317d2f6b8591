"""Watching a host service, and other installs of vhs for it to run."""

import shutil
import time
from pathlib import Path

import vhs
from vhs.mount.service.client import Service

WAIT_SECONDS = 60


def eventually(condition):
    """Wait until a function returns something true, and return that."""
    deadline = time.monotonic() + WAIT_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)
    return result


def ask(verb, **fields):
    with Service() as service:
        return service.ask({"do": verb, **fields})


def server_after(*earlier):
    """Wait for a server that is none of the earlier ones, and return its process ID."""
    return eventually(lambda: (pid := ask("status")["pid"]) not in earlier and pid)


def install(folder, version, changes=None):
    """Copy the package under another version. `changes` maps its files to code to add to them.

    Return the settings with which the `cli` fixture runs that copy.
    """
    shutil.copytree(Path(vhs.__file__).parent, folder / "vhs")
    for name, code in {"__init__.py": f"__version__ = {version!r}", **(changes or {})}.items():
        with (folder / "vhs" / name).open("a") as file:
            file.write(f"\n{code}\n")
    return {"cwd": folder}
