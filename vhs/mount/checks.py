"""What this host can do for mounts, and the remedy for each thing that it cannot."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress

from vhs.arguments.host_paths import state_folder
from vhs.errors import VhsError
from vhs.mount import system
from vhs.mount.overlay.kernel import try_overlay
from vhs.mount.state.version import check_version
from vhs.results.host import Check
from vhs.runtime.messages import printable

_IN_A_CONTAINER = "in a container, add --device /dev/fuse --cap-add SYS_ADMIN"
_REDIRECT_MAX = "/sys/module/overlay/parameters/redirect_max"
_LONGEST_PATH = 4096
_APPARMOR_LABELS = ("/proc/self/attr/apparmor/current", "/proc/self/attr/current")


def check_host() -> Iterator[Check]:
    """Try each thing where it can be tried, and otherwise go by what the kernel says of itself."""
    kernel = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
    folder = None
    try:
        check_version()
        os.makedirs(state_folder(), 0o700, exist_ok=True)
        folder = tempfile.mkdtemp(prefix=".check-", dir=state_folder())
    except (OSError, VhsError) as error:
        problem = f"cannot use {printable(state_folder())}: {getattr(error, 'strerror', error)}"
        yield _check(
            "state-folder",
            "any mount",
            problem,
            "free some space, or set VHS_STATE_DIR to a folder of your own",
        )
    else:
        yield _check("state-folder", "any mount", None, "")
    try:
        fuse = _fuse_problem(folder)
        yield _check("fuse", "any mount", fuse, f"load the fuse module and install fuse3; {_IN_A_CONTAINER}")
        yield _apparmor(fuse)
        yield _check(
            "kernel", "any mount", _too_old(kernel, (5, 1)), "upgrade the kernel, or use `vhs restore`"
        )
        remedy = (
            "upgrade the kernel; until then a kill of the server fails the requests that it was answering"
        )
        yield _check(
            "resend", "a kill that no reader notices", _too_old(kernel, (6, 9)), remedy, is_optional=True
        )
        remedy = (
            "run as root, load the overlay module, and set VHS_STATE_DIR to a folder on ext4, XFS or Btrfs"
        )
        yield _check("overlayfs", "writable trees", _overlay_problem(folder), remedy, is_optional=True)
        remedy = f"write {_LONGEST_PATH} to {_REDIRECT_MAX}, and set that option in /etc/modprobe.d"
        yield _check(
            "redirect_max", "renaming deep directories", _redirect_problem(), remedy, is_optional=True
        )
        remedy = (
            "run as root, install e2fsprogs, and load the loop module; in a container, pass loop devices in"
        )
        yield _check("quota", "--quota", _quota_problem(folder), remedy, is_optional=True)
    finally:
        if folder:
            shutil.rmtree(folder, ignore_errors=True)


def _check(name: str, needed_for: str, problem: str | None, remedy: str, is_optional: bool = False) -> Check:
    return Check(
        name=name,
        ok=not problem,
        required=not is_optional,
        needed_for=needed_for,
        problem=problem,
        remedy=remedy if problem else None,
    )


def _read(path: str) -> str:
    with suppress(OSError), open(path) as file:
        return file.read().strip("\0\n")
    return ""


def _too_old(kernel: tuple[int, ...], least: tuple[int, int]) -> str | None:
    return f"Linux {os.uname().release} is older than {least[0]}.{least[1]}" if kernel < least else None


def _fuse_problem(folder: str | None) -> str | None:
    try:
        with tempfile.TemporaryDirectory(dir=folder) as directory:
            os.close(system.mount_fuse("vhs-check", directory, [], read_only=True))
            system.unmount(directory, even_if_busy=True)
    except (OSError, VhsError) as error:
        return str(error).partition(";")[0]
    return None


def _apparmor(fuse_problem: str | None) -> Check:
    label = next(filter(None, map(_read, _APPARMOR_LABELS)), "")
    problem, remedy = None, ""
    if fuse_problem and label.endswith("(enforce)"):
        problem = (
            f"the AppArmor profile {label.rpartition(' ')[0]} confines this process, and may deny mounts"
        )
        remedy = "allow mount in that profile; in a container, add --security-opt apparmor=unconfined"
    elif fuse_problem and label and os.geteuid() and os.path.exists("/etc/apparmor.d/fusermount3"):
        problem = "an AppArmor profile lets fusermount3 mount only in a few folders, such as /mnt and /tmp"
        remedy = "mount there, or allow your folder in /etc/apparmor.d/local/fusermount3"
    return _check("apparmor", "any mount", problem, remedy)


def _overlay_problem(folder: str | None) -> str | None:
    try:
        if folder:
            return try_overlay(folder)
    except (OSError, VhsError) as error:
        return f"cannot mount an overlay: {getattr(error, 'strerror', error)}"
    return "there is no state folder to try it in"


def _redirect_problem() -> str | None:
    if (limit := _read(_REDIRECT_MAX)).isdigit() and int(limit) < _LONGEST_PATH:
        return f"moving a directory whose path has over {limit} bytes to another one fails with EXDEV"
    return None


def _quota_problem(folder: str | None) -> str | None:
    from vhs.mount.state import quota

    if not folder:
        return "there is no state folder to try it in"
    try:
        quota.create(folder, 1 << 20)
    except (OSError, VhsError) as error:
        return str(error).partition(";")[0]
    finally:
        quota.detach(folder)
    return None
