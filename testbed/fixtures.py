"""A pytest plugin with S3 servers on loopback. Each starts at its first use and lasts the session."""

from __future__ import annotations

import os
import uuid
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from testbed.relay import Relay
from testbed.servers import Kind, Server, is_installed, start_server


def _default_kind() -> Kind:
    return "minio" if is_installed("minio") or _in_ci() else "moto"


def _in_ci() -> bool:
    return os.environ.get("CI", "").lower() == "true"


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    """The summary shows even with `-q`, which hides the header."""
    if _default_kind() == "moto":
        terminalreporter.write_line(
            "MinIO is not installed, so S3 tests use moto's server; .ci/install-servers installs it",
            yellow=True,
        )


def use_server(monkeypatch: pytest.MonkeyPatch, server: Server) -> str:
    """Point this process and its children at `server`. Return the URL of an unused prefix."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in server.environment().items():
        monkeypatch.setenv(name, value)
    return f"s3://{server.bucket}/{uuid.uuid4().hex}"


class SessionServers:
    """At most one server of each kind. For the main thread only."""

    def __init__(self) -> None:
        self._running = ExitStack()
        self._starter = ThreadPoolExecutor(thread_name_prefix="server-start")
        self._servers: dict[Kind, Future[Server]] = {}

    def __call__(self, kind: Kind) -> Server:
        """Wait for a server. A missing one skips the test, or fails it in CI."""
        if not is_installed(kind) and not _in_ci():
            pytest.skip(f"{kind} is not installed; .ci/install-servers installs it")
        self.start_early(kind)
        return self._servers[kind].result()

    def start_early(self, kind: Kind) -> None:
        """Let a slow server start while other tests run."""
        if kind not in self._servers:
            self._servers[kind] = self._starter.submit(self._running.enter_context, start_server(kind))

    def close(self) -> None:
        self._starter.shutdown()
        self._running.close()


@pytest.fixture(scope="session")
def server_of_kind() -> Iterator[SessionServers]:
    with closing(SessionServers()) as servers:
        yield servers


@pytest.fixture(scope="session")
def s3_server(server_of_kind: SessionServers) -> Server:
    """MinIO, or moto where MinIO is not installed."""
    return server_of_kind(_default_kind())


@pytest.fixture
def s3_url(s3_server: Server, monkeypatch: pytest.MonkeyPatch) -> str:
    """An empty `s3://bucket/prefix`, with the environment set to reach it."""
    return use_server(monkeypatch, s3_server)


@pytest.fixture
def relay(s3_server: Server, s3_url: str, monkeypatch: pytest.MonkeyPatch) -> Iterator[Relay]:
    """A relay, at first without delay or faults. Stores opened from now on reach `s3_url` through it."""
    with Relay(s3_server.endpoint) as relay:
        monkeypatch.setenv("AWS_ENDPOINT_URL", relay.endpoint)
        yield relay
