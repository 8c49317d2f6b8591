"""A pytest plugin with S3 servers on loopback. Each starts at its first use and lasts the session."""

from __future__ import annotations

import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cache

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


@pytest.fixture(scope="session")
def server_of_kind() -> Iterator[Callable[[Kind], Server]]:
    """Gives the session's server of a kind. A missing one skips the test, or fails it in CI."""
    with ExitStack() as stack:

        @cache
        def server(kind: Kind) -> Server:
            if not is_installed(kind) and not _in_ci():
                pytest.skip(f"{kind} is not installed; .ci/install-servers installs it")
            return stack.enter_context(start_server(kind))

        yield server


@pytest.fixture(scope="session")
def s3_server(server_of_kind: Callable[[Kind], Server]) -> Server:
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
