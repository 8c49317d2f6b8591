"""What this process can see mounted. Asking never waits for a FUSE server.

The kernel's table takes long to read on a host with many mounts, so it is read for one mount only where the
kernel cannot answer for that alone.
"""

from contextlib import suppress
from typing import NamedTuple

from vhs import _core

_FLAGS = {b"sync": 16, b"dirsync": 128, b"lazytime": 1 << 25}  # The table shows them among the options.
_READ_ONLY = 1


class MountedFileSystem(NamedTuple):
    mount_id: bytes
    device: bytes  # As major:minor. Every mount of one file system has the same.
    root: bytes  # The part of the file system that shows.
    point: bytes
    source: bytes
    options: dict[bytes, bytes]  # Of the file system, rather than of this mount of it.
    upper: bytes | None  # The upper directory of an overlay.


def read_whole(path: bytes) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.readall()


def boot_id() -> bytes:
    return read_whole(b"/proc/sys/kernel/random/boot_id")


def mount_table(mentioning: bytes = b"") -> list[MountedFileSystem]:
    """List the mounts, the visible one of each point last, or only those whose line has some text."""
    for special in b"\\ \t\n":
        mentioning = mentioning.replace(bytes([special]), b"\\%03o" % special)
    lines = read_whole(b"/proc/self/mountinfo").split(b"\n")
    return [parse_line(line) for line in lines if line and mentioning in line]


def mount_id_of(file: int) -> bytes:
    return read_whole(b"/proc/self/fdinfo/%d" % file).partition(b"mnt_id:")[2].split()[0]


def mount_of(file: int) -> MountedFileSystem | None:
    """Find the mount that an open file lies on. In a chroot it may have no line."""
    with suppress(OSError):
        if mount := _described(_core.unique_mount_id(file)):
            return mount
    wanted = mount_id_of(file)
    return next((mount for mount in mount_table(wanted) if mount.mount_id == wanted), None)


def mounts_at(point: bytes) -> list[MountedFileSystem]:
    """List the mounts on a real path, hidden ones too, and the visible one last. This reads the table."""
    return [mount for mount in mount_table(point) if mount.point == point]


def visible_mount(point: bytes) -> MountedFileSystem | None:
    """Find the mount that shows on a real path, if that is a mount point."""
    if mount := _described(_core.unique_mount_id_at(point)):
        return mount if mount.point == point else None
    return next(reversed(mounts_at(point)), None)


def mounts_below(point: bytes) -> list[MountedFileSystem]:
    """List the mounts inside the one that shows on a real path."""
    top, mounts = point + b"/", None
    if (own := _described(unique_id := _core.unique_mount_id_at(point))) and own.point == point:
        others = _core.list_mounts(unique_id)
        mounts = None if others is None else list(map(_described, others))
    if mounts is None or None in mounts:
        mounts = [*mount_table(top)]
    return [mount for mount in mounts if mount and mount.point.startswith(top)]


def _described(unique_id: int) -> MountedFileSystem | None:
    if not (status := unique_id and _core.stat_mount(unique_id)):
        return None
    short_id, major, minor, flags, root, point, source, own = status
    general = [b"ro" if flags & _READ_ONLY else b"rw", *(name for name in _FLAGS if flags & _FLAGS[name])]
    options = b",".join(filter(None, [*general, own]))
    return _mount(b"%d" % short_id, b"%d:%d" % (major, minor), root, point, source, options)


def parse_line(line: bytes) -> MountedFileSystem:
    fields = line.split(b" ")
    root, point, source = map(_unescaped, (fields[3], fields[4], fields[-2]))
    return _mount(fields[0], fields[2], root, point, source, fields[-1])


def _mount(
    mount_id: bytes, device: bytes, root: bytes, point: bytes, source: bytes, listed: bytes
) -> MountedFileSystem:
    options = dict(option.partition(b"=")[::2] for option in listed.split(b","))
    upper = _unescaped(options[b"upperdir"]) if b"upperdir" in options else None
    return MountedFileSystem(mount_id, device, root, point, source, options, upper)


def _unescaped(field: bytes) -> bytes:
    return field.decode("unicode_escape").encode("latin-1")
