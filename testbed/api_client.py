"""A client of the HTTP API, which uses nothing of vhs."""

from __future__ import annotations

import http.client
import json
import os
import socket
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

_WAIT_SECONDS = 120


class ApiError(Exception):
    pass


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self) -> Any:
        return json.loads(self.body)

    def lines(self) -> list[Any]:
        return [json.loads(line) for line in self.body.splitlines()]


def connect(path: Path) -> socket.socket:
    """Connect to a Unix socket, whose path may be too long for an address."""
    folder, channel = os.open(path.parent, os.O_PATH), socket.socket(socket.AF_UNIX)
    try:
        channel.connect(f"/proc/self/fd/{folder}/{path.name}")
    except OSError:
        channel.close()
        raise
    finally:
        os.close(folder)
    channel.settimeout(_WAIT_SECONDS)
    return channel


def await_listener(path: Path) -> None:
    deadline = time.monotonic() + _WAIT_SECONDS
    while time.monotonic() < deadline:
        with suppress(FileNotFoundError, ConnectionRefusedError), connect(path):
            return
        time.sleep(0.01)
    raise ApiError(f"nothing listens on {path}")


class ApiClient(http.client.HTTPConnection):
    """One connection, which is kept alive and made again when the service has closed it. For one thread."""

    def __init__(self, path: Path) -> None:
        super().__init__("localhost")
        self.path = path

    def connect(self) -> None:
        self.sock = connect(self.path)

    def exchange(
        self,
        method: str,
        target: str,
        body: bytes | Iterable[bytes] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Reply:
        self.request(method, target, body, headers or {})
        response = self.getresponse()
        return Reply(response.status, response.headers, response.read())

    def post(
        self, method: str, fields: Mapping[str, object], headers: Mapping[str, str] | None = None
    ) -> Reply:
        return self.exchange("POST", f"/v1/{method}", json.dumps(fields, default=os.fspath).encode(), headers)

    def call(self, method: str, /, **fields: object) -> Any:
        """Give a call's result, or raise `ApiError`."""
        if (reply := self.post(method, fields)).status != 200:
            raise ApiError(f"{method} got {reply.status}: {reply.body.decode().strip()}")
        return reply.json()
