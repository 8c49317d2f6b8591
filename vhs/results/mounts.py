"""What the calls about mounts and pins return."""

from __future__ import annotations

from vhs.value import Value


class Mount(Value):
    id: str  # Of the snapshot that was mounted.
    directory: str
    writable: bool
    pin: str | None
    pid: int  # Of the daemon, which forks of one snapshot share.
    recovered: bool = False  # Whether it holds the writes of an earlier mount.


class Pin(Value):
    """A root that keeps a snapshot alive for the mount on `directory` at `host`."""

    id: str
    snapshot: str
    host: str
    directory: str
    created_ns: int
