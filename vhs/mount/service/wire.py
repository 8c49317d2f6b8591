"""Messages between callers, the keeper and the server: JSON objects, with descriptors beside them.

A keeper goes on running through upgrades, so later releases may only add fields. See docs/architecture.md.
"""

from __future__ import annotations

import json
import os
import socket
import struct
from collections.abc import Sequence
from typing import Any

Message = dict[str, Any]

SOCKET = "host.sock"
MAX_MESSAGE = 64 << 10
_MAX_DESCRIPTORS = 253  # Linux's limit.


class TooManyFilesError(ValueError):
    """A message came, but there was no room for its descriptors."""

    def __init__(self, message: Message) -> None:
        super().__init__("it has too many open files; raise its limit (LimitNOFILE)")
        self.message = message


def send(channel: socket.socket, message: Message, files: Sequence[int] = ()) -> None:
    """Send one line, which is small enough to arrive whole."""
    line = json.dumps(message).encode() + b"\n"
    rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack(f"{len(files)}i", *files))] if files else []
    if len(line) > MAX_MESSAGE or channel.sendmsg([line], rights, socket.MSG_NOSIGNAL) < len(line):
        raise ValueError("the message is too long")


def receive(channel: socket.socket) -> tuple[Message, list[int]]:
    """Return a message, and descriptors that are then the caller's. Raise `EOFError` if the peer has gone.

    A caller waits for each reply, and a server's channel keeps messages apart. Garbage is a `ValueError`.
    """
    room = socket.CMSG_SPACE(4 * _MAX_DESCRIPTORS)
    try:
        line, controls, flags, _ = channel.recvmsg(MAX_MESSAGE, room, socket.MSG_CMSG_CLOEXEC)
    except ConnectionResetError:
        raise EOFError from None
    files = [file for _, _, data in controls for file in memoryview(data).cast("i")]
    try:
        if not line:
            raise EOFError
        if flags & socket.MSG_CTRUNC:
            raise TooManyFilesError(parse(line))
        return parse(line), files
    except BaseException:
        close_all(files)
        raise


def parse(line: bytes) -> Message:
    try:
        message = json.loads(line)
    except RecursionError:
        message = None
    if not isinstance(message, dict):
        raise ValueError("a message is a JSON object")
    return message


def close_all(files: Sequence[int]) -> None:
    for file in files:
        os.close(file)


def is_own_user(channel: socket.socket) -> bool:
    """Say whether the other end is this user's. The service has every key and credential of its callers."""
    return peer_of(channel)[1] == os.geteuid()


def peer_of(channel: socket.socket) -> tuple[int, int]:
    """Give the IDs of the other end's process and user. The first is 0 if it cannot be seen from here."""
    process, user, _ = struct.unpack("iII", channel.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return process, user
