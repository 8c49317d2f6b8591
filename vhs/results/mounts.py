"""What the calls about mounts and pins return."""

from __future__ import annotations

from typing import Literal

from vhs.value import Value


class Mount(Value):
    id: str  # Of the snapshot that was mounted.
    directory: str
    writable: bool
    pin: str | None
    pid: int  # Of the host service's server, when it was mounted.
    recovered: bool = False  # Whether it holds the writes of an earlier mount.
    saved: str | None = None  # The snapshot that it was last saved as.


class MountStatus(Value):
    """One of this host's mounts. After a `conflict` it runs, but its name is not saved to."""

    directory: str
    name: str | None  # The one that was mounted.
    id: str
    repository: str
    writable: bool
    backend: str
    state: Literal["running", "conflict", "stopped"]
    unsaved: bool
    bytes_used: int  # By its writes, on this host.
    bytes_unsaved: int  # In the files, or the blocks of images, that have changed since its last save.
    quota: int | None
    save_error: str | None  # Why its last periodic save failed.


class Pin(Value):
    """A root that keeps a snapshot alive for the mount on `directory` at `host`."""

    id: str
    snapshot: str
    host: str
    directory: str
    created_ns: int
