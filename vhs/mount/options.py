"""The options of a mount, checked before anything is opened."""

from __future__ import annotations

import os

from vhs.arguments.durations import SECOND
from vhs.catalog.syntax import looks_like_id
from vhs.errors import UnsupportedError, UsageError
from vhs.value import Value

_LEAST_QUOTA = 1 << 20
_MOST_QUOTA = 8 << 40  # Which fits in one file on ext4.
_LEAST_PERIOD_NS = SECOND // 10


class MountOptions(Value):
    ref: str
    directory: str  # A real path.
    writable: bool
    allow_other: bool
    pin: bool
    quota: int | None
    exclusive: bool
    wait_ns: int
    create: bool
    save_every_ns: int | None
    suid: bool
    idmap: list[tuple[int, int, int]]
    outage_wait_ns: int | None
    read_only: list[str]  # The names of parts, sorted.

    @property
    def name(self) -> str | None:
        return None if looks_like_id(self.ref) else self.ref

    def checked(self) -> MountOptions:
        on_a_name = {
            "--exclusive": self.exclusive,
            "--create": self.create,
            "--save-every": self.save_every_ns is not None,
        }
        for flag in (
            flag for flag, given in (on_a_name | {"--quota": self.quota is not None}).items() if given
        ):
            if not self.writable:
                raise UsageError(f"{flag} is for a mount that is written to, so it needs --writable")
            if flag in on_a_name and not self.pin:
                raise UsageError(f"{flag} writes to the repository, so it cannot go with --no-pin")
        if self.create and not self.name:
            raise UsageError(f"--create makes a name, and {self.ref} would be read as a snapshot ID")
        if self.wait_ns and not self.exclusive:
            raise UsageError("--wait is for another writer's lease, so it needs --exclusive")
        if self.quota is not None and not _LEAST_QUOTA <= self.quota <= _MOST_QUOTA:
            raise UsageError(f"--quota must be from 1M to 8T, not {self.quota:,} bytes")
        if self.save_every_ns is not None and self.save_every_ns < _LEAST_PERIOD_NS:
            raise UsageError("--save-every must be at least 100ms")
        if self.suid and os.geteuid():
            raise UnsupportedError("only root may mount with --suid")
        return self
