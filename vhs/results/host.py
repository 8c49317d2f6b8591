"""What the calls about the host service return."""

from __future__ import annotations

from vhs.value import Value


class HostStatus(Value):
    pid: int | None  # Of the server, as in a `Mount`. None while one is being replaced.
    keeper_pid: int
    gateway_pid: int | None  # Of the process that answers HTTP, which the first request starts.
    version: str | None  # Of the server's code.
    socket: str
    mounts: int  # Those that it serves.
    restarts: int  # How often the server has been replaced.


class Check(Value):
    """One thing that mounts need of a host."""

    name: str
    ok: bool
    required: bool  # Whether every mount needs it.
    needed_for: str
    problem: str | None
    remedy: str | None
