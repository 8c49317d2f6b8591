"""A mount as its name's drive: the lease, the empty first snapshot, and the ways out of a conflict."""

from __future__ import annotations

import os
import stat
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from vhs.arguments.durations import SECOND
from vhs.catalog import leases
from vhs.catalog.roots import key_of_name, read_root
from vhs.context import Call, Repo
from vhs.errors import ConflictError
from vhs.format.records import Record
from vhs.mount.state.folder import MountState
from vhs.mount.state.record import MountRecord
from vhs.runtime.messages import printable

if TYPE_CHECKING:
    from vhs.save.attempt import Attempt
    from vhs.save.producer import Content

LEASE_NS = 60 * SECOND  # So long does a name stay taken after its host has died.


def take_lease(call: Call, name: str, wait_ns: int, earlier: str | None = None, reuse: bool = False) -> str:
    """Give the token of a name's lease: an `earlier` one if that still holds, or that of a new lease.

    With `reuse`, a new lease has the earlier token, which the caller can so record beforehand.
    """
    if earlier:
        with suppress(ConflictError):
            return leases.renew(call.repo, name, bytes.fromhex(earlier), None).token
    chosen = bytes.fromhex(earlier) if earlier and reuse else None
    return leases.acquire(call, name, LEASE_NS, wait_ns, quiet=True, chosen=chosen).token


def release_lease(repo: Repo, name: str, token: str) -> None:
    with suppress(ConflictError):  # It is no longer ours to release.
        leases.release(repo, name, bytes.fromhex(token))


class _EmptyTree:
    def __init__(self, owner: tuple[int, int]) -> None:
        self._owner = owner

    def produce(self, attempt: Attempt) -> Content:
        from vhs.save.edits import Edits
        from vhs.save.producer import Content

        if attempt.named:
            raise ConflictError("another writer has made the name")
        edits = Edits(attempt)
        edits.put(Record(b"", stat.S_IFDIR | 0o755, *self._owner, *divmod(time.time_ns(), SECOND)))
        return Content(edits=edits)


def create_if_missing(call: Call, name: str, token: str | None, is_shifted: bool) -> None:
    """Start a missing name at an empty tree, which is root's if IDs are shifted, and else the caller's."""
    if read_root(call.repo, key_of_name(call.repo, name)).root.snapshot:
        return
    from vhs.save.options import SaveOptions
    from vhs.save.save import save

    options = SaveOptions.check(name=name, token=bytes.fromhex(token) if token else None)
    try:
        save(call, options, _EmptyTree((0, 0) if is_shifted else (os.geteuid(), os.getegid())))
    except ConflictError:
        if not read_root(call.repo, key_of_name(call.repo, name)).root.snapshot:
            raise


def ways_out(state: MountState, record: MountRecord) -> str:
    """Say what can be done about a mount whose save could not move its name."""
    where = printable(state.directory)
    return (
        f"{where} keeps its writes{', and its periodic saves pause' if record.save_every_ns else ''}: "
        f"take the name back with `vhs pack {where} --name {record.name} --if-current ID`, "
        f"where ID is the snapshot that {record.name} is at, or save under another name and unmount"
    )
