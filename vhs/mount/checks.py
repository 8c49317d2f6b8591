"""What this host can do for mounts, and the remedy for each thing that it cannot."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress

from vhs.arguments.host_paths import state_folder
from vhs.errors import VhsError
from vhs.mount import system
from vhs.mount.overlay.kernel import try_erofs, try_overlay
from vhs.mount.shared_images import sharing_problem
from vhs.mount.state import quota
from vhs.mount.state.version import check_version
from vhs.results.host import Check
from vhs.runtime.messages import printable

_REDIRECT_MAX = "/sys/module/overlay/parameters/redirect_max"
_LONGEST_PATH = 4096
_APPARMOR_LABELS = ("/proc/self/attr/apparmor/current", "/proc/self/attr/current")
_HELPER_PROFILE = "/etc/apparmor.d/fusermount3"
_DISABLED_HELPER_PROFILE = "/etc/apparmor.d/disable/fusermount3"
_NO_FOLDER = "there is no state folder to try it in"

_REMEDIES = {
    "state-folder": "free some space, or set VHS_STATE_DIR to a folder of your own",
    "fuse": (
        "load the fuse module and install fuse3; in a container, add --device /dev/fuse --cap-add SYS_ADMIN"
    ),
    "kernel": "upgrade the kernel, or use `vhs restore`",
    "resend": "upgrade the kernel; until then a kill of the server fails the requests that it was answering",
    "overlayfs": (
        "run as root with CAP_SYS_ADMIN, load the overlay module, and set VHS_STATE_DIR to a folder on ext4, "
        "XFS or Btrfs"
    ),
    "erofs": "run as root on Linux 6.7 or later, and load the erofs module, and before 6.12 the loop module",
    "passthrough": "upgrade the kernel, and run as root; until then each fork has its own copy",
    "redirect_max": (
        f"write {_LONGEST_PATH} to {_REDIRECT_MAX}; to keep that, boot with "
        f"overlay.redirect_max={_LONGEST_PATH}"
    ),
    "quota": (
        "run as root on Linux 5.8 or later, install e2fsprogs, and load the loop module; in a container, "
        "pass /dev/loop-control and the loop devices in"
    ),
}


def check_host() -> Iterator[Check]:
    """Try each thing where it can be tried, and otherwise go by what the kernel says of itself."""
    folder, problem = _make_scratch_folder()
    try:
        yield _check("state-folder", "any mount", problem)
        yield _check("fuse", "any mount", fuse := _fuse_problem(folder))
        yield _apparmor(can_mount=not fuse)
        yield _check("kernel", "any mount", system.kernel_older_than(5, 1))
        yield _check(
            "resend", "a kill that no reader notices", system.kernel_older_than(6, 9), is_optional=True
        )
        yield _check("overlayfs", "writable trees", _overlay_problem(folder), is_optional=True)
        erofs = try_erofs(f"{folder}/erofs") if folder else _NO_FOLDER
        yield _check("erofs", "trees at the speed of a disk", erofs, is_optional=True)
        yield _check(
            "passthrough", "one copy of the memory that forks share", sharing_problem(), is_optional=True
        )
        yield _check("redirect_max", "moving and linking deep paths", _redirect_problem(), is_optional=True)
        yield _check("quota", "--quota", _quota_problem(folder), is_optional=True)
    finally:
        if folder:
            shutil.rmtree(folder, ignore_errors=True)


def _make_scratch_folder() -> tuple[str | None, str | None]:
    """Make a folder in the state folder, or where that would be made. Give it, or else the problem."""
    parent = state_folder()
    try:
        check_version()
        while not system.status_of(parent):
            parent = os.path.dirname(parent)
        return tempfile.mkdtemp(prefix=".vhs-check-", dir=parent), None
    except OSError as error:
        return None, f"cannot use {printable(state_folder())}: {error.strerror}"
    except VhsError as error:
        return None, str(error)


def _check(
    name: str, needed_for: str, problem: str | None, remedy: str | None = None, is_optional: bool = False
) -> Check:
    return Check(
        name=name,
        ok=not problem,
        required=not is_optional,
        needed_for=needed_for,
        problem=problem,
        remedy=(remedy or _REMEDIES[name]) if problem else None,
    )


def _read(path: str) -> str:
    with suppress(OSError), open(path, errors="replace") as file:
        return file.read().strip("\0\n")
    return ""


def _cause(error: OSError | VhsError) -> str:
    """Give an error's message without its advice, since a check has its own."""
    return str(error.strerror) if isinstance(error, OSError) else str(error).rsplit("; ", 1)[0]


def _fuse_problem(folder: str | None) -> str | None:
    try:
        with tempfile.TemporaryDirectory(dir=folder) as directory:
            os.close(system.mount_fuse("vhs-check", directory, [], read_only=True))
            system.unmount(directory, even_if_busy=True)
    except (OSError, VhsError) as error:
        return _cause(error)
    return None


def _apparmor(can_mount: bool) -> Check:
    """Find a profile that may be why a mount failed, or that lets one succeed only in some folders."""
    label = next(filter(None, map(_read, _APPARMOR_LABELS)), "")
    if not can_mount and label.endswith(" (enforce)"):
        return _check(
            "apparmor",
            "any mount",
            f"the AppArmor profile {label.rpartition(' ')[0]} confines this process, and may deny mounts",
            "allow mount in that profile; in a container, add --security-opt apparmor=unconfined",
        )
    confines_helper = os.path.exists(_HELPER_PROFILE) and not os.path.lexists(_DISABLED_HELPER_PROFILE)
    if label and confines_helper and os.geteuid():
        return _check(
            "apparmor",
            "mounts in any folder" if can_mount else "any mount",
            "an AppArmor profile lets fusermount3 mount only below a few folders, such as $HOME and /mnt",
            "mount there, or allow your folder in /etc/apparmor.d/local/fusermount3",
            is_optional=can_mount,
        )
    return _check("apparmor", "any mount", None)


def _overlay_problem(folder: str | None) -> str | None:
    try:
        return try_overlay(folder) if folder else _NO_FOLDER
    except (OSError, VhsError) as error:
        return f"cannot mount an overlay: {_cause(error)}"


def _redirect_problem() -> str | None:
    if (limit := _read(_REDIRECT_MAX)).isdigit() and int(limit) < _LONGEST_PATH:
        return f"moving or linking an entry whose path has over {limit} bytes can fail with EXDEV"
    return None


def _quota_problem(folder: str | None) -> str | None:
    if not folder:
        return _NO_FOLDER
    try:
        quota.create(folder, 1 << 20)
    except (OSError, VhsError) as error:
        return _cause(error)
    finally:
        quota.detach(folder)
    return None
