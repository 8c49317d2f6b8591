"""The kernel's table of what this process can see mounted. Reading it never waits for a FUSE server."""

from __future__ import annotations

from typing import NamedTuple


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
    wanted = mount_id_of(file)
    return next((mount for mount in mount_table(wanted) if mount.mount_id == wanted), None)


def parse_line(line: bytes) -> MountedFileSystem:
    fields = line.split(b" ")
    root, point, source = map(_unescaped, (fields[3], fields[4], fields[-2]))
    options = dict(option.partition(b"=")[::2] for option in fields[-1].split(b","))
    upper = _unescaped(options[b"upperdir"]) if b"upperdir" in options else None
    return MountedFileSystem(fields[0], fields[2], root, point, source, options, upper)


def _unescaped(field: bytes) -> bytes:
    return field.decode("unicode_escape").encode("latin-1")
